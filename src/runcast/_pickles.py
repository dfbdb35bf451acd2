"""Lets a pickle of an earlier release load. Loggers get into checkpoints with hyperparameters."""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

_PADDLE = "callbacks.paddle"
_MOVED = {
    # The module that a release had, the one that has its classes now, and their names.
    "_config.settings": ("_run.settings", "Settings"),
    "_fronts": ("", ""),
    "_fronts.log_model": ("_pickles", "ModelLog"),
    "_fronts.watching": ("callbacks._watching", "Sampler Schedule"),
    "_process": ("", ""),
    "_process.handshake": ("_ranks.handshake", "ParentAddress"),
    "callbacks.lightning._saves": ("callbacks.lightning._uploads", "Save"),
    "callbacks.lightning._stopping": ("callbacks.lightning._logger", "StopOnRequest"),
    f"{_PADDLE}._callback": (_PADDLE, "RunCallback"),
    f"{_PADDLE}._checkpoint": (_PADDLE, "ModelCheckpoint"),
    f"{_PADDLE}._meters": (f"{_PADDLE}._fit.meters", "Epoch Throughput"),
    f"{_PADDLE}._saves": (f"{_PADDLE}._fit.saves", "SaveWatch"),
    f"{_PADDLE}._trackers": (
        _PADDLE,
        "ClearMLCallback TensorBoardCallback VisualDLCallback WandbCallback",
    ),
    f"{_PADDLE}._watching": (_PADDLE, "LogHistograms LogSamples"),
}


class ModelLog:
    """Takes the fields of the first release's class of this name."""


def offer_old_names() -> None:
    for old, (new, names) in _MOVED.items():
        module = sys.modules[f"runcast.{old}"] = ModuleType(f"runcast.{old}")
        vars(module)["__getattr__"] = functools.partial(_find, new, names.split())


def _find(module: str, names: list[str], name: str) -> Any:
    if name not in names:  # Tools that search all modules must import nothing by it.
        raise AttributeError(name)
    return getattr(importlib.import_module(f"runcast.{module}"), name)
