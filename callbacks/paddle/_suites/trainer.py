"""PaddleFormers and PaddleNLP: each `Trainer` gets a `TrainerCallback` while it trains or logs."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from runcast.callbacks._helpers import marks_of
from runcast.callbacks._trainer import model_name, run_name
from runcast.callbacks.paddle._suites.base import Call, Suite
from runcast.callbacks.paddle._suites.trainer_callback import ReportToCallback, TrainerCallback
from runcast.callbacks.paddle._suites.training import TrainingLog


def watch(suite: Suite, module: ModuleType) -> None:
    hooks, patches, trainer = _Hooks(suite), suite.patches, module.Trainer
    patches.around(trainer, "train", hooks.training, family="Trainer")
    patches.around(trainer, "log", hooks.logging, family="Trainer")
    if suite.capture.log_model:
        saving = functools.partial(_saving, suite)
        patches.around(trainer, "save_model", saving, family="models")
        patches.around(module.PretrainedModel, "save_pretrained", saving, family="models")


class _Hooks:
    """Owns the one callback of the process's trainers, on the thread that trains."""

    _log: TrainingLog

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._callback: TrainerCallback | None = None

    @contextlib.contextmanager
    def training(self, call: Call) -> Iterator[None]:
        trainer = call.args[0]
        with self._reporting(trainer) as callback, contextlib.ExitStack() as stack:
            if callback:
                callback._resumed_from = call.named().get("resume_from_checkpoint")
                stack.enter_context(self._suite.training(self._log, trainer.args.output_dir))
                stack.callback(setattr, callback, "_is_training", False)
            yield

    @contextlib.contextmanager
    def logging(self, call: Call) -> Iterator[None]:
        with self._reporting(call.args[0]) as callback:
            if callback:
                self._suite.capture.begin()
            yield

    @contextlib.contextmanager
    def _reporting(self, trainer: Any) -> Iterator[TrainerCallback | None]:
        suite, args = self._suite, trainer.args
        # The command has named the trackers and the project, which `report_to` cannot.
        for named in [c for c in trainer.callback_handler.callbacks if _is_covered(suite, c)]:
            trainer.remove_callback(named)
        own = (c for c in trainer.callback_handler.callbacks if isinstance(c, TrainerCallback))
        if (way := suite.giving_way(own)) or not suite.is_on:
            with suite.muting(args.logging_dir), way or contextlib.nullcontext():
                yield None
            return
        suite.configure({}, run_name(args), model_name(trainer.model))
        if self._callback is None or self._callback.run is not suite.capture.run:
            self._callback = TrainerCallback(run=suite.capture.run)
            self._callback._adapter = suite.capture.adapter
            self._callback._log = self._log = suite.new_log()
            suite.guard_hooks(self._callback)
        trainer.add_callback(self._callback)
        try:
            with suite.muting(args.logging_dir):
                yield self._callback
        finally:
            trainer.remove_callback(self._callback)


def _is_covered(suite: Suite, callback: object) -> bool:
    return isinstance(callback, ReportToCallback) and (
        callback.backends is None or suite.giving_way([callback]) is not None
    )


@contextlib.contextmanager
def _saving(suite: Suite, call: Call) -> Iterator[None]:
    """What the call writes to its folder is one model, whichever library writes it."""
    given, capture = call.named(), suite.capture
    path = given.get("save_dir") or given.get("output_dir") or given["self"].args.output_dir
    folder = Path(os.path.abspath(path))
    is_checkpoint = folder.name.startswith("checkpoint-") and capture.leaves_to_suite(folder)
    if is_checkpoint or capture.ignores_saves or not capture.run.is_primary:
        yield
        return
    with capture.saves.saving(folder, capture.begin) as files:
        before = marks_of(_model_files(folder))
        yield
        written = (f for f, mark in marks_of(_model_files(folder)).items() if before.get(f) != mark)
        files += dict.fromkeys(file if file.parent == folder else file.parent for file in written)


def _model_files(folder: Path) -> list[Path]:
    """Of its subfolders only the sharded weights count. The others are checkpoints and logs."""
    return sorted([*filter(Path.is_file, folder.glob("*")), *folder.glob("*/*.distcp")])
