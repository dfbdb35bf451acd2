"""Times the steps of a fit."""

import time


class Clock:
    def __init__(self, lead_in, steps):
        self.total = lead_in + steps
        self._lead_in, self._steps = lead_in, steps
        self._count = 0

    def tick(self):
        self._count += 1
        if self._count == self._lead_in:
            self._started = time.perf_counter()
        elif self._count == self.total:
            self.step_seconds = (time.perf_counter() - self._started) / self._steps


def seconds_of(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started
