"""What `log_model=` and `keep=` do with the checkpoints that a framework saves."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runcast._errors import warn
from runcast._files import StrPath
from runcast._run.run import Run
from runcast._values.checks import check_choice, check_count
from runcast.events import Goal

LogModel = bool | Literal["all", "reference"]


class _Save(NamedTuple):
    """The arguments of one `log_checkpoint` to come."""

    files: list[str]
    step: int | None
    metadata: Mapping[str, Any] | None
    immutable: bool
    goal: Goal | None = None
    name: str | None = None


class CheckpointLog:
    """Applies `log_model=` and `keep=` to what a framework saves. It is `Adapter.checkpoints`.

    It owns the saves that wait for the end, and is used on the thread that trains.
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
        self._held: dict[str, _Save] = {}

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
    ) -> None:
        """Take one whole save. With `log_model=True` it waits for `flush`, as a better may come.

        `immutable`, `goal` and `name` are as in `Run.log_checkpoint`. If `metadata` has a "monitor"
        and a "score", the run's earlier scores decide whether it gets an alias such as "best".
        """
        save = _Save([os.fspath(file) for file in files], step, metadata, immutable, goal, name)
        aliases = list(aliases)
        self._is_unused = False
        if self._log_model is True:
            self._held.update(dict.fromkeys([*aliases, "latest"], save))
        elif self._log_model:
            self._upload(save, aliases)

    def has(self, location: StrPath) -> bool:
        """Whether the run has a checkpoint from this path or URL, also from before a resume."""
        spellings = (os.fspath(location), os.path.abspath(location))
        return any(c.location in spellings for c in self._run._state.index().checkpoints)

    def flush(self) -> None:
        """Upload the saves that were held back: the last, and the last with each alias."""
        held, self._held = self._held, {}
        by_file = {save.files[0]: save for save in held.values()}
        # Each upload takes the alias `latest`, so the latest goes last.
        for file in sorted(by_file, key=lambda file: file == held["latest"].files[0]):
            self._upload(by_file[file], [a for a, save in held.items() if save.files[0] == file])

    def warn_if_unused(self, fix: str) -> None:
        """After a training, warn once if it saved nothing. `fix` says how to have it save."""
        if self._is_unused and self._run._state.is_primary:
            self._is_unused = False
            if not self._run._state.index().checkpoints:  # A resume may improve on none.
                warn(f"log_model={self._log_model!r} logged nothing, as nothing was saved. {fix}.")

    def _forget(self, torn: Path) -> None:
        """Drop what is held of a file whose writing was cut short."""
        kept = {a: s for a, s in self._held.items() if not any(map(torn.is_relative_to, s.files))}
        self._held = {"latest": next(reversed(kept.values())), **kept} if kept else {}

    def _upload(self, save: _Save, aliases: list[str]) -> None:
        reference, metadata = self._log_model == "reference", save.metadata or {}
        goal: Any = save.goal or self._modes.get(metadata.get("monitor", ""))
        monitor = metadata.get("monitor") if goal else None
        self._run.log_checkpoint(
            save.files,
            save.step,
            aliases,
            save.metadata,
            reference=reference,
            keep=self._keep,
            immutable=save.immutable,
            monitor=monitor,
            score=metadata.get("score") if monitor else None,
            goal=goal,
            name=save.name,
        )
