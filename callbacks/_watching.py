"""What `LogSamples` and `LogHistograms` do, in either framework."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from runcast import Run
from runcast.adapter import Adapter
from runcast.callbacks._helpers import (
    Network,
    ValueRange,
    bin_all,
    check_count,
    check_range,
    is_array,
    is_count_of_bins,
    is_data_frame,
    is_figure,
    is_gallery,
    is_shard,
    say_once,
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
            with Network.of(model).evaluating(gradients=False):
                drawn = self._draw(model)
            for key, value in drawn.items() if isinstance(drawn, Mapping) else [(self._key, drawn)]:
                for run in runs if value is not None else ():
                    self._log_one(run, key, value, step)

    def _log_one(self, run: Run, key: str, value: Any, step: int) -> None:
        first = value[0] if is_gallery(value) and value else value
        if is_data_frame(value):
            run.log_table(key, value, step)
        elif isinstance(first, str):
            run.log_text(key, value if value is first else "\n\n".join(value), step)
        elif is_figure(first):
            run.log_figure(key, value, step)
        elif isinstance(value, (int, float)) or getattr(value, "ndim", None) == 0:
            run.log_metrics({key: value}, step)
        else:
            run.log_image(key, value, step, value_range=self._value_range)


def log_histograms(
    runs: list[Run],
    parameters: Iterable[tuple[str, Any]],
    step: int,
    *,
    weights: bool,
    gradients: bool,
    bins: int,
    total: str = "",
) -> None:
    """`total` goes after the keys of the norms over all `parameters`."""
    if not (runs := [run for run in runs if run.is_primary]):
        return
    norms: dict[str, float] = {}
    with Adapter(run=runs[0]).guarding("the histograms"):
        tensors = {}
        for name, parameter in parameters:
            wanted = {"weights": weights and parameter, "gradients": gradients and parameter.grad}
            tensors.update({f"{group}/{name}": t for group, t in wanted.items() if is_array(t)})
            if is_shard(parameter):
                say_once(
                    "LogHistograms sees only rank zero's shard of a sharded parameter, so the "
                    "histograms and the norms, also the total ones, are not the whole model's."
                )
        # `log_histogram` itself applies edges, or says what is wrong with them.
        is_binned = is_count_of_bins(bins)
        for key, binned in bin_all(tensors, bins if is_binned else 1).items():
            norms[key.replace("/", "_norm/", 1)] = binned.norm
            for run in runs:
                run.log_histogram(key, binned if is_binned else tensors[key], step, bins=bins)
    for group in ("weights_norm", "gradients_norm"):
        if parts := [norm for key, norm in norms.items() if key.startswith(group)]:
            norms[group + total] = float(np.linalg.norm(parts))
    for run in runs:
        run.log_metrics(norms, step)
