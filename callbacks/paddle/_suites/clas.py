"""PaddleClas: its engine calls `logger.scaler` for each value, with or without a writer."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from runcast.callbacks.paddle._config import lookup
from runcast.callbacks.paddle._suites.base import Call, Suite, edit_config
from runcast.callbacks.paddle._suites.save_folder import save_at
from runcast.callbacks.paddle._suites.training import TrainingLog


def watch(suite: Suite, module: ModuleType) -> None:
    hooks, patches = _Hooks(suite), suite.patches
    logger, files = (importlib.import_module(f"ppcls.utils.{n}") for n in ("logger", "save_load"))
    patches.after(logger, "scaler", suite.guarded(hooks.scalar))
    patches.after(files, "init_model", hooks.resumed)
    patches.after(files, "save_model", suite.guarded(hooks.saved))
    patches.around(module.Engine, "__init__", hooks.building, family="ppcls.Engine")
    patches.around(module.Engine, "train", hooks.training)


class _Hooks:
    """Follows the engine that is training, on its thread."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._engine: Any = None
        self._epochs_done = 0
        self._has_begun = False

    @contextlib.contextmanager
    def building(self, call: Call) -> Iterator[None]:
        edit_config(config := call.named()["config"])
        name = lookup(config, "Global.pdx_model_name")
        self._suite.configure(config, name, lookup(config, "Arch.name"))
        yield

    @contextlib.contextmanager
    def training(self, call: Call) -> Iterator[None]:
        suite, engine = self._suite, call.args[0]
        if not suite.is_on:
            yield
            return
        self._engine, self._epochs_done, self._has_begun = engine, 0, False
        log = suite.new_log()
        log.watch_folder(engine.output_dir)
        with suite.muting(engine.output_dir), suite.training(log, engine.output_dir):
            yield

    def resumed(self, call: Call) -> None:
        self._epochs_done = (call.result or {}).get("epoch", 0)

    def scalar(self, call: Call) -> None:
        if log := self._log():
            given = call.named()
            # The engine counts evaluations in epochs, so its own step is of no use.
            log.log({given["name"]: given["value"]})

    def saved(self, call: Call) -> None:
        if log := self._log():
            log.find_saves()

    def _log(self) -> TrainingLog | None:
        """At the engine's step. It begins late, as the engine loads its checkpoint in `train`."""
        engine, log = self._engine, self._suite.log
        if log and not self._has_begun:
            self._has_begun = True
            path, done = engine.config["Global"].get("checkpoints"), self._epochs_done
            log.begin(
                {}, resumed=save_at(path) if path else None, done=done * engine.iter_per_epoch
            )
            log.rank_by("eval_acc")
            folder = log.adapter.folder_for_saves(engine.output_dir, "**/*.pdparams")
            if folder != engine.output_dir:
                engine.output_dir = folder
                log.watch_folder(folder)
        if log:
            log.advance(engine.global_step)
        return log
