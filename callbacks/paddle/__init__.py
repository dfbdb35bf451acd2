"""Callbacks for `paddle.Model` and Paddle's suites, and a template for hand-written loops."""

from runcast.callbacks._helpers import is_installed as _is_installed

if not _is_installed("paddle"):
    raise ModuleNotFoundError("Paddle is not installed. Run: pip install 'runcast[paddle]'")

from runcast.callbacks.paddle._fit.callback import RunCallback
from runcast.callbacks.paddle._fit.checkpoint import ModelCheckpoint
from runcast.callbacks.paddle._fit.pruning import OptunaPruning
from runcast.callbacks.paddle._fit.trackers import (
    ClearMLCallback,
    TensorBoardCallback,
    VisualDLCallback,
    WandbCallback,
)
from runcast.callbacks.paddle._fit.watching import LogHistograms, LogSamples
from runcast.callbacks.paddle._loops.experiment import Experiment
from runcast.callbacks.paddle._suites.detection_callback import DetectionCallback
from runcast.callbacks.paddle._suites.ocr_logger import PaddleOCRLogger
from runcast.callbacks.paddle._suites.trainer_callback import TrainerCallback

__all__ = [
    "ClearMLCallback",
    "DetectionCallback",
    "Experiment",
    "LogHistograms",
    "LogSamples",
    "ModelCheckpoint",
    "OptunaPruning",
    "PaddleOCRLogger",
    "RunCallback",
    "TensorBoardCallback",
    "TrainerCallback",
    "VisualDLCallback",
    "WandbCallback",
]
