"""Hands records straight to the SDK's service: many rows in one trip, and the machine's load."""

from __future__ import annotations

import contextlib
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from runcast.events import SystemSample
from runcast.integrations.wandb import _private
from runcast.integrations.wandb._runtime import LateClock

_NEEDED = (_private.PUBLISH, _private.ASSIGN, _private.RUN_IN_LOOP, _private.CLIENT)
_GB = 1 << 30
# W&B's name for each of ours, and the factor to its unit. It has no panel for the rest.
_SYSTEM = {
    r"cpu/percent": ("cpu", 1),
    r"job/memory_gb": ("proc.memory.rssMB", 1024),
    r"memory/free_gb": ("proc.memory.availableMB", 1024),
    r"disk/used_percent": ("disk./.usagePercent", 1),
    r"gpu/(\d+)/percent": (r"gpu.\1.gpu", 1),
    r"gpu/(\d+)/memory_percent": (r"gpu.\1.memoryAllocated", 1),
    r"gpu/(\d+)/memory_gb": (r"gpu.\1.memoryAllocatedBytes", _GB),
    r"gpu/(\d+)/power_w": (r"gpu.\1.powerWatts", 1),
    r"gpu/(\d+)/temperature_c": (r"gpu.\1.temp", 1),
}


class _Held(threading.local):
    """For each thread, since the user may log to the same run meanwhile."""

    records: deque[Any] | None = None


_held = _Held()


@contextlib.contextmanager
def in_one_trip(
    run: Any, take_back: Callable[[], None], clock: LateClock | None = None
) -> Iterator[None]:
    """Holds back the records that `run.log` makes, since nothing public logs several rows.

    `run.log` waits for the SDK's event loop to send each row, and passing the GIL to and fro costs
    training three times what the row does. Nothing inside may wait for an answer of the service,
    which would overtake the rows. `take_back` is called for each row that an error leaves unsent.
    """
    interface = _private.find(_private.INTERFACE, run)
    found = [interface and _private.find(name, interface) for name in (*_NEEDED, _private.REQUEST)]
    if None in found or _held.records is not None:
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
        try:
            records = clock.retimed(records) if clock else records
            if records:
                with _private.guarding(_private.CLIENT):
                    run_in_loop(lambda: _send(records, assign, send, request))
            while records:
                publish(records[0])
                records.popleft()
        finally:
            for record in records:
                if record.HasField("history") or record.request.HasField("partial_history"):
                    take_back()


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


def send_sample(run: Any, sample: SystemSample) -> None:
    """For a machine that the SDK cannot watch. It has another node's name as its label."""
    values = {
        found.expand(name) + f"/l:{sample.node}" * bool(sample.node): value * factor
        for key, value in sample.values.items()
        for pattern, (name, factor) in _SYSTEM.items()
        if (found := re.fullmatch(pattern, key))
    }
    interface = _private.find(_private.INTERFACE, run)
    publish = interface and _private.find(_private.PUBLISH, interface)
    if publish and (record_type := _private.find(_private.RECORD)):
        with _private.guarding(_private.RECORD):
            record = record_type()
            record.stats.timestamp.FromMilliseconds(round(sample.time * 1000))
            for key, value in values.items():
                record.stats.item.add(key=key, value_json=json.dumps(value))
            publish(record)
