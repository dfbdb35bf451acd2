"""Delivers a run from outside the job that logs it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from runcast._delivery.courier import Courier
from runcast._delivery.cursor import lock_of, trackers_of
from runcast._delivery.registry import recorded_spec
from runcast._problems import Problems, say
from runcast._store.claim import WriterNote
from runcast._store.folder import RunFolder
from runcast._store.glance import Glance
from runcast._store.lock import is_locked

RETRY_SECONDS = 20.0

_LOADING_SECONDS = 300.0


@dataclass(frozen=True)
class Outcome:
    dir: str
    tracker: str
    result: Literal["delivered", "unchanged", "skipped", "failed"]
    detail: str = ""


class CatchUp:
    def __init__(
        self,
        folder: RunFolder,
        seen: Glance,
        names: list[str],
        follow: bool,
        timeout: float,
        unreachable: set[str],
        announce: Callable[[str], None] = say,
    ) -> None:
        """`unreachable` is shared among runs, so that a dead server is waited for only once."""
        self.folder = folder
        self.is_ending = False
        self._is_settled = False
        self.stop = seen.position
        self._timeout = timeout
        self._unreachable = unreachable
        self._couriers: list[Courier] = []
        self._settled: list[Outcome] = []
        self._last_progress = (0, time.monotonic())
        self._loaded_by = time.monotonic() + _LOADING_SECONDS
        may_end = follow or seen.status is not None
        for name in names or trackers_of(folder, seen.backends):
            try:
                backend = recorded_spec(name, seen.backends.get(name, {})).build()
            except (ValueError, TypeError, ModuleNotFoundError) as error:
                self._settled.append(Outcome(str(folder.path), name, "failed", str(error)))
                continue
            if not may_end and is_locked(lock_of(folder, name)):
                self._settled.append(
                    Outcome(str(folder.path), name, "skipped", "its job delivers it")
                )
                continue
            courier = Courier(backend, folder, Problems(), announce, may_end=may_end, start=False)
            courier.horizon = self._horizon
            self._couriers.append(courier)
        self.look(seen, and_end=not follow)
        for courier in self._couriers:
            courier.start()

    @property
    def total(self) -> int:
        return self.stop * len(self._couriers)

    @property
    def sent(self) -> int:
        return sum(min(courier.progress.sent, self.stop) for courier in self._couriers)

    def look(self, seen: Glance, and_end: bool = False) -> None:
        """Take note of how the run stands, and close the trackers once it has ended."""
        self.stop = seen.position
        if and_end or seen.status is not None:
            self.is_ending = True
            self._last_progress = (self.sent, time.monotonic())
            self._is_settled = seen.status is not None
            for courier in self._couriers:
                seconds = (
                    0 if courier.name in self._unreachable else min(RETRY_SECONDS, self._timeout)
                )
                courier.ask_to_finish(self.stop, seen.status, seconds)

    def is_over(self) -> bool:
        # On a cluster's disk an SDK can take minutes to load, which is no fault of its server.
        is_loading = time.monotonic() < self._loaded_by and any(
            c.is_loading for c in self._couriers
        )
        if is_loading or self.sent != self._last_progress[0]:
            self._last_progress = (self.sent, time.monotonic())
        is_stuck = time.monotonic() - self._last_progress[1] > self._timeout
        return self.is_ending and (is_stuck or all(c.progress.is_done for c in self._couriers))

    def outcomes(self) -> list[Outcome]:
        return [*self._settled, *map(self._outcome, self._couriers)]

    def _outcome(self, courier: Courier) -> Outcome:
        path, progress = str(self.folder.path), courier.progress
        if not progress.delivered:
            self._unreachable.add(courier.name)
            return Outcome(
                path, courier.name, "failed", progress.trouble or "it was not done in time"
            )
        self._unreachable.discard(courier.name)
        if courier.has_opened and self._horizon() < self.stop > progress.sent:
            detail = "its job may still be writing on another machine; sync again once it has ended"
            return Outcome(path, courier.name, "failed", detail)
        where = "" if courier.destination == "default" else courier.destination
        return Outcome(
            path, courier.name, "delivered" if courier.has_opened else "unchanged", where
        )

    def _horizon(self) -> int:
        """A shared disk can show zeros where another machine's writes have not yet landed."""
        note = WriterNote.read(self.folder)
        is_whole = self._is_settled or note.origin.is_this_machine
        return self.folder.journal_size() if is_whole else note.position
