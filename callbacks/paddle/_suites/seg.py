"""PaddleSeg: its loop has no hook, and gives its values only to a VisualDL writer."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from runcast.callbacks.paddle._config import lookup
from runcast.callbacks.paddle._suites import seg_results
from runcast.callbacks.paddle._suites.base import Call, Suite, Tee, edit_config
from runcast.callbacks.paddle._suites.results import Results, speed_in
from runcast.callbacks.paddle._suites.save_folder import save_at

_ITERATION = re.compile(r"_(\d+)[/\\]*$")
_PRINTED_AT = re.compile(r"\[TRAIN\].*? iter: (\d+)")
_SAVED_AT = re.compile(r"iter_(\d+)[/\\][^/\\]+$")


def watch(suite: Suite, core: ModuleType) -> None:
    waiting: list[Results] = []
    """During a training, an evaluation's step comes only with its mIoU."""

    def report(results: Results) -> None:
        if suite.log:
            waiting.append(results)
        else:
            suite.report("", results)

    def configured(call: Call) -> None:
        edit_config(config := call.args[0].dic)
        if suite.log is None:  # Each export reads the file again, without the overrides.
            suite.configure(config, config.get("pdx_model_name"), lookup(config, "model.type"))
            suite.name_classes(seg_results.classes_in(config))

    @contextlib.contextmanager
    def saving(call: Call) -> Iterator[None]:
        if (log := suite.log) and (found := _SAVED_AT.search(str(call.named()["path"]))):
            suite.guarded(log.advance)(int(found[1]))
        yield
        if log:
            suite.guarded(log.find_saves)()

    suite.follow_weights()
    suite.around_training(core, functools.partial(_training, suite, waiting))
    suite.patches.around(sys.modules["paddle"], "save", saving, family="paddleseg.save")
    config = importlib.import_module("paddleseg.cvlibs").Config
    suite.patches.after(config, "__init__", configured, family="paddleseg.Config")
    logger, printed = importlib.import_module("paddleseg.utils.logger"), suite.guarded(_printed)
    suite.patches.after(logger, "info", lambda call: printed(suite, *call.args))
    seg_results.watch(suite, core, report)


@contextlib.contextmanager
def _training(suite: Suite, waiting: list[Results], call: Call) -> Iterator[None]:
    if not suite.is_on:
        yield
        return
    given, log, visualdl = call.named(), suite.new_log(), importlib.import_module("visualdl")
    folder, path, wants_log = given["save_dir"], given["resume_model"], given["use_vdl"]
    done = int(found[1]) if (found := _ITERATION.search(str(path))) else 0
    log.begin({}, resumed=save_at(path) if path else None, done=done, counter=done)
    log.rank_by("Evaluate/mIoU")
    call.replace("save_dir", folder := log.adapter.folder_for_saves(folder, "*/*.pdparams"))
    log.watch_folder(folder)
    real = visualdl.LogWriter

    def add_scalar(tag: str, value: float, step: int) -> None:
        log.advance(step)
        log.log({tag: value})
        if tag.endswith("mIoU") and waiting:
            results = waiting.pop(0)
            for name in ("mIoU", "Acc"):
                results.scores.pop(name, None)
            with suite.patches.guarding("the evaluation"):
                suite.report(tag.removesuffix("mIoU"), results)

    def make_writer(*args: Any, **kwargs: Any) -> Tee:
        vars(visualdl)["LogWriter"] = real
        return Tee(suite, real(*args, **kwargs) if wants_log else None, add_scalar=add_scalar)

    if "logger" in given:  # After 2.8.
        call.replace("logger", Tee(suite, given["logger"], info=functools.partial(_printed, suite)))
    call.replace("use_vdl", True)
    vars(visualdl)["LogWriter"] = make_writer  # Until the loop has built its one writer.
    try:
        with suite.muting(folder), suite.training(log, folder):
            yield
    finally:
        waiting.clear()
        vars(visualdl)["LogWriter"] = real


def _printed(suite: Suite, line: object = "", *args: Any, **kwargs: Any) -> None:
    """The loop gives its writer the costs, but not the rest of its speed."""
    if (log := suite.log) and (found := _PRINTED_AT.match(str(line))):
        log.advance(int(found[1]))
        log.log({"Train": {k: value for k, value in speed_in(line).items() if "cost" not in k}})
