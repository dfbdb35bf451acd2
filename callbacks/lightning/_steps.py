"""Which trainer is calling a logger, and the step of what is logged without one.

Lightning gives a logger no trainer, so this looks up the stack.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from runcast.callbacks.lightning._bases import PACKAGE_NAMES

_loaded_at: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()


def running_trainer() -> Any:
    """The `Trainer` whose fit, validate, test or predict this thread is in, if any."""
    return next((frame.f_locals.get("self") for frame in _frames_of("trainer.trainer")), None)


def trainer_setting_up() -> Any:
    """The trainer that is giving its loggers the model, as it does on every rank before a stage."""
    return running_trainer() if any(_frames_of("loggers.utilities")) else None


def is_called_by_tuner() -> bool:
    return any(_frames_of("tuner.lr_finder", "tuner.batch_size_scaling"))


def is_called_by_fabric() -> bool:
    return any(_frames_of("fabric", packages=("lightning.fabric", "lightning_fabric")))


def logged_step(trainer: Any) -> int:
    """The step that loggers are given. `global_step` runs faster with several optimizers.

    The name is private, and Lightning's own callbacks read it for the same reason.
    """
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def is_accumulating(trainer: Any) -> bool:
    """Whether the optimizer's step is left to a later batch. Lightning has no public name."""
    return bool(trainer.fit_loop._should_accumulate())


def _frames_of(*modules: str, packages: tuple[str, ...] = PACKAGE_NAMES) -> Iterator[FrameType]:
    names = {f"{package}.{name}" for package in packages for name in modules}
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in names:
            yield frame
        frame = frame.f_back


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
        return (step or None) if (loaded := evaluated_step(trainer)) is None else loaded
    batches = trainer.fit_loop.epoch_loop.batch_progress.current
    # Lightning counts a step after its batch, and after the validation that follows that.
    is_counted = batches.ready == batches.completed and not trainer.validating
    return max(0, step - is_counted)


def evaluated_step(trainer: Any) -> int | None:
    """The step of the checkpoint that the trainer is evaluating, as its validation was logged."""
    if getattr(getattr(trainer, "state", None), "fn", "fit") == "fit" or not trainer.ckpt_path:
        return None
    # Lightning drops the checkpoint once the stage is set up, and restores no counter from it.
    if checkpoint := trainer._checkpoint_connector._loaded_checkpoint:
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        batches = loop.get("epoch_loop.batch_progress", {}).get("total", {}).get("ready")
        # It may be saved before or after its step is counted, and none of the three is too low.
        steps = [count - 1 for count in (checkpoint.get("global_step"), batches) if count]
        stepped = loop.get("epoch_loop.state_dict", {}).get("_batches_that_stepped", math.inf)
        _loaded_at[trainer] = min(*steps, stepped) if steps else None
    return _loaded_at.get(trainer)


def evaluating_trainer() -> Any:
    """The trainer whose validate or test is logging what `self.log` was given, on its own axis."""
    is_self_log = any(_frames_of("trainer.connectors.logger_connector.logger_connector"))
    trainer = running_trainer() if is_self_log else None
    return trainer if trainer and trainer.state.fn != "fit" and not _has_own_axis(trainer) else None


def _has_own_axis(trainer: Any) -> bool:
    """By `self.log("step", ...)`. The public `logged_metrics` may reduce over the ranks."""
    return "step" in trainer._logger_connector._logged_metrics
