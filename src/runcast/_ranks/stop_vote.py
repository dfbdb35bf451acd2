"""Lets all ranks stop at the same step, when only rank zero knows that they should.

It uses the process group's key-value store. A collective call would hang a job in which only rank
zero has a logger, and would make each step wait for the device.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict, deque
from typing import Literal

from runcast._ranks import distributed

Outcome = Literal["go on", "together", "alone"]
"""The last means that rank zero has reached the step, and some rank has not heard of it."""

_LOOK_SECONDS = 0.5
_NOTICE_SECONDS = 2.0
"""How far ahead rank zero sets the step, so that every rank has looked by then."""
_FEWEST_STEPS = 2

_numbers: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)


class StopVote:
    """Counts one loop's steps, on the thread that trains. Each rank has one of the same `kind`."""

    def __init__(self, kind: str) -> None:
        self._key = f"runcast/stop/{kind}/{next(_numbers[kind])}"
        self._steps = 0
        self._last_step = 0
        self._outcome: Outcome | None = None
        self._next_look = 0.0
        self._window_start, self._window_steps = time.monotonic(), 0
        self._paces: deque[float] = deque(maxlen=3)
        """Steps a second, in the last windows. One step says little if a loader comes in bursts."""

    def step(self, is_requested: bool) -> Outcome:
        if self._outcome:
            return self._outcome
        now = time.monotonic()
        self._steps += 1
        self._window_steps += 1
        if now > self._window_start + _NOTICE_SECONDS:
            self._paces.append(self._pace())
            self._window_start, self._window_steps = now, 0
        if not self._last_step and (is_requested or now >= self._next_look):
            self._next_look = now + _LOOK_SECONDS
            if distributed.group_size() > 1:
                self._agree_on_step(is_requested)
            elif is_requested:
                self._outcome = "together"
        if self._steps == self._last_step:
            is_heard = distributed.count(f"{self._key}/ranks") == distributed.group_size()
            self._outcome = "together" if is_heard or distributed.group_rank() else "alone"
        return self._outcome or "go on"

    def _pace(self) -> float:
        """In the window that is under way."""
        return self._window_steps / max(time.monotonic() - self._window_start, _LOOK_SECONDS)

    def _agree_on_step(self, is_requested: bool) -> None:
        if distributed.group_rank():
            step = distributed.count(self._key)
        elif is_requested:
            ahead = math.ceil(_NOTICE_SECONDS * max(self._paces, default=self._pace()))
            step = distributed.count(self._key, add=self._steps + max(_FEWEST_STEPS, ahead))
        else:
            return
        if step > self._steps:
            self._last_step = step
            distributed.count(f"{self._key}/ranks", add=1)
