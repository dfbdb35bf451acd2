"""One stretch of automatic capture, and the run that it reports to.

Arguments and loads come early, and do not open the run: the script may yet call `Task.init`, bring
a `RunCallback` of its own, or turn out not to be rank zero.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from runcast import Run
from runcast._fronts import journaling, ownership, trackers
from runcast._fronts.log_model import LogModel
from runcast._logs.formats import Entry, log_entry
from runcast._run import lifetime
from runcast._run.closing import Closing
from runcast.callbacks._autolog.keys import Keys, Writer
from runcast.callbacks._autolog.models import Loads, Saves
from runcast.callbacks._autolog.patches import Patches
from runcast.events import Status

Log = Callable[[Run], None]


class Session(Closing):
    def __init__(self, run: Run, owns_run: bool, log_model: LogModel, keep: int | None) -> None:
        self.run, self.log_model, self.keep = run, log_model, keep
        self.patches = Patches()
        self.keys = Keys()
        self.muted: set[Writer] = set()
        """Writers that repeat what a callback of the user's reports."""
        self.ignores_saves = False
        """True while a callback of the user's uploads them."""
        self.shares_task = False
        """Whether the run reports into the task of the user's own `Task.init`."""
        self.fit_callback: Any = None
        self._owns_run = owns_run
        self._has_begun = False
        self.start_afresh()
        lifetime.last_calls.append(self._release_all)
        lifetime.watch()

    def start_afresh(self) -> None:
        """Also in a forked child, which must neither repeat nor wait for its parent."""
        self._held: list[Log] = []
        self.keys.lock = threading.RLock()
        self.saves = Saves(self.log_model, self.keep, self.patches.guarding)
        self.loads = Loads()

    def begin(self) -> Run:
        """The run, open and with all that was held back."""
        if not self._has_begun and self.run.is_primary:
            self._has_begun = True
            self.shares_task = trackers.would_adopt(self.run, "clearml")
            journaling.begin(self.run)
            for log in self.take_held():
                log(self.run)
        if self.loads.waiting:
            self.loads.release(self.run, only_settled=True)
        return self.run

    def hold(self, log: Log) -> None:
        if self._has_begun:
            log(self.run)
        else:
            self._held.append(log)
            self.begin_if_placed()

    def begin_if_placed(self) -> None:
        """Once the user has a task, waiting gains nothing, and they may close it."""
        if not self._has_begun and trackers.would_adopt(self.run, "clearml"):
            self.begin()

    def take_held(self) -> list[Log]:
        held, self._held = self._held, []
        return held

    def join(self, run: Run) -> None:
        """Report to the user's own run from now on, if that loses nothing and no tracker."""
        is_free = self._owns_run and not self._has_begun
        if is_free and trackers.outlets(self.run) <= trackers.outlets(run):
            self.run, self._owns_run, self.fit_callback = run, False, None

    def mirror(self, writer: Writer, entry: Entry) -> None:
        if isinstance(values := entry.value, Mapping):
            self.hold(lambda run: run.log_hparams(values))
        elif writer not in self.muted:
            log_entry(self.begin(), entry._replace(key=self.keys.of(writer, entry.key)))

    def stop(self) -> None:
        self.__exit__(*sys.exc_info())

    def _close(self, status: Status | None) -> None:
        if self.patches.is_on:
            self.patches.undo()
            lifetime.last_calls.remove(self._release_all)
            self._release_all()
            ownership.let_go(self.run, self._owns_run, status)

    def _release_all(self) -> None:
        with self.patches.guarding("what it held back"):
            self.saves.release()
            if self._held or self.loads.waiting:
                self.loads.release(self.begin())
