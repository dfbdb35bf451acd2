"""What `log_model=` and `keep=` do with the checkpoints that a framework saves."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runcast._errors import warn
from runcast._files import StrPath
from runcast._run.run import Run
from runcast._run.uploads import sees_next_write
from runcast._store import late_copies
from runcast._values.checks import check_choice, check_count
from runcast.events import Goal

LogModel = bool | Literal["all", "reference"]
WhenReady = Callable[[bool], Iterable[StrPath] | None]
"""From whether training has ended: a save's files, none if it is gone, or None if it must wait."""


class _Save(NamedTuple):
    """The arguments of one `log_checkpoint` to come."""

    files: list[str]
    step: int | None
    metadata: Mapping[str, Any] | None
    immutable: bool
    goal: Goal | None = None
    name: str | None = None
    aliases: Sequence[str] = ()
    when_ready: WhenReady | None = None


class CheckpointLog:
    """Applies `log_model=` and `keep=` to what a framework saves. It is `Adapter.checkpoints`.

    It owns the saves that wait, and is used on the thread that trains.
    """

    def __init__(self, run: Run, log_model: LogModel, keep: int | None) -> None:
        check_choice("log_model", log_model, (False, True, "all", "reference"))
        check_count("keep", keep, "checkpoints")
        self.is_on = bool(log_model)
        self._is_unused = self.is_on
        self._run = run
        self._log_model = log_model
        self._keep = keep
        self._modes: dict[str, str] = {}
        self._waiting: dict[str, _Save] = {}
        """By their first file, the oldest first."""

    def __getstate__(self) -> dict[str, Any]:
        """The original uploads what waits."""
        return {**vars(self), "_waiting": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _waiting={})

    def best_aliases(self, monitor: str | None, mode: str) -> list[str]:
        """Each monitor has an alias of its own. Plain `best` goes to the first one that saves."""
        if monitor is None:
            is_ranked = self._modes or any(c.monitor for c in self._run._state.index().checkpoints)
            return [] if is_ranked else ["best"]
        is_usual = self._modes.setdefault(monitor, mode) == mode
        own = f"best-{monitor}" if is_usual else f"best-{monitor}-{mode}"
        return ["best", own] if is_usual and monitor == next(iter(self._modes)) else [own]

    def add(
        self,
        files: Iterable[StrPath],
        step: int | None,
        aliases: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
        *,
        immutable: bool = False,
        goal: Goal | None = None,
        name: str | None = None,
        when_ready: WhenReady | None = None,
    ) -> None:
        """Take one whole save. With `log_model=True` it waits for `flush`, as a better may come.

        `immutable`, `goal` and `name` are as in `Run.log_checkpoint`. If `metadata` has a "monitor"
        and a "score", the run's earlier scores decide whether it gets an alias such as "best".

        `when_ready` is for a save that must wait. `collect` and `flush` call it with whether this
        is the end. It returns the files, none if they are gone, or None to wait longer.
        """
        paths = [os.fspath(file) for file in files]
        self._is_unused = False
        if self.is_on:
            # With `log_model=True`, a file that is written again keeps the aliases that it had.
            earlier = self._waiting.pop(paths[0], None)
            names = [*(earlier.aliases if earlier and not earlier.when_ready else ()), *aliases]
            save = _Save(paths, step, metadata, immutable, goal, name, names, when_ready)
            self._waiting[paths[0]] = save
            if when_ready is None:
                self._take(paths[0], save)

    def collect(self, *, is_last: bool = False) -> None:
        """Take the saves that have become ready. Of one step's, the best goes first."""
        waiting = sorted(self._waiting.items(), key=lambda e: (e[1].step or 0, not e[1].aliases))
        for file, save in waiting:
            if save.when_ready and (files := save.when_ready(is_last)) is not None:
                paths = [os.fspath(path) for path in files]
                self._take(file, save._replace(files=paths, when_ready=None))

    def has(self, location: StrPath) -> bool:
        """Whether the run has a checkpoint from this path or URL, also from before a resume."""
        spellings = (os.fspath(location), os.path.abspath(location))
        return any(c.location in spellings for c in self._run._state.index().checkpoints)

    def flush(self) -> None:
        """Upload the saves that were held back: the last, and the last with each alias."""
        self.collect(is_last=True)
        while self._waiting:  # Each upload takes the alias `latest`, and the latest is last.
            self._upload(self._waiting.pop(next(iter(self._waiting))))
        self._wait_for_copies()  # After training, the script may do anything to the files.

    def warn_if_unused(self, fix: str) -> None:
        """After a training, warn once if it saved nothing. `fix` says how to have it save."""
        if self._is_unused and self._run._state.is_primary:
            self._is_unused = False
            if not self._run._state.index().checkpoints:  # A resume may improve on none.
                warn(f"log_model={self._log_model!r} logged nothing, as nothing was saved. {fix}.")

    _delay_writes = staticmethod(late_copies.delay_writes)
    _wait_for_copies = staticmethod(late_copies.wait_for)
    _wait_to_write = staticmethod(late_copies.wait_to_write)

    @contextlib.contextmanager
    def _copying_later(self, sees_writes: bool = True) -> Iterator[None]:
        """Around `add`, for a caller that has `_wait_to_write` precede each save until `flush`."""
        token = sees_next_write.set(sees_writes)
        try:
            yield
        finally:
            sees_next_write.reset(token)

    def _forget(self, torn: Path) -> None:
        """Drop what is held of a file whose writing was cut short."""
        for file, save in list(self._waiting.items()):
            if any(map(torn.is_relative_to, save.files)):
                del self._waiting[file]

    def _take(self, file: str, save: _Save) -> None:
        if save.files and self._log_model is not True:
            self._upload(save)
        del self._waiting[file]  # Only now, as Ctrl-C may come during the copy.
        if save.files and self._log_model is True:
            for other, held in list(self._waiting.items()):
                aliases = [alias for alias in held.aliases if alias not in save.aliases]
                self._waiting[other] = held._replace(aliases=aliases)
                if not (aliases or held.when_ready):
                    del self._waiting[other]
            self._waiting[file] = save

    def _upload(self, save: _Save) -> None:
        reference, metadata = self._log_model == "reference", save.metadata or {}
        monitor = metadata.get("monitor") if "score" in metadata else None
        goal: Any = save.goal or self._modes.get(monitor or "")
        if not (goal or self._run._state.index().definitions.goal_of(monitor or "")):
            monitor = None
        self._run.log_checkpoint(
            save.files,
            save.step,
            save.aliases,
            save.metadata,
            reference=reference,
            keep=self._keep,
            immutable=save.immutable,
            monitor=monitor,
            score=metadata.get("score") if monitor else None,
            goal=goal,
            name=save.name,
        )
