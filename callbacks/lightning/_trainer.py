"""The runs that the companion callbacks report to."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from runcast import Run
from runcast.callbacks._helpers import warn
from runcast.callbacks.lightning._logger import RunLogger

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_told: weakref.WeakSet[Trainer] = weakref.WeakSet()


def runs_of(trainer: Trainer, given: Run | None, *, needed_by: object) -> list[Run]:
    """The given run, else those of the trainer's runcast loggers. There may be none."""
    loggers = [logger for logger in trainer.loggers if isinstance(logger, RunLogger)]
    runs = [given] if given else list(dict.fromkeys(logger.run for logger in loggers))
    # `fast_dev_run` swaps the loggers for a dummy.
    is_expected = runs or getattr(trainer, "fast_dev_run", False)
    if not is_expected and trainer.is_global_zero and trainer not in _told:
        _told.add(trainer)
        warn(
            f"{type(needed_by).__name__} and runcast's other callbacks do nothing, because the "
            "Trainer has no runcast logger. To use them, give it a logger from "
            "runcast.callbacks.lightning, or pass run= to each callback."
        )
    return runs
