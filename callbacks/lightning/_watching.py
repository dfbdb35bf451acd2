"""Callbacks that look at the model while it trains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.callbacks._watching import HistogramSettings, SampleSettings, log_histograms
from runcast.callbacks.lightning._bases import Callback
from runcast.callbacks.lightning._logger import runs_of
from runcast.callbacks.lightning._steps import logged_step

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from torch.optim import Optimizer


class _Watcher(Callback):
    """Follows the step that loggers are given, on the thread that trains."""

    _run: Run | None
    _step = -1
    _is_new_step = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._runs = runs_of(trainer, self._run, needed_by=self)
        self._step = -1

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        # While gradients accumulate, several batches share a step.
        self._is_new_step = logged_step(trainer) != self._step
        self._step = logged_step(trainer)


class LogSamples(SampleSettings, _Watcher):
    """Calls `fn(module)` at intervals during training, and logs the result.

    `fn` runs on rank zero only, in evaluation mode and without gradients. The module's mode and
    torch's random state are restored afterwards.

    Args:
        fn: Returns images, figures, text, a number, a DataFrame, or a dict of those.
        every_n_epochs: How often to call it. By default 1, unless `every_n_steps` is given.
        every_n_steps: How often to call it, in training steps.
        key: The name to log the result under, unless it is a dict.
        value_range: The values of black and white in the images. By default 0 and 1 for floats.
        run: The run to log to. By default, the run of each runcast logger of the trainer.

    Example::

        samples = LogSamples(lambda module: module(noise).tanh(), value_range=(-1, 1))
        Trainer(logger=logger, callbacks=[samples]).fit(model, train)
    """

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if self._is_new_step and self._schedule.is_due_after_steps(self._step + 1):
            self._sampler.log(self._runs, pl_module, self._step)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_due = self._schedule.is_due_after_epochs(trainer.current_epoch + 1)
        if is_due and self._step >= 0 and not self._schedule.is_due_after_steps(self._step + 1):
            self._sampler.log(self._runs, pl_module, self._step)


class LogHistograms(HistogramSettings, _Watcher):
    """Logs histograms and L2 norms of the weights and gradients, just before an optimizer's step.

    Each parameter gets `weights/<name>` and `weights_norm/<name>`, and the total norm is
    `weights_norm`. The gradients are named likewise, with `gradients`.

    Args:
        every_n_steps: How often to log, in training steps.
        weights: Whether to log the weights.
        gradients: Whether to log the gradients.
        bins: The number of bins in each histogram.
        run: The run to log to. By default, the run of each runcast logger of the trainer.

    Example::

        Trainer(logger=logger, callbacks=[LogHistograms(every_n_steps=500)])
    """

    _logged: tuple[int, frozenset[int]] = (-1, frozenset())

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        if not self._schedule.is_due_after_steps(self._step + 1):
            return
        # With several optimizers, only this one's gradients are those of its own loss.
        done = self._logged[1] if self._logged[0] == self._step else frozenset()
        due = {id(p) for group in optimizer.param_groups for p in group["params"]} - done
        self._logged = (self._step, done | due)
        parameters = [(name, p) for name, p in pl_module.named_parameters() if id(p) in due]
        optimizers = trainer.optimizers
        total = f"/optimizer_{optimizers.index(optimizer)}" if len(optimizers) > 1 else ""
        log_histograms(self._runs, parameters, self._step, total, **self._options)
