"""Callbacks for `paddle.Model`."""

import importlib.util as _util

if _util.find_spec("paddle") is None:
    raise ModuleNotFoundError("Paddle is not installed. Run: pip install 'runcast[paddle]'")

from runcast.callbacks.paddle._callback import RunCallback
from runcast.callbacks.paddle._checkpoint import ModelCheckpoint
from runcast.callbacks.paddle._pruning import OptunaPruning
from runcast.callbacks.paddle._trackers import (
    ClearMLCallback,
    TensorBoardCallback,
    VisualDLCallback,
    WandbCallback,
)
from runcast.callbacks.paddle._watching import LogHistograms, LogSamples

__all__ = [
    "ClearMLCallback",
    "LogHistograms",
    "LogSamples",
    "ModelCheckpoint",
    "OptunaPruning",
    "RunCallback",
    "TensorBoardCallback",
    "VisualDLCallback",
    "WandbCallback",
]
