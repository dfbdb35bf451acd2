"""Loggers and callbacks for Lightning's `Trainer` and `Fabric`, under either package name."""

from runcast.callbacks.lightning._logger import RunLogger
from runcast.callbacks.lightning._resume import ResumeRun
from runcast.callbacks.lightning._trackers import (
    ClearMLLogger,
    TensorBoardLogger,
    VisualDLLogger,
    WandbLogger,
)

__all__ = [
    "ClearMLLogger",
    "ResumeRun",
    "RunLogger",
    "TensorBoardLogger",
    "VisualDLLogger",
    "WandbLogger",
]
