"""Who is calling a logger. Lightning gives it no trainer, so this looks up the stack."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def running_trainer() -> Any:
    """The `Trainer` whose fit, validate, test or predict this thread is in, if any."""
    return next((frame.f_locals.get("self") for frame in _frames_of("trainer.trainer")), None)


def is_called_by_trainer() -> bool:
    """Whether the values are those of `self.log`, so that Lightning has chosen their step."""
    return any(_frames_of("trainer.connectors.logger_connector.logger_connector"))


def trainer_setting_up() -> Any:
    """The trainer that is giving its loggers the model, as it does on every rank before a stage."""
    return running_trainer() if any(_frames_of("loggers.utilities")) else None


def is_called_by_tuner() -> bool:
    return any(_frames_of("tuner.lr_finder", "tuner.batch_size_scaling"))


def logged_step(trainer: Any) -> int:
    """The step that loggers are given. `global_step` runs faster with several optimizers.

    The name is private, and Lightning's own callbacks read it for the same reason.
    """
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def _frames_of(*modules: str) -> Iterator[FrameType]:
    names = {
        f"{top}.{name}" for top in ("lightning.pytorch", "pytorch_lightning") for name in modules
    }
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in names:
            yield frame
        frame = frame.f_back
