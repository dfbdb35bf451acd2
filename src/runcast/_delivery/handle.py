"""One backend's delivery of one run, as those who wait for it see it."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from runcast._threads import Notifier, deadline_in
from runcast.events import Status


@dataclasses.dataclass(frozen=True)
class Progress:
    """A snapshot of one delivery, which any thread may read."""

    sent: int = 0
    """The position up to which the backend has been given events."""
    flushes: int = 0
    """How many of the flushes asked for have been tried."""
    is_open: bool = False
    is_done: bool = False
    delivered: bool = False
    """Whether the whole run is known to be stored."""
    has_gaps: bool = False
    """Whether it got to the end, and lacks single items. `error` then counts them."""
    error: str | None = None
    """Why the latest attempt failed, if it did."""


class DeliveryHandle(ABC):
    """Owns the latest `Progress`. One thread publishes it, and any other may ask and wait."""

    def __init__(self, name: str, on_change: Callable[[], None] = lambda: None) -> None:
        self.name = name
        self.progress = Progress()
        self._on_change = on_change
        self._changed = Notifier()

    @abstractmethod
    def ask_to_flush(self) -> int:
        """Ask for all that is in the journal now. Returns the `flushes` that say it was tried."""

    @abstractmethod
    def ask_to_finish(self, stop: int, status: Status | None, retry_seconds: float) -> None:
        """Ask for the journal up to `stop`, and for the tracker's run to be closed then."""

    @abstractmethod
    def ask_to_let_go(self) -> None:
        """Leave the rest to another worker. An open backend is closed with no status."""

    @abstractmethod
    def native(self, deadline: float) -> Any: ...

    def wait(self, deadline: float, until: Callable[[Progress], object] | None = None) -> None:
        """Wait for the end of the work, the deadline or a condition, whichever comes first."""
        self._changed.wait_for(
            lambda: self.progress.is_done or (until and until(self.progress)), deadline
        )

    def ends_within(self, seconds: float) -> bool:
        return self._changed.wait_for(lambda: self.progress.is_done, deadline_in(seconds))

    def publish(self, **changes: Any) -> None:
        self.progress = dataclasses.replace(self.progress, **changes)
        self._changed.notify()
        self._on_change()
