"""How much of the machine is in use: processors, memory, disk and network."""

from __future__ import annotations

import contextlib
import functools
import platform
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runcast._hooks.imports import import_safely
from runcast._machine.gpus import Gpus

_GB, _MB = 1 << 30, 1 << 20
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0


class Machine:
    """Owns the counters of the last sample, since a rate needs two. One thread uses it."""

    def __init__(self, disk: Path) -> None:
        self._psutil = import_safely("psutil")
        self._disk = disk
        self._gpus = Gpus()
        self._counters = self._count(self._job())

    def sample(self) -> dict[str, float]:
        """Rates are over the time since the last sample. What cannot be read here is left out."""
        psutil, job, before = self._psutil, self._job(), self._counters
        self._counters = self._count(job)
        grown = {k: max(0.0, v - before[k]) for k, v in self._counters.items() if k in before}
        seconds, ticks, idle = grown.pop("time"), grown.pop("ticks", 0), grown.pop("idle", 0)
        values = {"cpu/percent": 100 * max(0.0, 1 - idle / ticks)} if ticks else {}
        values.update({key: amount / seconds for key, amount in grown.items()})
        with self._if_readable():
            memory = psutil.virtual_memory()
            values["memory/used_gb"] = (memory.total - memory.available) / _GB
            values["memory/free_gb"] = memory.available / _GB
        values["job/memory_gb"] = sum(p["memory_info"].rss for p in job if p["memory_info"]) / _GB
        with self._if_readable():
            disk = psutil.disk_usage(str(self._disk))
            values.update({"disk/free_gb": disk.free / _GB, "disk/used_percent": disk.percent})
        return {**values, **self._gpus.sample()}

    def close(self) -> None:
        self._gpus.close()

    def _job(self) -> list[dict[str, Any]]:
        """This process and those that it has started."""
        found = []
        with self._if_readable():
            own = self._psutil.Process()
            for process in (own, *own.children(recursive=True)):
                with self._if_readable():
                    found.append(process.as_dict(["cpu_times", "memory_info"]))
        return found

    def _count(self, job: list[dict[str, Any]]) -> dict[str, float]:
        """`psutil.cpu_percent` would reset the interval of the user's own calls of it."""
        # The first four are the times of the process, and of its children that have ended.
        busy = sum(sum(process["cpu_times"][:4]) for process in job if process["cpu_times"])
        counters = {"time": time.monotonic(), "job/cpu_percent": 100 * busy}
        with self._if_readable():
            times = self._psutil.cpu_times()
            counters.update(ticks=sum(times[:8]), idle=times.idle + getattr(times, "iowait", 0))
        with self._if_readable():
            if disk := self._psutil.disk_io_counters():
                counters["disk/read_mb_s"] = disk.read_bytes / _MB
                counters["disk/write_mb_s"] = disk.write_bytes / _MB
        with self._if_readable():
            if network := self._psutil.net_io_counters():
                counters["network/received_mb_s"] = network.bytes_recv / _MB
                counters["network/sent_mb_s"] = network.bytes_sent / _MB
        return counters

    def _if_readable(self) -> contextlib.AbstractContextManager[None]:
        """A container hides some counters, and a child can end at any time."""
        return contextlib.suppress(OSError, NotImplementedError, ValueError, self._psutil.Error)


@functools.cache
def describe_hardware() -> dict[str, Any]:
    psutil = import_safely("psutil")
    with contextlib.closing(Gpus()) as gpus:
        return {
            "platform": sys.platform,
            "processor": platform.machine(),
            "cpu_cores": psutil.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / (1 << 30), 1),
            **gpus.describe(),
        }


def sample_until_closed(
    disk: Path, closes_within: Callable[[float], bool], record: Callable[[dict[str, float]], None]
) -> None:
    """The pauses grow, so that a short run has samples too. A very short one loads nothing."""
    pause = FIRST_PAUSE
    if closes_within(pause / 2):
        return
    with contextlib.closing(Machine(disk)) as machine:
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
