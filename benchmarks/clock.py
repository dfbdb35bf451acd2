"""Times the steps of a fit, and finds which threads used the CPU meanwhile."""

import threading
import time
from collections import Counter

import psutil


class Clock:
    def __init__(self, lead_in, steps):
        self.total = lead_in + steps
        self._lead_in, self._steps = lead_in, steps
        self._count = 0

    def tick(self):
        self._count += 1
        if self._count == self._lead_in:
            self._cpu_before, self._started = _cpu_by_thread(), time.perf_counter()
        elif self._count == self.total:
            self.step_seconds = (time.perf_counter() - self._started) / self._steps
            after = _cpu_by_thread()
            self.cpu = {
                name: (after[name] - self._cpu_before[name]) / self._steps for name in after
            }


def _cpu_by_thread():
    me = psutil.Process()
    names = {thread.native_id: _label(thread.name) for thread in threading.enumerate()}
    seconds = Counter({"child processes": sum(sum(p.cpu_times()[:2]) for p in me.children(True))})
    for thread in me.threads():
        seconds[names.get(thread.id, "other")] += thread.user_time + thread.system_time
    return seconds


def _label(name):
    return "wandb's event loop" if name.startswith("wandb-") else name.removeprefix("runcast-")


def seconds_of(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started
