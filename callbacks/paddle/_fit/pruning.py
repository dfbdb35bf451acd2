"""Lets Optuna stop a `paddle.Model` that is not doing well."""

from __future__ import annotations

from typing import Any

from paddle.callbacks import Callback

from runcast.callbacks._helpers import to_float
from runcast.callbacks.paddle._fit.meters import Epoch, Logs


class OptunaPruning(Callback):
    """Reports a metric to the trial after each epoch, and raises `TrialPruned` if it says so.

    It raises only once every other callback has seen that epoch. The fit must use one process.

    Args:
        trial: The `optuna.Trial`.
        monitor: The metric to report, such as "eval/loss" or "train/acc". "acc" means "eval/acc". A
            loss is the mean over the epoch's samples.

    Example::

        model.fit(train, valid, callbacks=[RunCallback(run=run), OptunaPruning(trial, "eval/acc")])
    """

    def __init__(self, trial: Any, monitor: str = "eval/loss") -> None:
        super().__init__()
        phase, _, name = monitor.rpartition("/")
        if phase not in ("", "eval", "train"):
            raise ValueError(f"monitor={monitor!r} must begin with eval/ or train/.")
        self._trial = trial
        self._phase, self._name = phase or "eval", name.removeprefix("epoch_")
        self._epoch = -1
        self._is_to_stop = False

    def on_train_begin(self, logs: Logs = None) -> None:
        known = self.params["metrics"]
        if self._name not in known and not self._name.startswith("loss_"):
            raise ValueError(f"monitor names {self._name!r}, but the model has {', '.join(known)}.")

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._is_to_stop:
            import optuna

            raise optuna.TrialPruned(f"pruned after epoch {self._epoch}")
        self._epoch += 1
        self._pass = Epoch(self.params["metrics"])

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._pass.add(logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._report("train")

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._pass = Epoch(logs["metrics"])

    on_eval_batch_end = on_train_batch_end

    def on_eval_end(self, logs: Logs = None) -> None:
        self._report("eval")

    def _report(self, phase: str) -> None:
        if phase == self._phase and self._epoch >= 0:
            value = self._pass.summary()[self._name]
            self._trial.report(to_float(value), self._epoch)
            self._is_to_stop = self._trial.should_prune()
