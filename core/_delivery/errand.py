"""One backend's delivery of one run, as those who wait for it see it."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runcast.events import Status


@dataclass
class Progress:
    sent: int = 0
    """The position up to which the backend has been given events."""
    flushes: int = 0
    """How many of the flushes asked for have been tried."""
    is_open: bool = False
    is_done: bool = False
    delivered: bool = False
    """Whether the whole run is known to be stored."""
    trouble: str | None = None
    """Why the latest attempt failed, if it did."""


class Errand(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.progress = Progress()
        self.on_done: Callable[[], None] = lambda: None
        self._changed = threading.Condition()

    @abstractmethod
    def ask_to_flush(self) -> int:
        """Ask for all that is in the journal now. Returns the `flushes` that say it was tried."""

    @abstractmethod
    def ask_to_finish(self, stop: int, status: Status | None, retry_seconds: float) -> None:
        """Ask for the journal up to `stop`, and for the tracker's run to be closed then."""

    @abstractmethod
    def native(self, deadline: float) -> Any: ...

    def wait(self, until: Callable[[Progress], object], deadline: float) -> bool:
        """Wait for a condition, the deadline or the end of the work. Returns the condition."""
        seconds = min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
        with self._changed:
            self._changed.wait_for(lambda: self.progress.is_done or until(self.progress), seconds)
        return bool(until(self.progress))

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
        if self.progress.is_done:
            self.on_done()
