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


class _Held(threading.local):
    """For each thread, since the user may log to the same run meanwhile."""

    records: deque[Any] | None = None


_held = _Held()


@contextlib.contextmanager
def in_one_trip(run: Any) -> Iterator[None]:
    """Nothing inside may wait for an answer of the service, which would overtake the rows."""
    records: deque[Any] = deque()
    interface: Any = getattr(run, "_interface", None)
    if hasattr(interface, "_publish"):
        _divert(interface)
    _held.records = records
    try:
        yield
    finally:
        _held.records = None
        if records:
            with contextlib.suppress(AttributeError, TypeError, ImportError):
                interface._asyncer.run(lambda: _send(interface, records))
        for record in records:
            interface._publish(record)


def _divert(interface: Any) -> None:
    publish = interface._publish

    def publish_or_hold(record: Any, **options: Any) -> None:
        if _held.records is None or options:
            publish(record, **options)
        else:
            _held.records.append(record)

    if "_publish" not in vars(interface):
        interface._publish = publish_or_hold


async def _send(interface: Any, records: deque[Any]) -> None:
    from wandb.proto.wandb_server_pb2 import ServerRequest  # type: ignore[attr-defined]

    while records:
        interface._assign(records[0])
        await interface._client.publish(ServerRequest(record_publish=records[0]))
        records.popleft()
