"""Callbacks that look at the model while it trains."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import paddle

from runcast.callbacks._helpers import Patches, warn
from runcast.callbacks._watching import HistogramSettings, SampleSettings, Schedule, log_histograms
from runcast.callbacks.paddle._fit.callback import Companion
from runcast.callbacks.paddle._fit.meters import Logs
from runcast.callbacks.paddle._fit.model import optimizer_of, scales_loss, static_weights

# Batch normalisation keeps these among the parameters.
_STATISTICS = ("._mean", "._variance")


class _Watcher(Companion):
    """A companion that cannot work without a run."""

    _schedule: Schedule

    @property
    def _network(self) -> Any:
        return self.model.network  # type: ignore[union-attr]

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        self._ranks = self._schedule.attend(self)
        if not self._runs():
            raise ValueError(
                f"{type(self).__name__} needs a run. Give it run=, or give the fit a RunCallback."
            )


class LogSamples(SampleSettings, _Watcher):
    """Logs what `fn(network)` returns, such as generated images, at regular intervals.

    `fn` runs in evaluation mode and without gradients. The network's mode and Paddle's random
    state are restored afterwards. It runs on rank zero only, unless the network is sharded.

    Args:
        fn: Takes the network. It returns images, figures, text, a number or a DataFrame, or a
            mapping from keys to those. Images have the shapes that `Run.log_image` takes. One with
            boxes or masks is, under its key, a dict of "image" and that method's options.
        every_n_epochs: The epochs between calls. By default 1, unless `every_n_steps` is given.
        every_n_steps: The training batches between calls.
        key: The key to log under, if the result is not a mapping.
        value_range: The values that mean black and white. By default 0 and 1 for floats.
        run: By default the run of each `RunCallback` of the fit.

    Example::

        samples = LogSamples(lambda network: network(noise).tanh(), value_range=(-1, 1))
        model.fit(train, callbacks=[callback, samples])
    """

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self._schedule.is_due_after_steps(self._step):
            self._sampler.log(self._runs(), self._network, self._step, self._ranks)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        is_due = self._schedule.is_due_after_epochs(self._epoch + 1)
        if is_due and not self._schedule.is_due_after_steps(self._step):
            self._sampler.log(self._runs(), self._network, self._step, self._ranks)


class LogHistograms(HistogramSettings, _Watcher):
    """Logs histograms and L2 norms of the gradients before a step, and of the weights after it.

    The keys are `weights/<name>`, `weights_norm/<name>` and `weights_norm`, and likewise for
    `gradients`.

    Args:
        every_n_steps: The training batches between logs.
        weights: Whether to log the weights.
        gradients: Whether to log the gradients. Static graph mode has none to log.
        bins: The number of equal-width bins, up to 512.
        run: By default the run of each `RunCallback` of the fit.

    Example::

        model.fit(train, callbacks=[callback, LogHistograms(every_n_steps=500)])
    """

    _is_due = False

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        super().on_train_batch_begin(step, logs)
        # While gradients accumulate, it stays due until the batch that applies them.
        self._is_due = self._is_due or self._schedule.is_due_after_steps(self._step)
        if self._is_due and paddle.in_dynamic_mode():
            self._wrap(self._network, optimizer_of(self.model))

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._unwrap()
        if self._is_due and not paddle.in_dynamic_mode():
            if self._options["gradients"]:
                self._options["gradients"] = False
                warn(
                    "LogHistograms logs no gradients in static mode, where Paddle does not keep "
                    "them. Give it gradients=False, or train in dynamic mode."
                )
            self._log(static_weights(self._network), self._options)

    def _wrap(self, network: Any, optimizer: Any) -> None:
        """No hook sees the gradients. The step may clip them in place, and then clears them."""
        self._unwrap()
        self._patches = patches = Patches("runcast")
        minimize, clear, left = optimizer.minimize, network.clear_gradients, dict(self._options)

        def log_and_minimize(*args: Any, **kwargs: Any) -> Any:
            self._log(network.named_parameters(), {**left, "weights": False})
            left["gradients"] = False
            return minimize(*args, **kwargs)

        def log_and_clear(*args: Any, **kwargs: Any) -> None:
            self._log(network.named_parameters(), left)
            clear(*args, **kwargs)

        patches.replace(optimizer, "minimize", log_and_minimize)
        patches.replace(network, "clear_gradients", log_and_clear)

    def _unwrap(self) -> None:
        if patches := vars(self).pop("_patches", None):
            patches.undo()

    def _log(self, parameters: Iterable[tuple[str, Any]], options: dict[str, Any]) -> None:
        self._is_due = False
        named = (p for p in parameters if not p[0].endswith(_STATISTICS))
        scale = 1 if scales_loss(self.model) else None  # The scaler has divided them in place.
        log_histograms(self._runs(), named, self._step, scale=scale, **options)
