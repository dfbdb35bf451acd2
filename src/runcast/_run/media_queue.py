"""Encodes media in the background, in the order in which it was logged."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from runcast._errors import ErrorReporter
from runcast._threads import Notifier, start_thread

QUEUE_BYTES = 256 << 20


class _Total(NamedTuple):
    """All items up to one. Unlike a count of those waiting, Ctrl-C cannot leave it wrong."""

    items: int
    bytes: int


class MediaQueue:
    """Owns the items that wait to be encoded, and the thread `runcast-media` that works them off.

    Callers of `submit` take turns by the run's lock. No other method needs a lock.
    """

    def __init__(self, errors: ErrorReporter, *, in_background: bool) -> None:
        self._errors = errors
        self._jobs: deque[tuple[str, Callable[[], None], _Total]] = deque()
        self._submitted = self._done = _Total(0, 0)
        self._is_closed = self._is_discarded = False
        self._when_empty: deque[Callable[[], None]] = deque()
        self._changed = Notifier()
        self._has_thread = in_background and start_thread("media", self._work, errors)

    def __len__(self) -> int:
        return 0 if self._is_discarded else len(self._jobs)

    def submit(self, what: str, size: int, run: Callable[[], None]) -> None:
        self._submitted = _Total(self._submitted.items + 1, self._submitted.bytes + size)
        self._jobs.append((what, run, self._submitted))
        self._changed.notify()
        while self and not self._has_thread:
            self._run_first()

    def wait_for_room(self, size: int, deadline: float) -> bool:
        def has_room() -> bool:
            return not self or self._submitted.bytes - self._done.bytes + size <= QUEUE_BYTES

        return has_room() or self._wait_for(has_room, deadline)

    def wait(self, deadline: float) -> bool:
        """Wait for the items that were submitted so far. Later ones do not prolong it."""
        items = self._submitted.items
        return self._wait_for(lambda: not self or self._done.items >= items, deadline)

    def close(self, when_empty: Callable[[], None]) -> None:
        """Call `when_empty` now, or after the last item. It does not wait."""
        self._when_empty.append(when_empty)
        self._is_closed = True
        self._changed.notify()
        self._call_if_empty()

    def discard(self) -> int:
        """Give up the items that are left, and return their number."""
        left, self._is_discarded = len(self), True
        self._call_if_empty()
        return left

    def _wait_for(self, condition: Callable[[], bool], deadline: float) -> bool:
        self._changed.notify()  # Ctrl-C may have cut a `submit` short of this.
        return self._changed.wait_for(condition, deadline)

    def _work(self) -> None:
        try:
            while self._changed.wait_for(lambda: self or self._is_closed, math.inf) and self:
                self._run_first()
        finally:
            self._has_thread = False
            self._call_if_empty()

    def _run_first(self) -> None:
        what, run, total = self._jobs[0]
        try:
            with self._errors.surviving(f"log {what}"):
                run()
        finally:
            self._jobs.popleft()
            self._done = total
            self._changed.notify()

    def _call_if_empty(self) -> None:
        if not self:
            try:
                call = self._when_empty.popleft()  # Atomic, so that only one thread gets it.
            except IndexError:
                return
            call()
