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
from runcast.callbacks.paddle._suites.base import Call, Suite, Tee, edit_config
from runcast.callbacks.paddle._suites.save_folder import save_at

_ITERATION = re.compile(r"_(\d+)[/\\]*$")
_SAVED_AT = re.compile(r"iter_(\d+)[/\\][^/\\]+$")


def watch(suite: Suite, core: ModuleType) -> None:
    def configured(call: Call) -> None:
        edit_config(config := call.args[0].dic)
        if suite.log is None:  # Each export reads the file again, without the overrides.
            suite.configure(config, config.get("pdx_model_name"), lookup(config, "model.type"))

    @contextlib.contextmanager
    def saving(call: Call) -> Iterator[None]:
        if (log := suite.log) and (found := _SAVED_AT.search(str(call.named()["path"]))):
            suite.guarded(log.advance)(int(found[1]))
        yield
        if log:
            suite.guarded(log.find_saves)()

    suite.patches.around(core, "train", functools.partial(_training, suite))
    suite.patches.around(sys.modules["paddle"], "save", saving, family="paddleseg.save")
    config = importlib.import_module("paddleseg.cvlibs").Config
    suite.patches.after(config, "__init__", configured, family="paddleseg.Config")


@contextlib.contextmanager
def _training(suite: Suite, call: Call) -> Iterator[None]:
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

    def make_writer(*args: Any, **kwargs: Any) -> Tee:
        vars(visualdl)["LogWriter"] = real
        return Tee(suite, real(*args, **kwargs) if wants_log else None, add_scalar=add_scalar)

    call.replace("use_vdl", True)
    vars(visualdl)["LogWriter"] = make_writer  # Until the loop has built its one writer.
    try:
        with suite.muting(folder), suite.training(log, folder):
            yield
    finally:
        vars(visualdl)["LogWriter"] = real
