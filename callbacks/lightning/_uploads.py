"""Applies `log_model=` to what Lightning's `ModelCheckpoint` callbacks save."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from runcast import Run
from runcast._fronts import LogModel


@dataclass(frozen=True)
class _Save:
    path: str
    step: int | None
    metadata: dict[str, Any]


class CheckpointUploads:
    def __init__(self, run: Run, log_model: LogModel) -> None:
        self._run = run
        self._log_model = log_model
        self._versions: dict[str, object] = {}
        self._first_monitor: str | None = None
        self._by_alias: dict[str, _Save] = {}

    def note_save(self, callback: Any) -> None:
        if not self._log_model or not self._run.is_primary:
            return
        # A logger is not given the trainer, and nothing public on the callback has the step.
        step = getattr(callback, "_last_global_step_saved", None)
        paths = [*callback.best_k_models, callback.best_model_path, callback.last_model_path]
        for path in dict.fromkeys(filter(None, paths)):
            if not self._is_new(path):
                continue
            score = callback.best_k_models.get(path, callback.current_score)
            scored = {"monitor": callback.monitor, "score": score} if callback.monitor else {}
            save = _Save(path, step, scored)
            aliases = self._best_aliases(callback) if path == callback.best_model_path else []
            if self._log_model is True:
                self._by_alias.update(dict.fromkeys([*aliases, "latest"], save))
            else:
                self._upload(save, aliases)

    def upload_best_and_last(self) -> None:
        by_alias, self._by_alias = self._by_alias, {}
        saves = {save.path: save for save in by_alias.values()}
        # Each upload takes the alias `latest`, so the latest goes last.
        for save in sorted(saves.values(), key=lambda save: save.path == by_alias["latest"].path):
            self._upload(save, [alias for alias, s in by_alias.items() if s.path == save.path])

    def _upload(self, save: _Save, aliases: list[str]) -> None:
        self._run.log_checkpoint(
            save.path, save.step, aliases, save.metadata, reference=self._log_model == "reference"
        )

    def _best_aliases(self, callback: Any) -> list[str]:
        """Each monitor has an alias of its own. Plain `best` goes to the first one."""
        self._first_monitor = self._first_monitor or callback.monitor
        own = [f"best-{callback.monitor}"] if callback.monitor else []
        return ["best", *own] if callback.monitor == self._first_monitor else own

    def _is_new(self, path: str) -> bool:
        version: object = "remote"
        if "://" not in path:
            if os.path.islink(path) or not os.path.exists(path):
                return False
            status = os.stat(path)
            version = (status.st_mtime_ns, status.st_size, status.st_ino)
        is_new = self._versions.get(path) != version
        self._versions[path] = version
        return is_new
