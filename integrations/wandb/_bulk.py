"""Hands many rows to the SDK's service in one trip.

`run.log` waits for the SDK's event loop to send each row, and passing the GIL to and fro costs
training three times what the row does. Nothing public logs several rows, so the records that it
makes are held back here. If the SDK's insides change, they go one by one.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from runcast.integrations.wandb import _private

_NEEDED = (_private.PUBLISH, _private.ASSIGN, _private.RUN_IN_LOOP, _private.CLIENT)


class _Held(threading.local):
    """For each thread, since the user may log to the same run meanwhile."""

    records: deque[Any] | None = None


_held = _Held()


@contextlib.contextmanager
def in_one_trip(run: Any) -> Iterator[None]:
    """Nothing inside may wait for an answer of the service, which would overtake the rows."""
    interface = _private.find(_private.INTERFACE, run)
    found = [interface and _private.find(name, interface) for name in (*_NEEDED, _private.REQUEST)]
    if None in found:
        yield
        return
    publish, assign, run_in_loop, send, request = found
    if "_publish" not in vars(interface):
        interface._publish = _holding(publish)
    records: deque[Any] = deque()
    _held.records = records
    try:
        yield
    finally:
        _held.records = None
        if records:
            with _private.guarding(_private.CLIENT):
                run_in_loop(lambda: _send(records, assign, send, request))
        for record in records:
            publish(record)


def _holding(publish: Any) -> Any:
    def publish_or_hold(record: Any, *arguments: Any, **options: Any) -> None:
        if _held.records is None or arguments or options:
            publish(record, *arguments, **options)
        else:
            _held.records.append(record)

    return publish_or_hold


async def _send(records: deque[Any], assign: Any, send: Any, request: Any) -> None:
    while records:
        assign(records[0])
        await send(request(record_publish=records[0]))
        records.popleft()
