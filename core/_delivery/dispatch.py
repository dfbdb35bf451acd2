"""All the couriers of one open run, and the waiting for them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from runcast._delivery.courier import Courier
from runcast._problems import Problems, RuncastError, say
from runcast._store.folder import RunFolder
from runcast.backend import Backend
from runcast.events import Status

_PROGRESS_SECONDS = 10.0


class Dispatch:
    def __init__(
        self,
        backends: Sequence[Backend],
        folder: RunFolder,
        problems: Problems,
        announce: Callable[[str], None],
    ) -> None:
        self._folder = folder
        self._problems = problems
        self._stop = 0
        self._couriers = {b.name: Courier(b, folder, problems, announce) for b in backends}

    @property
    def is_settled(self) -> bool:
        return all(courier.is_done and courier.delivered for courier in self._couriers.values())

    def flush(self, deadline: float) -> None:
        asked = [(courier, courier.ask_to_flush()) for courier in self._couriers.values()]
        for courier, has_flushed in asked:
            if not courier.wait(has_flushed, deadline) and not courier.trouble:
                name = courier.backend.name
                self._problems.report_later(f"{name}: flush timed out. Delivery goes on behind.")

    def finish(self, status: Status | None, retry_until: float) -> None:
        """Have the couriers deliver what the journal holds now, and close. It does not wait."""
        self._stop = self._folder.journal.stat().st_size
        for courier in self._couriers.values():
            courier.ask_to_finish(self._stop, status, retry_until)

    def wait(self, deadline: float) -> None:
        """Wait for the couriers to close, and tell the user what has not arrived by then."""
        while (busy := self._busy(min(deadline, time.monotonic() + _PROGRESS_SECONDS))) and (
            time.monotonic() < deadline
        ):
            shares = (f"{c.backend.name} ({100 * c.sent // self._stop}% sent)" for c in busy)
            say(f"waiting for {', '.join(shares)}, {deadline - time.monotonic():.0f} s at most")
        behind = [
            f"{name} ({courier.trouble or 'out of time'})"
            for name, courier in self._couriers.items()
            if not courier.delivered
        ]
        if behind:
            say(f"not delivered to {', '.join(behind)}. {how_to_deliver(self._folder)}")

    def native(self, name: str, deadline: float) -> Any:
        courier = self._couriers[name]
        courier.wait(lambda: courier.is_open or bool(courier.trouble), deadline)
        if not courier.is_open:
            raise RuncastError(f"{name} is not open: {courier.trouble or 'it timed out'}")
        return courier.backend.native()

    def _busy(self, deadline: float) -> list[Courier]:
        for courier in self._couriers.values():
            courier.wait(lambda: False, deadline)
        return [courier for courier in self._couriers.values() if not courier.is_done]


def how_to_deliver(folder: RunFolder) -> str:
    return f"It is kept in {folder.path}, and is sent when the run is next opened by its id."
