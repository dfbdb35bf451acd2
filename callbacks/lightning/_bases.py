"""Base classes that both of Lightning's package names accept.

`lightning.pytorch` and `pytorch_lightning` hold the same code but unrelated classes. Deriving from
all that are installed makes the order of the user's imports irrelevant.
"""

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

__all__ = ["Callback", "Logger", "is_model_checkpoint", "take_log_dir_from"]


def _installed() -> Iterator[Any]:
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with contextlib.suppress(ImportError):
            yield importlib.import_module(name)


_PACKAGES = list(_installed())
if not _PACKAGES:
    raise ModuleNotFoundError("Lightning is not installed. Run: pip install 'runcast[lightning]'")

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger
else:
    Logger = types.new_class("Logger", tuple(package.loggers.Logger for package in _PACKAGES))
    Callback = types.new_class("Callback", tuple(package.Callback for package in _PACKAGES))
    Logger.__module__ = Callback.__module__ = __name__


def is_model_checkpoint(callback: object) -> bool:
    return any(isinstance(callback, package.callbacks.ModelCheckpoint) for package in _PACKAGES)


def take_log_dir_from(logger_class: type) -> None:
    """Have `trainer.log_dir` be this logger's `log_dir`.

    For all but its own two file loggers, Lightning takes `save_dir`, which every run shares.
    LightningCLI would then find the previous run's `config.yaml` there, and abort.
    """
    for package in _PACKAGES:
        package.loggers.TensorBoardLogger.register(logger_class)
