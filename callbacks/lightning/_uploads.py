"""What Lightning's `ModelCheckpoint` callbacks save: where a fork's go, and when each is whole."""

from __future__ import annotations

import itertools
import os
import pickletools
import re
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import IO, Any, Literal

import fsspec
import torch

from runcast.adapter import Adapter, CheckpointLog
from runcast.callbacks._helpers import Hook, Patches
from runcast.callbacks.lightning._bases import PACKAGE_NAMES, is_model_checkpoint
from runcast.callbacks.lightning._steps import running_trainer

_DESCRIBED = (
    *("monitor", "mode", "save_last", "save_top_k"),
    *("save_weights_only", "_every_n_train_steps"),
)
Progress = Literal["written", "unwritten", "unknown"]

_OWN_CODE = ("lightning.", "lightning_fabric.", "pytorch_lightning.")
_ZIP_MAGIC = b"PK\x03\x04"
# Lightning puts the step second, after the epoch.
_MOST_OPCODES = 64
_READ_AHEAD_BYTES = 16 << 10  # s3fs would read 50 MiB.


@dataclass(frozen=True)
class Save:
    """What a `ModelCheckpoint` has announced. The file may come later, or be replaced."""

    path: str
    step: int | None
    aliases: list[str]
    metadata: dict[str, Any]
    is_held: bool
    """Whether it waits for the end of the fit, and counts only if it is still kept then."""

    def progress(self) -> Progress:
        """Only a file of `torch.save` tells. A folder or another format is "unknown"."""
        filesystem, path = fsspec.core.url_to_fs(self.path)
        if filesystem.isdir(path):
            return "unknown"
        try:
            with filesystem.open(path, "rb", block_size=_READ_AHEAD_BYTES) as file:
                if not _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC))):
                    return "unknown"
                step = _step_in(file)
        except (FileNotFoundError, zipfile.BadZipFile):  # An archive's index is written last.
            return "unwritten"
        return "unknown" if step is None else "written" if step == self.step else "unwritten"


def give_fork_its_folders(trainer: Any, adapter: Adapter) -> list[Any]:
    """Call it on every rank. Returns the `ModelCheckpoint` callbacks that it has moved."""
    callbacks = [c for c in trainer.callbacks if is_model_checkpoint(c) and c.dirpath]
    folders = [adapter.folder_for_saves(c.dirpath, f"*{c.FILE_EXTENSION}") for c in callbacks]
    moved = []
    for callback, folder in zip(callbacks, trainer.strategy.broadcast(folders), strict=True):
        if folder != str(callback.dirpath):
            callback.dirpath = folder
            moved.append(callback)
    return moved


def blank_state(callback: Any) -> dict[str, Any]:
    """With its parent's list of the best, a fork's callback would delete or upload those files."""
    paths = dict.fromkeys(("best_model_path", "kth_best_model_path", "last_model_path"), "")
    return {"dirpath": callback.dirpath, "best_model_score": None, "best_k_models": {}, **paths}


def _exists(path: str) -> bool:
    filesystem, inner = fsspec.core.url_to_fs(path)
    return bool(filesystem.exists(inner))


def _step_of(path: str) -> int | None:
    """The step of an earlier job's checkpoint, by its content or else by its name."""
    filesystem, inner = fsspec.core.url_to_fs(path)
    try:
        with filesystem.open(inner, "rb", block_size=_READ_AHEAD_BYTES) as file:
            step = _step_in(file)
    except (OSError, zipfile.BadZipFile):
        step = None
    named = re.findall(r"step=(\d+)", re.split(r"[/\\]", path)[-1])
    return int(named[0]) if step is None and named else step


def _step_in(file: IO[bytes]) -> int | None:
    """It reads the pickle's first instructions, and runs none of them."""
    with zipfile.ZipFile(file) as archive:
        for name in (name for name in archive.namelist() if name.endswith("/data.pkl")):
            with archive.open(name) as pickled:
                opcodes = itertools.islice(pickletools.genops(pickled), _MOST_OPCODES)
                values = [v for code, v, _ in opcodes if v is not None and "PUT" not in code.name]
            for key, value in itertools.pairwise(values):
                if key == "global_step" and isinstance(value, int):
                    return value
    return None


