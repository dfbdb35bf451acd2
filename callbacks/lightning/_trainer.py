"""What the companion callbacks ask of a `Trainer`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runcast import Run
from runcast.callbacks.lightning._logger import RunLogger

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


def runs_of(trainer: Trainer, given: Run | None, *, needed_by: object) -> list[Run]:
    """The given run, else those of the trainer's runcast loggers."""
    loggers = [logger for logger in trainer.loggers if isinstance(logger, RunLogger)]
    runs = [given] if given else list(dict.fromkeys(logger.run for logger in loggers))
    # `fast_dev_run` swaps the loggers for a dummy.
    if not runs and not getattr(trainer, "fast_dev_run", False):
        raise ValueError(
            f"{type(needed_by).__name__} needs a run. Give it run=, or give the Trainer a logger "
            "from runcast.callbacks.lightning."
        )
    return runs


def logged_step(trainer: Trainer) -> int:
    """The step that loggers are given. `global_step` runs faster with several optimizers.

    The name is private, and Lightning's own callbacks read it for the same reason.
    """
    return trainer.fit_loop.epoch_loop._batches_that_stepped
