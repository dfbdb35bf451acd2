"""Ends a fit through `trainer.should_stop` when a person has stopped its run in a tracker."""

from __future__ import annotations

from typing import Any

from runcast.adapter import Adapter
from runcast.callbacks.lightning._bases import Callback


class StopOnRequest(Callback):
    """A logger has no hook for each batch, so it lends the trainer this one for one stage."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def join(self, trainer: Any) -> None:
        if self._adapter.can_be_stopped and self not in getattr(trainer, "callbacks", [self]):
            trainer.callbacks = [self, *trainer.callbacks]

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self._adapter.should_stop():
            trainer.should_stop = True
            # Lightning would train on until it has reached these.
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._adapter.interrupt_late_evaluation()

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def teardown(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        trainer.callbacks = [callback for callback in trainer.callbacks if callback is not self]

    on_exception = teardown
