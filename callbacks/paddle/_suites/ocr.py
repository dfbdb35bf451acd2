"""PaddleOCR: its loop calls a `log_writer`, and its signal handler kills the process group."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from runcast.callbacks.paddle._config import lookup
from runcast.callbacks.paddle._suites import ocr_results
from runcast.callbacks.paddle._suites.base import Call, Suite, Tee, edit_config
from runcast.callbacks.paddle._suites.ocr_logger import PaddleOCRLogger
from runcast.callbacks.paddle._suites.save_folder import save_at

# The second is that of the KIE models.
_RESUME_KEYS = ("Global.checkpoints", "Architecture.Backbone.checkpoints")


def watch(suite: Suite, program: ModuleType) -> None:
    def configure(config: Any) -> None:
        name = lookup(config, "Global.model_name") or lookup(config, "Global.pdx_model_name")
        suite.configure(config, name, lookup(config, "Architecture.algorithm"))

    def merged(call: Call) -> None:
        edit_config(call.result)
        if suite.job == "export":  # That script does not call `preprocess`.
            configure(call.result)

    suite.follow_weights()
    suite.around_training(program, functools.partial(_training, suite))
    suite.patches.after(program, "merge_config", merged)
    suite.patches.after(program, "preprocess", lambda call: configure(call.result[0]))
    if hasattr(data := sys.modules.get("ppocr.data"), "term_mp"):
        suite.end_before(data, "term_mp")
    ocr_results.watch(suite, program)


@contextlib.contextmanager
def _training(suite: Suite, call: Call) -> Iterator[None]:
    given = call.named()
    config, own, restored = given["config"], given["log_writer"], given["pre_best_model_dict"]
    loggers = (one for one in getattr(own, "loggers", [own]) if isinstance(one, PaddleOCRLogger))
    if (way := suite.giving_way(loggers)) or not suite.is_on:
        with way or contextlib.nullcontext():
            yield
        return
    folder, log = config["Global"]["save_model_dir"], suite.new_log()
    path = next(filter(None, (lookup(config, key) for key in _RESUME_KEYS)), None)

    def log_metrics(metrics: Mapping[str, Any], prefix: str, step: int) -> None:
        log.advance(step)
        log.log({prefix: metrics})

    def log_model(*args: Any, **kwargs: Any) -> None:
        # The loop calls this once a save is whole, and its best model comes first.
        log.find_saves()
        log.upload()

    log.begin(
        config,
        resumed=save_at(path) if path and "start_epoch" in restored else None,
        done=(restored.get("start_epoch", 1) - 1) * len(given["train_dataloader"]),
        counter=restored.get("global_step", 0),
    )
    log.rank_by(f"EVAL/{getattr(given['eval_class'], 'main_indicator', 'acc')}")
    config["Global"]["save_model_dir"] = saves = log.adapter.folder_for_saves(folder, "*.pdparams")
    log.watch_folder(saves)
    call.replace("log_writer", Tee(suite, own, log_metrics=log_metrics, log_model=log_model))
    # Up to 2.7 the loop's own writer may be VisualDL's.
    with suite.muting(f"{folder}/vdl"), suite.training(log, folder):
        yield
