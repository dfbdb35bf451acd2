"""Learns of each checkpoint that `fit` writes, once it exists.

A callback is told neither `save_dir` nor of the other callbacks, and its hooks come before the
saves. But every save goes through `Model.save`, so that is wrapped, on the one instance.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any

import paddle

from runcast.adapter import CheckpointLog
from runcast.callbacks._helpers import Hook
from runcast.callbacks.paddle._store import files_of

save_hook = Hook(lambda patches: CheckpointLog._delay_writes(patches, paddle, "save", "path"))
"""For while copies are made in the background, as any callback may write over a checkpoint."""


class SaveWatch:
    """Watches one model at a time, for as long as the owner of `on_save` lives."""

    def __init__(self, on_save: Callable[[Any, str], None]) -> None:
        self._on_save = weakref.WeakMethod(on_save)
        self._unwatch: Callable[[], object] = lambda: None
        self._awaits_final = False

    def __reduce__(self) -> tuple[Any, ...]:
        return SaveWatch, (self._on_save(),)

    def start(self, model: Any) -> None:
        self.stop()
        if not isinstance(vars(model).get("save"), _WatchedSave):
            model.save = _WatchedSave(model)
        listener = weakref.WeakMethod(self._saved)
        model.save.listeners.append(listener)
        self._unwatch = weakref.finalize(self, model.save.remove, listener)
        self._awaits_final = False

    def stop_after_final(self) -> None:
        """`final` is saved after the last hook, if at all."""
        self._awaits_final = True

    def stop(self) -> None:
        self._unwatch()

    def _saved(self, model: Any, prefix: str) -> None:
        if self._awaits_final:
            self.stop()
        on_save = self._on_save()
        if on_save and (not self._awaits_final or os.path.basename(prefix) == "final"):
            on_save(model, prefix)


class _WatchedSave:
    """Stands in for one model's `save`, and tells its listeners on the thread that saves."""

    def __init__(self, model: Any) -> None:
        self.listeners: list[weakref.WeakMethod[Callable[[Any, str], None]]] = []
        self._model = model
        self._was_own_attribute = "save" in vars(model)
        self._save = model.save

    def __call__(self, path: Any, training: bool = True) -> None:
        CheckpointLog._wait_to_write(files_of(os.fspath(path)))
        self._save(path, training)
        for listener in list(self.listeners) if training else ():
            if saved := listener():
                saved(self._model, os.fspath(path))

    def remove(self, listener: weakref.WeakMethod[Callable[[Any, str], None]]) -> None:
        self.listeners = [other for other in self.listeners if other is not listener]
        if not self.listeners and vars(self._model).get("save") is self:
            del self._model.save
            if self._was_own_attribute:
                self._model.save = self._save
