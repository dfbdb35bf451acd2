"""Loggers and callbacks for Lightning's `Trainer` and for `Fabric`.

They work with both `lightning.pytorch` and `pytorch_lightning`.
"""

# First, so that it names the extra before another module fails to import torch.
from runcast.callbacks.lightning import _bases  # noqa: F401
from runcast.callbacks.lightning._logger import RunLogger
from runcast.callbacks.lightning._resume import ResumeRun
from runcast.callbacks.lightning._tensorboard import TensorBoardLogger
from runcast.callbacks.lightning._trackers import ClearMLLogger, VisualDLLogger
from runcast.callbacks.lightning._wandb import WandbLogger
from runcast.callbacks.lightning._watching import LogHistograms, LogSamples

__all__ = [
    "ClearMLLogger",
    "LogHistograms",
    "LogSamples",
    "ResumeRun",
    "RunLogger",
    "TensorBoardLogger",
    "VisualDLLogger",
    "WandbLogger",
]
