"""What `LogSamples` and `LogHistograms` do, in either framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from runcast import Run
from runcast.adapter import Adapter
from runcast.callbacks._helpers import (
    DEFAULT_BINS,
    Network,
    ValueRange,
    bin_parameters,
    check_count,
    check_range,
    is_annotated,
    is_data_frame,
    is_figure,
    is_gallery,
)


class Schedule:
    """When a callback is due. It never changes."""

    def __init__(self, every_n_epochs: int | None, every_n_steps: int | None) -> None:
        """With neither, it is due after each epoch."""
        check_count("every_n_epochs", every_n_epochs, "epochs")
        check_count("every_n_steps", every_n_steps, "steps")
        self._epochs = every_n_epochs or (None if every_n_steps else 1)
        self._steps = every_n_steps

    def is_due_after_steps(self, count: int) -> bool:
        return self._steps is not None and count % self._steps == 0

    def is_due_after_epochs(self, count: int) -> bool:
        return self._epochs is not None and count % self._epochs == 0


class Sampler:
    """Draws from a model and logs the result, on the thread that trains."""

    def __init__(self, draw: Callable[[Any], Any], key: str, value_range: ValueRange) -> None:
        check_range(value_range)
        self._draw, self._key, self._value_range = draw, key, value_range

    def log(self, runs: list[Run], model: Any, step: int) -> None:
        if not (runs := [run for run in runs if run.is_primary]):
            return
        with Adapter(run=runs[0]).guarding(f"the samples {self._key!r}"):
            with Network(model).evaluating(gradients=False):
                drawn = self._draw(model)
            has_keys = isinstance(drawn, Mapping) and not is_annotated(drawn)
            for key, value in drawn.items() if has_keys else [(self._key, drawn)]:
                for run in runs if value is not None else ():
                    self._log_one(run, key, value, step)

    def _log_one(self, run: Run, key: str, value: Any, step: int) -> None:
        first = value[0] if is_gallery(value) and value else value
        if is_annotated(value):
            options = {"value_range": self._value_range, **value}
            run.log_image(key, options.pop("image"), step, **options)
        elif is_data_frame(value):
            run.log_table(key, value, step)
        elif isinstance(first, str):
            run.log_text(key, value if value is first else "\n\n".join(value), step)
        elif is_figure(first):
            run.log_figure(key, value, step)
        elif isinstance(value, (int, float)) or getattr(value, "ndim", None) == 0:
            run.log_metrics({key: value}, step)
        else:
            run.log_image(key, value, step, value_range=self._value_range)


class SampleSettings:
    """The constructor of each framework's `LogSamples`. It goes first among the bases."""

    def __init__(
        self,
        fn: Callable[[Any], Any],
        every_n_epochs: int | None = None,
        every_n_steps: int | None = None,
        *,
        key: str = "samples",
        value_range: ValueRange = None,
        run: Run | None = None,
    ) -> None:
        super().__init__()
        self._run = run
        self._sampler = Sampler(fn, key, value_range)
        self._schedule = Schedule(every_n_epochs, every_n_steps)


class HistogramSettings:
    """The constructor of each framework's `LogHistograms`. It goes first among the bases."""

    def __init__(
        self,
        every_n_steps: int = 100,
        *,
        weights: bool = True,
        gradients: bool = True,
        bins: int = DEFAULT_BINS,
        run: Run | None = None,
    ) -> None:
        super().__init__()
        self._run = run
        self._schedule = Schedule(None, every_n_steps)
        self._options: dict[str, Any] = {"weights": weights, "gradients": gradients, "bins": bins}


def log_histograms(
    runs: list[Run], parameters: Iterable[Any], step: int, total: str = "", **options: Any
) -> None:
    """`total` goes after the keys of the norms over all `parameters`, which come with names."""
    if not (runs := [run for run in runs if run.is_primary]):
        return
    norms: dict[str, float] = {}
    with Adapter(run=runs[0]).guarding("the histograms"):
        for key, values, norm in bin_parameters(parameters, **options):
            norms[key.replace("/", "_norm/", 1)] = norm
            for run in runs:
                run.log_histogram(key, values, step, bins=options["bins"])
    for group in ("weights_norm", "gradients_norm"):
        if parts := [norm for key, norm in norms.items() if key.startswith(group)]:
            norms[group + total] = float(np.linalg.norm(parts))
    for run in runs:
        run.log_metrics(norms, step)
