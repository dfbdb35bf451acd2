"""Callbacks that look at the model while it trains."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import paddle

from runcast.callbacks._helpers import warn
from runcast.callbacks._watching import HistogramSettings, SampleSettings, log_histograms
from runcast.callbacks.paddle._fit.callback import Companion
from runcast.callbacks.paddle._fit.meters import Logs
from runcast.callbacks.paddle._fit.model import static_weights

# Batch normalisation keeps these among the parameters.
_STATISTICS = ("._mean", "._variance")


class _Watcher(Companion):
    """A companion that cannot work without a run."""

    @property
    def _network(self) -> Any:
        return self.model.network  # type: ignore[union-attr]

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        if not self._runs():
            raise ValueError(
                f"{type(self).__name__} needs a run. Give it run=, or give the fit a RunCallback."
            )


class LogSamples(SampleSettings, _Watcher):
    """Logs what `fn(network)` returns, such as generated images, at regular intervals.

    `fn` runs on rank zero, in evaluation mode and without gradients. The network's mode and
    Paddle's random state are restored afterwards.

    Args:
        fn: Takes the network. It returns images, figures, text, a number or a DataFrame, or a
            mapping from keys to those. Images have the shapes that `Run.log_image` takes.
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
            self._sampler.log(self._runs(), self._network, self._step)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        is_due = self._schedule.is_due_after_epochs(self._epoch + 1)
        if is_due and not self._schedule.is_due_after_steps(self._step):
            self._sampler.log(self._runs(), self._network, self._step)


class LogHistograms(HistogramSettings, _Watcher):
    """Logs histograms and L2 norms of the weights and gradients, just after the optimizer's step.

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
    _wrapped: Any = None

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        super().on_train_batch_begin(step, logs)
        # While gradients accumulate, it stays due until the batch that applies them.
        self._is_due = self._is_due or self._schedule.is_due_after_steps(self._step)
        if self._is_due and paddle.in_dynamic_mode():
            self._wrap_clearing(self._network)

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._unwrap()
        if self._is_due and not paddle.in_dynamic_mode():
            if self._options["gradients"]:
                self._options["gradients"] = False
                warn(
                    "LogHistograms logs no gradients in static mode, where Paddle does not keep "
                    "them. Give it gradients=False, or train in dynamic mode."
                )
            self._log(static_weights(self._network))

    def _wrap_clearing(self, network: Any) -> None:
        """The gradients are gone before any hook, so look just before they are cleared."""
        self._unwrap()
        clear = network.clear_gradients

        def log_and_clear(*args: Any, **kwargs: Any) -> None:
            self._log(network.named_parameters())
            clear(*args, **kwargs)

        vars(network)["clear_gradients"], self._wrapped = log_and_clear, network

    def _unwrap(self) -> None:
        if self._wrapped is not None:
            vars(self._wrapped).pop("clear_gradients", None)

    def _log(self, parameters: Iterable[tuple[str, Any]]) -> None:
        self._is_due = False
        named = (p for p in parameters if not p[0].endswith(_STATISTICS))
        log_histograms(self._runs(), named, self._step, **self._options)
