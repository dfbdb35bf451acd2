"""The step of what is logged without one."""

from __future__ import annotations

from typing import Any

from runcast.callbacks.lightning._calls import is_called_by_trainer, logged_step, running_trainer


class DefaultStep:
    """Gives the trainer's step. The run's highest may be that of an evaluation's batch counter.

    It owns only where the last stage ended. Any thread may call it.
    """

    def __init__(self) -> None:
        self._highest_then: int | None = None
        self._ended_at: int | None = None

    def __call__(self, highest: int | None) -> int | None:
        step = trainer_step()
        return self._ended_at if step is None and highest == self._highest_then else step

    def note_end(self, highest: int | None) -> None:
        step = trainer_step()
        is_overtaken = step is not None and highest is not None and highest > step
        self._highest_then, self._ended_at = highest, step if is_overtaken else None


def trainer_step() -> int | None:
    """Where `self.log` would put a value now. None outside a trainer, or if it cannot tell."""
    trainer = running_trainer()
    if trainer is None or _has_own_axis(trainer):
        return None
    step = logged_step(trainer)
    if trainer.state.fn != "fit":
        return step or None
    batches = trainer.fit_loop.epoch_loop.batch_progress.current
    # Lightning counts a step after its batch, and after the validation that follows that.
    is_counted = batches.ready == batches.completed and not trainer.validating
    return max(0, step - is_counted)


def is_evaluation_without_fit() -> bool:
    """Whether a step 0 is only that of a trainer that did not do the fit, as under `ddp_spawn`."""
    trainer = running_trainer() if is_called_by_trainer() else None
    return trainer is not None and trainer.state.fn != "fit" and not _has_own_axis(trainer)


def _has_own_axis(trainer: Any) -> bool:
    """By `self.log("step", ...)`. The public `logged_metrics` may reduce over the ranks."""
    return "step" in trainer._logger_connector._logged_metrics
