"""Finds what Lightning's `ModelCheckpoint` callbacks have newly saved."""

from __future__ import annotations

import os
from typing import Any

from runcast._fronts.log_model import ModelLog, Save


class SaveFinder:
    def __init__(self, model_log: ModelLog) -> None:
        self._model_log = model_log
        self._versions: dict[str, object] = {}

    def look_at(self, callback: Any) -> None:
        # A logger is not given the trainer, and nothing public on the callback has the step.
        step = getattr(callback, "_last_global_step_saved", None)
        paths = [*callback.best_k_models, callback.best_model_path, callback.last_model_path]
        for path in filter(self._is_new, dict.fromkeys(filter(None, paths))):
            score = callback.best_k_models.get(path, callback.current_score)
            scored = {"monitor": callback.monitor, "score": score} if callback.monitor else {}
            is_best = path == callback.best_model_path
            aliases = self._model_log.best_aliases(callback.monitor) if is_best else []
            self._model_log.note(Save([path], step, scored), aliases)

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
