"""Callbacks that look at the model while it trains."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.callbacks._helpers import Patches
from runcast.callbacks._watching import SampleSettings, Schedule
from runcast.callbacks.lightning._bases import Callback
from runcast.callbacks.lightning._histograms import Histograms
from runcast.callbacks.lightning._logger import runs_of
from runcast.callbacks.lightning._steps import is_accumulating, logged_step

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer


class _Watcher(Callback):
    """Finds its runs and its copies on other ranks, on the thread that trains."""

    _run: Run | None
    _schedule: Schedule
    _ranks: Any

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._runs = runs_of(trainer, self._run, needed_by=self)
        self._step = -1
        if stage == "fit":
            self._ranks = self._schedule.attend(self)


class LogSamples(SampleSettings, _Watcher):
    """Calls `fn(module)` at intervals during training, and logs the result.

    `fn` runs in evaluation mode and without gradients. The module's mode and torch's random state
    are restored afterwards. It runs on rank zero only, unless the module is sharded.

    Args:
        fn: Returns images, figures, text, a number, a DataFrame, or a dict of those. An image with
            boxes or masks is, under its key, a dict of "image" and `Run.log_image`'s options.
        every_n_epochs: How often to call it. By default 1, unless `every_n_steps` is given.
        every_n_steps: How often to call it, in training steps.
        key: The name to log the result under, unless it is a dict.
        value_range: The values of black and white in the images. By default 0 and 1 for floats.
        run: The run to log to. By default, the run of each runcast logger of the trainer.

    Example::

        samples = LogSamples(lambda module: module(noise).tanh(), value_range=(-1, 1))
        Trainer(logger=logger, callbacks=[samples]).fit(model, train)
    """

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._step = logged_step(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any
    ) -> None:
        if self._schedule.is_due_after_steps(self._step + 1) and not is_accumulating(trainer):
            self._log(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_due = self._schedule.is_due_after_epochs(trainer.current_epoch + 1)
        if is_due and self._step >= 0 and not self._schedule.is_due_after_steps(self._step + 1):
            self._log(trainer, pl_module)

    def _log(self, trainer: Trainer, module: LightningModule) -> None:
        call = functools.partial(_call_inside, trainer.strategy.model)
        self._sampler.log(self._runs, module, self._step, self._ranks, call)


def _call_inside(wrapper: Any, draw: Callable[[Any], Any], module: Any) -> Any:
    """The outermost weights are gathered only for a `forward`, so `draw` stands in for one."""
    patches, drawn = Patches("runcast"), []

    def forward(_: None) -> None:
        patches.undo()
        drawn.append(draw(module))

    patches.replace(module, "forward", forward)
    try:
        wrapper(None) if wrapper is not module or hasattr(module, "reshard") else forward(None)
    finally:
        patches.undo()
        # FSDP2 would keep them gathered until a backward pass, and other callbacks would see that.
        for layer in (layer for layer in module.modules() if hasattr(layer, "reshard")):
            if not drawn:  # It has stopped inside a pass. Newer releases can reset the outermost.
                with contextlib.suppress(AttributeError, RuntimeError):
                    layer.reset_iter_state()
            layer.reshard()
    return drawn[0]


class LogHistograms(Histograms, _Watcher):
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