def _delay_overwriting(patches: Patches) -> None:
    """No hook of Lightning's comes before every save, and a callback may slim a checkpoint."""
    CheckpointLog._delay_writes(patches, torch, "save", "f")
    for package in filter(None, map(sys.modules.get, PACKAGE_NAMES)):
        CheckpointLog._delay_writes(patches, package.Trainer, "save_checkpoint", "filepath")


_save_hook = Hook(_delay_overwriting)


def _is_saved_by_lightning(trainer: Any, callback: Any) -> bool:
    """Anyone else's code might write where `_save_hook` does not see it."""
    strategy = trainer.strategy
    savers = (trainer, strategy, strategy.checkpoint_io)
    methods = (callback._save_checkpoint, *(saver.save_checkpoint for saver in savers))
    return all(str(getattr(method, "__module__", "")).startswith(_OWN_CODE) for method in methods)


class SaveFinder:
    """Owns the saves that are announced and not passed on yet.

    The thread that trains uses it. Under `AsyncCheckpointIO`, that plug-in's thread passes each
    save on, between writing it and writing the next.

    Args:
        as_wandb_logger: Describe a save as Lightning's `WandbLogger` does.
        takes_top_k: Upload all that the callbacks keep, as that logger's `log_model=True` does.
    """

    def __init__(
        self, adapter: Adapter, *, as_wandb_logger: bool = False, takes_top_k: bool = False
    ) -> None:
        self._adapter = adapter
        self._as_wandb_logger = as_wandb_logger
        self._takes_top_k = takes_top_k
        self._seen: set[str] = set()
        self._queued: list[tuple[Save, str, Future[None]]] = []
        """Those in `AsyncCheckpointIO`'s queue, each with the `state_key` of its callback."""
        self._unwritten: dict[str, Save] = {}
        """Those of any other plug-in that writes in the background."""
        self._is_written_late = False

    def look_at(self, callback: Any) -> None:
        # Nothing public on the callback has these.
        path, step = callback._last_checkpoint_saved, callback._last_global_step_saved
        self._seen.add(path)
        trainer = running_trainer()
        plugins = list(_plugins_of(trainer))
        with self._adapter.guarding(f"the checkpoint {path}"):
            self._wait_for_discarded(callback)
            self._take_earlier(callback)
            save = self._describe(callback, path, step)
            if plugin := next((p for p in plugins if getattr(p, "_executor", None)), None):
                # It has one thread, and no public way to tell when a save is done.
                task = plugin._executor.submit(self._take_written, save, plugin, trainer.world_size)
                self._queued.append((save, callback.state_key, task))
            else:
                self._is_written_late |= any("Async" in type(p).__name__ for p in plugins)
                sees_writes = bool(trainer) and not self._is_written_late and os.path.isfile(path)
                if sees_writes := sees_writes and _is_saved_by_lightning(trainer, callback):
                    _save_hook.hold(self)
                with self._adapter.checkpoints._copying_later(sees_writes):
                    self._take_announced(save)

    def collect(self) -> None:
        """Pass on the saves that have been written since they were announced."""
        for save in list(self._unwritten.values()):
            with self._adapter.guarding(f"the checkpoint {save.path}"):
                if save.progress() == "written":
                    self._take(self._unwritten.pop(save.path))

    def finish(self, *, has_plugin_ended: bool) -> None:
        """At the end of a fit. Lightning ends the plug-in first, unless the fit has failed."""
        while self._queued:
            self._queued.pop(0)[2].result()
        unwritten, self._unwritten = self._unwritten, {}
        complete = ("written", "unknown") if has_plugin_ended else ("written",)
        for save in unwritten.values():
            with self._adapter.guarding(f"the checkpoint {save.path}"):
                if save.progress() in complete:
                    self._take(save)
                else:
                    self._report_missed(save)
        self._adapter.checkpoints.flush()
        _save_hook.release(self)

    def _wait_for_discarded(self, callback: Any) -> None:
        """The callback deletes what it no longer keeps once this returns, written or not."""
        kept = {*callback.best_k_models, callback.best_model_path, callback.last_model_path}
        for entry in list(self._queued):
            save, owner, task = entry
            is_discarded = owner == callback.state_key and save.path not in kept
            if task.done() or (is_discarded and callback.save_top_k != -1):
                self._queued.remove(entry)
                task.result()

    def _take_earlier(self, callback: Any) -> None:
        """Saves from before a resume, whose job may not have lived to log them."""
        top_k = callback.best_k_models if self._takes_top_k else ()
        for path in filter(None, (*top_k, callback.best_model_path)):
            if path not in self._seen:
                self._seen.add(path)
                if not self._adapter.checkpoints.has(path) and _exists(path):
                    self._take(self._describe(callback, path, _step_of(path)))

    def _take_written(self, save: Save, plugin: Any, world_size: int) -> None:
        if getattr(plugin, "_error", None) is not None:
            self._report_missed(save)
        elif world_size > 1 and os.path.isdir(save.path):  # Other ranks may still be writing.
            self._unwritten[save.path] = save
        else:
            self._take(save)

    def _take_announced(self, save: Save) -> None:
        if replaced := self._unwritten.pop(save.path, None):
            self._report_missed(replaced)
        self.collect()
        progress = save.progress()
        self._is_written_late |= progress == "unwritten"
        if progress == "written" or not self._is_written_late:
            self._take(save)
        else:
            self._unwritten[save.path] = save

    def _take(self, save: Save) -> None:
        def if_still_kept(is_last: bool) -> list[str] | None:
            with self._adapter.guarding(f"the checkpoint {save.path}"):
                return [save.path] * _exists(save.path) if is_last else None
            return []

        self._adapter.checkpoints.add(
            [save.path],
            save.step,
            save.aliases,
            save.metadata,
            when_ready=if_still_kept if save.is_held else None,
        )

    def _report_missed(self, save: Save) -> None:
        self._adapter.report(
            f"A checkpoint in {os.path.dirname(save.path)} was not logged, because runcast never "
            "saw it complete. Its save failed, or it was replaced or deleted while a plug-in was "
            "writing it in the background. With Lightning's own AsyncCheckpointIO, every save "
            "that succeeds is logged."
        )

    def _describe(self, callback: Any, path: str, step: int | None) -> Save:
        # `current_score` is that of the last save that was among the best, not of `last.ckpt`.
        trainer = None if self._as_wandb_logger else running_trainer()
        latest = trainer._logger_connector._callback_metrics if trainer else {}
        score = callback.best_k_models.get(
            path, latest.get(callback.monitor, callback.current_score)
        )
        metadata = {"monitor": callback.monitor, "score": score} if callback.monitor else {}
        if self._as_wandb_logger:
            metadata.update(score=score, original_filename=os.path.basename(path))
            # The callback is a weak proxy, which only `__class__` sees through.
            metadata[callback.__class__.__name__] = {
                name: getattr(callback, name) for name in _DESCRIBED if hasattr(callback, name)
            }
        checkpoints, is_best = self._adapter.checkpoints, path == callback.best_model_path
        aliases = checkpoints.best_aliases(callback.monitor, callback.mode) if is_best else []
        return Save(path, step, aliases, metadata, self._takes_top_k and callback.save_top_k != -1)


def _plugins_of(trainer: Any) -> Iterator[Any]:
    """The plug-in that saves, and those that it wraps."""
    plugin = trainer and trainer.strategy.checkpoint_io
    while plugin is not None:
        yield plugin
        plugin = getattr(plugin, "checkpoint_io", None)
