"""Gathers the files that a script saves and loads into models.

A save costs the script only a note. Once saving has paused, a background thread logs the model
with all its files. One that is overwritten again and again is logged now and then, and at the end.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runcast._autolog import model_events, model_files
from runcast._errors import ErrorReporter, warn
from runcast._files import Mark, marks_of
from runcast._run.run import Run
from runcast._threads import start_thread
from runcast.adapter import LogModel
from runcast.events import InputModel

PAUSE_SECONDS = 2.0
REPEAT_SECONDS = 600.0
MAX_LOADS = 100

Guard = Callable[[str], contextlib.AbstractContextManager[None]]


@dataclass
class _Save:
    """The files of one model, as a save left them."""

    run: Run
    step: int
    time: float
    files: dict[Path, Mark]


class Saves:
    """Owns the saves that wait. The script's threads add them, and `runcast-saves` logs them."""

    def __init__(self, log_model: LogModel, keep: int | None, guarding: Guard) -> None:
        self._log_model, self._keep, self._guarding = log_model, keep, guarding
        self._lock = threading.RLock()
        """Held through a save and through a copy, so that no copy is of half a file."""
        self._known: dict[Path, _Save] = {}
        self._waiting: dict[Path, _Save] = {}
        self._logged_at: dict[Path, float] = {}
        self._newest: _Save | None = None
        self._has_thread = False
        self._prefixes: dict[str, Path] = {}
        """The first that had each name."""
        self.metadata: dict[str, object] = {}
        self.attached_at: tuple[str, int] | None = None
        """The prefix and the step of what a suite's export adds to a training's run."""

    @contextlib.contextmanager
    def saving(self, prefix: Path, begin: Callable[[], Run]) -> Iterator[list[Path]]:
        """Surround a save, and add its files to the list."""
        with self._lock:
            self._follow_renames()
            files: list[Path] = []
            yield files
            if files:
                run = begin()
                save = _Save(run, run.last_step or 0, time.monotonic(), marks_of(files))
                self._newest = save
                self._add(prefix, save)
                if not self._has_thread and self._log_model is not True:
                    self._has_thread = start_thread("saves", self._log_when_due, ErrorReporter())

    def release(self, deadline: float) -> None:
        # At SIGTERM the script may be stuck inside a save.
        if self._lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
            try:
                self._follow_renames()
                for prefix in sorted(self._waiting, key=lambda p: self._waiting[p].time):
                    self._log(prefix)
            finally:
                self._lock.release()

    def _add(self, prefix: Path, save: _Save) -> None:
        if earlier := self._known.get(prefix):
            save.files = {**marks_of(earlier.files), **save.files}
        self._known[prefix] = self._waiting[prefix] = save

    def _follow_renames(self) -> None:
        for prefix, save in list(self._waiting.items()):
            if any(file.exists() for file in save.files):
                continue
            moved = (model_files.follow(file, mark) for file, mark in save.files.items())
            if files := marks_of(filter(None, moved)):
                del self._waiting[prefix], self._known[prefix]
                save.files = files
                self._add(model_files.prefix_of(next(iter(files))), save)
            else:
                self._log(prefix)

    def _log_when_due(self) -> None:
        while True:
            time.sleep(PAUSE_SECONDS / 4)
            with self._lock, self._guarding("a saved model"):
                self._follow_renames()
                if not self._waiting:
                    self._has_thread = False
                    return
            for prefix in list(self._waiting):
                with self._lock:
                    if self._is_due(prefix):
                        self._log(prefix)

    def _is_due(self, prefix: Path) -> bool:
        now, save = time.monotonic(), self._waiting.get(prefix)
        if save is None or now - save.time < PAUSE_SECONDS:
            return False
        return now - self._logged_at.get(prefix, -math.inf) >= REPEAT_SECONDS

    def _log(self, prefix: Path) -> None:
        """Of a model that has been deleted, or half overwritten, only the location is left."""
        save = self._waiting.pop(prefix)
        self._logged_at[prefix] = time.monotonic()
        with self._guarding("a saved model"):
            present = marks_of(save.files)
            name, files = model_files.contents(prefix, present or save.files)
            if model_events.was_logged(save.run, [*files, *present], since=save.time):
                return
            is_intact = bool(present) and present.items() <= save.files.items()
            aliases = ["latest"] * (save is self._newest) + ["best"] * name.startswith("best")
            if self._prefixes.setdefault(name, prefix) != prefix:
                name = f"{prefix.parent.name}-{name}"
            if self.attached_at:
                job, save.step = self.attached_at
                name = f"{job}-{name}-at-{save.step}"
            model_events.log_saved(
                save.run,
                name,
                files,
                save.step,
                aliases,
                self.metadata,
                reference=not is_intact or self._log_model == "reference",
                keep=self._keep,
            )


class Loads:
    """Owns the loads that wait for the run to open. The script's own threads use it."""

    def __init__(self) -> None:
        self.waiting: dict[Path, list[InputModel]] = {}
        self._seen: set[tuple[Path, Mark]] = set()

    def note(self, prefix: Path, files: list[Path], step: int) -> None:
        """The files are described now, since training often goes on to overwrite them."""
        marks = set(marks_of(files).items())
        if marks <= self._seen or len(self._seen) > MAX_LOADS:
            return
        self._seen |= marks
        loaded = model_events.describe_loaded(model_files.name_of(prefix), files, step)
        self.waiting[prefix] = [*self.waiting.pop(prefix, ()), loaded]
        if len(self._seen) > MAX_LOADS:
            warn(
                f"Over {MAX_LOADS} files were loaded. Further ones are not recorded as input "
                "models."
            )

    def release(self, run: Run, only_settled: bool = False) -> None:
        for prefix, parts in list(self.waiting.items()):
            is_due = not only_settled or time.time() - parts[-1].time > PAUSE_SECONDS
            if is_due and (taken := self.waiting.pop(prefix, None)):
                model_events.log_loaded(run, taken)
