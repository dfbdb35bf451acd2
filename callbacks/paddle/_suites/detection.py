"""PaddleDetection: each training gets a `DetectionCallback`."""

from __future__ import annotations

import contextlib
import importlib
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from runcast.callbacks.paddle._suites import detection_results
from runcast.callbacks.paddle._suites.base import Call, Suite, edit_config
from runcast.callbacks.paddle._suites.detection_callback import (
    DetectionCallback,
    resolved,
    save_dir_of,
)


def watch(suite: Suite, engine: ModuleType) -> None:
    resumed: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def building(call: Call) -> Iterator[None]:
        config = call.named()["cfg"]
        edit_config(config)  # Again, since the script's own flags have been merged in since.
        file = config.get("filename")
        model = config.get("architecture") if file in (None, "config") else file
        suite.configure(resolved(config), config.get("pdx_model_name"), model)
        yield

    def resuming(call: Call) -> None:
        given = call.named()
        resumed[given["self"]] = given["weights"]

    @contextlib.contextmanager
    def training(call: Call) -> Iterator[None]:
        trainer = call.args[0]
        log_dir = trainer.cfg.get("vdl_log_dir", "vdl_log_dir/scalar")
        with suite.muting(log_dir), _reporting(suite, trainer, resumed.get(trainer)):
            yield

    suite.follow_weights()
    workspace = importlib.import_module("ppdet.core.workspace")
    suite.patches.after(workspace, "merge_config", lambda _: edit_config(workspace.global_config))
    suite.patches.after(engine.Trainer, "resume_weights", resuming)
    suite.patches.around(engine.Trainer, "__init__", building, family="ppdet.Trainer")
    # The semi-supervised trainers have loops of their own.
    for kind in (engine.Trainer, *engine.Trainer.__subclasses__()):
        if "train" in vars(kind):
            suite.around_training(kind, training)
    detection_results.watch(suite, engine)


@contextlib.contextmanager
def _reporting(suite: Suite, trainer: Any, resumed_from: str | None) -> Iterator[None]:
    own = (one for one in trainer._callbacks if isinstance(one, DetectionCallback))
    if (way := suite.giving_way(own)) or not suite.is_on:
        with way or contextlib.nullcontext():
            yield
        return
    callback = DetectionCallback(trainer, run=suite.capture.run)
    callback._log, callback._resumed_from = suite.new_log(), resumed_from
    suite.guard_hooks(callback)
    with suite.training(callback._log, save_dir_of(trainer)):
        trainer.register_callbacks([callback])
        try:
            yield
        finally:
            trainer._callbacks.remove(callback)
            trainer.register_callbacks([])
