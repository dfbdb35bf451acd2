"""What `log_model=` and `keep=` do with the checkpoints that a framework saves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from runcast._problems import warn
from runcast._run.run import Run
from runcast._values.checks import check_choice, check_count

LogModel = bool | Literal["all", "reference"]


def check_uploading(log_model: LogModel, keep: int | None) -> None:
    check_choice("log_model", log_model, (False, True, "all", "reference"))
    check_count("keep", keep, "checkpoints")


@dataclass(frozen=True, eq=False)
class Save:
    files: list[str]
    step: int | None
    metadata: dict[str, Any] = field(default_factory=dict)


class ModelLog:
    def __init__(self, run: Run, log_model: LogModel, keep: int | None) -> None:
        check_uploading(log_model, keep)
        self.is_on = bool(log_model)
        self._is_unused = self.is_on
        self._run = run
        self._log_model = log_model
        self._keep = keep
        self._modes: dict[str, str] = {}
        self._held: dict[str, Save] = {}

    def best_aliases(self, monitor: str | None, mode: str) -> list[str]:
        """Each monitor has an alias of its own. Plain `best` goes to the first one that saves."""
        if monitor is None:
            return [] if self._modes else ["best"]
        is_usual = self._modes.setdefault(monitor, mode) == mode
        own = f"best-{monitor}" if is_usual else f"best-{monitor}-{mode}"
        return ["best", own] if is_usual and monitor == next(iter(self._modes)) else [own]

    def note(self, save: Save, aliases: list[str]) -> None:
        """Upload a save. With `log_model=True` it waits for `release`, since a better may come."""
        self._is_unused = False
        if self._log_model is True:
            self._held.update(dict.fromkeys([*aliases, "latest"], save))
        elif self._log_model:
            self._upload(save, aliases)

    def release(self) -> None:
        held, self._held = self._held, {}
        by_file = {save.files[0]: save for save in held.values()}
        # Each upload takes the alias `latest`, so the latest goes last.
        for file in sorted(by_file, key=lambda file: file == held["latest"].files[0]):
            self._upload(by_file[file], [a for a, save in held.items() if save.files[0] == file])

    def warn_if_unused(self, mend: str) -> None:
        if self._is_unused:
            self._is_unused = False
            if not self._run._recorder.overview().checkpoints:  # A resume may improve on none.
                warn(f"log_model={self._log_model!r} logged nothing, as nothing was saved. {mend}.")

    def _upload(self, save: Save, aliases: list[str]) -> None:
        reference = self._log_model == "reference"
        self._run.log_checkpoint(
            save.files, save.step, aliases, save.metadata, reference=reference, keep=self._keep
        )
