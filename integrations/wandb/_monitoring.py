"""The console and the machine's load, which W&B shows beside the history and cannot read back."""

from __future__ import annotations

import json
import re
from typing import Any

from runcast.backend import Context
from runcast.events import Console, Event, Failure, SystemSample
from runcast.integrations.wandb import _private
from runcast.integrations.wandb._settings import RunOptions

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


def sends_console(context: Context, options: RunOptions, settings: Any) -> bool:
    """Ours begins earlier than the SDK's, and is redacted. The user's own setting wins."""
    import wandb

    chosen = options.settings.get("console") or options.job.get("console")
    is_left_to_sdk = bool(chosen) and context.origin.is_this_process
    is_off = "off" in (chosen, settings.console)
    is_able = hasattr(getattr(wandb, "Run", None), "write_logs")
    return is_able and not (is_off or is_left_to_sdk)


def text_of(event: Event) -> str | None:
    if isinstance(event, Failure):
        return None if event.is_in_console else event.traceback
    return event.text if isinstance(event, Console) else None


def send_sample(run: Any, sample: SystemSample) -> None:
    """For a run that is sent late, when the SDK has no machine of the job's to watch."""
    values = {
        found.expand(name): value * factor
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
