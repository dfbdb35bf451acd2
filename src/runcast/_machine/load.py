"""How much of the machine is in use: processors, memory, disk and network."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runcast._hooks.imports import import_safely
from runcast._machine.gpus import Gpus, visible_gpus

_GB, _MB = 1 << 30, 1 << 20
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0


Amounts = dict[str, float]
Caller = Callable[..., Any]
"""Calls a function with its arguments, in whichever process of this machine."""


def call_here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Machine:
    """Owns the counters of the last sample, since a rate needs two. One thread uses it."""

    def __init__(self, disk: Path, call: Caller = call_here) -> None:
        self._read = functools.partial(call, _read, os.getpid(), disk)
        self._counters: Amounts = self._read(visible_gpus())[0]

    def sample(self) -> Amounts:
        """Rates are over the time since the last sample. What cannot be read here is left out."""
        before, (self._counters, levels) = self._counters, self._read(visible_gpus())
        grown = {k: max(0.0, v - before[k]) for k, v in self._counters.items() if k in before}
        seconds, ticks, idle = grown.pop("time"), grown.pop("ticks", 0), grown.pop("idle", 0)
        values = {"cpu/percent": 100 * max(0.0, 1 - idle / ticks)} if ticks else {}
        return {**values, **{key: amount / seconds for key, amount in grown.items()}, **levels}


def _read(pid: int, disk: Path, visible: str | None) -> tuple[Amounts, Amounts]:
    """The counters and the levels, of the machine and of a process with all that it has started."""
    psutil, job = import_safely("psutil"), []
    # A container hides some counters, and a child can end at any time.
    if_readable = contextlib.suppress(OSError, NotImplementedError, ValueError, psutil.Error)
    with if_readable:
        top = psutil.Process(pid)
        for process in (top, *top.children(recursive=True)):
            with if_readable:
                job.append(process.as_dict(["cpu_times", "memory_info"]))
    # The first four are the times of the process, and of its children that have ended.
    busy = sum(sum(process["cpu_times"][:4]) for process in job if process["cpu_times"])
    counters, levels = {"time": time.monotonic(), "job/cpu_percent": 100 * busy}, {}
    with if_readable:  # `psutil.cpu_percent` would reset the interval of the user's own calls.
        times = psutil.cpu_times()
        counters.update(ticks=sum(times[:8]), idle=times.idle + getattr(times, "iowait", 0))
    with if_readable:
        if disks := psutil.disk_io_counters():
            counters["disk/read_mb_s"] = disks.read_bytes / _MB
            counters["disk/write_mb_s"] = disks.write_bytes / _MB
    with if_readable:
        if network := psutil.net_io_counters():
            counters["network/received_mb_s"] = network.bytes_recv / _MB
            counters["network/sent_mb_s"] = network.bytes_sent / _MB
    with if_readable:
        memory = psutil.virtual_memory()
        levels["memory/used_gb"] = (memory.total - memory.available) / _GB
        levels["memory/free_gb"] = memory.available / _GB
    levels["job/memory_gb"] = sum(p["memory_info"].rss for p in job if p["memory_info"]) / _GB
    with if_readable:
        usage = psutil.disk_usage(str(disk))
        levels.update({"disk/free_gb": usage.free / _GB, "disk/used_percent": usage.percent})
    with contextlib.closing(Gpus(visible)) as gpus:
        return counters, {**levels, **gpus.sample()}


@functools.cache
def describe_hardware(visible: str | None) -> dict[str, Any]:
    psutil = import_safely("psutil")
    with contextlib.closing(Gpus(visible)) as gpus:
        return {
            "platform": sys.platform,
            "processor": platform.machine(),
            "cpu_cores": psutil.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / _GB, 1),
            **gpus.describe(),
        }


def sample_until_closed(
    disk: Path,
    closes_within: Callable[[float], bool],
    record: Callable[[Amounts], None],
    call: Caller = call_here,
) -> None:
    """The pauses grow, so that a short run has samples too. A very short one loads nothing."""
    pause = FIRST_PAUSE
    if closes_within(pause / 2):
        return
    machine = Machine(disk, call)
    while not closes_within(pause):
        record(machine.sample())
        pause = min(2 * pause, LONGEST_PAUSE)


def memory_kills() -> tuple[str, int] | tuple[()]:
    """The file in which the kernel counts its kills for memory in this cgroup, and that count."""
    with contextlib.suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = {"": "memory.events", "memory": "memory.oom_control"}.get(controller)
            # A container may have its own group mounted as the root.
            for folder in (group.lstrip("/"), "") if name else ():
                path = str(Path("/sys/fs/cgroup", controller, folder, name or ""))
                if (count := count_of_kills(path)) is not None:
                    return path, count
    return ()


def count_of_kills(path: str) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        is_counter = Path(path).name in ("memory.events", "memory.oom_control")
        if is_counter and (found := re.search(r"(?m)^oom_kill (\d+)", Path(path).read_text())):
            return int(found[1])
    return None
