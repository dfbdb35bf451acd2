"""What `LogSamples` and `LogHistograms` do, in either framework."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from runcast import Run
from runcast.adapter import Adapter
from runcast.callbacks._helpers import (
    DEFAULT_BINS,
    SHARD,
    Attendance,
    Network,
    ValueRange,
    bin_tensors,
    can_gather,
    check_count,
    check_range,
    is_annotated,
    is_array,
    is_data_frame,
    is_figure,
    is_gallery,
    is_shard,
    is_sharded,
    local,
    whole,
)


class Schedule:
    """When a callback is due. It never changes."""

    def __init__(self, every_n_epochs: int | None, every_n_steps: int | None) -> None:
        """With neither, it is due after each epoch."""
        check_count("every_n_epochs", every_n_epochs, "epochs")
        check_count("every_n_steps", every_n_steps, "steps")
        self._epochs = every_n_epochs or (None if every_n_steps else 1)
        self._steps = every_n_steps

    def attend(self, callback: object) -> Attendance:
        """Call it as a fit is set up."""
        return Attendance(f"{type(callback).__name__}/{self._epochs}/{self._steps}")

    def is_due_after_steps(self, count: int) -> bool:
        return self._steps is not None and count % self._steps == 0

    def is_due_after_epochs(self, count: int) -> bool:
        return self._epochs is not None and count % self._epochs == 0


class Sampler:
    """Draws from a model and logs the result, on the thread that trains."""

    def __init__(self, draw: Callable[[Any], Any], key: str, value_range: ValueRange) -> None:
        check_range(value_range)
        self._draw, self._key, self._value_range = draw, key, value_range

    def log(
        self, runs: list[Run], model: Any, step: int, ranks: Attendance, call: Any = None
    ) -> None:
        """`call(draw, model)` is for a sharded model that works only inside its wrapper."""
        runs, is_collective = [run for run in runs if run.is_primary], is_sharded(model)
        if not (runs or is_collective):
            return
        with _guarding(runs, f"the samples {self._key!r}"):
            if is_collective and not ranks.is_full():
                raise RuntimeError("the model is sharded, so every rank needs this LogSamples")
            with Network(model).evaluating(gradients=False):
                drawn = call(self._draw, model) if is_collective and call else self._draw(model)
            has_keys = isinstance(drawn, Mapping)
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
    runs: list[Run],
    parameters: Iterable[tuple[str, Any]],
    step: int,
    total: str = "",
    *,
    bins: int,
    weights: bool,
    gradients: bool,
    gathers: bool = False,
    scale: float | None = None,
) -> None:
    """Log histograms and norms.

    Args:
        total: Goes after the keys of the norms over all `parameters`.
        gathers: Whether every rank makes this call, so that shards can be put together.
        scale: Under loss scaling, what the gradients have yet to be divided by.
    """
    runs = [run for run in runs if run.is_primary]
    groups = ["weights"] * weights + ["gradients"] * gradients
    tensors, binned = _tensors(parameters, groups, gathers, scale or 1), []
    with _guarding(runs, "the histograms"):
        try:
            binned = bin_tensors(tensors, bins) if runs else []
        finally:
            collections.deque(tensors if gathers else (), 0)  # The others wait for this rank.
    for group in groups:
        own = [entry for entry in binned if entry[0].startswith(group)]
        norms = {key.replace("/", "_norm/", 1): norm for key, _, norm in own}
        norm = float(np.linalg.norm(list(norms.values())))
        # After an overflow the scaler skips the step, and its gradients mean nothing.
        if not own or (scale and group == "gradients" and not math.isfinite(norm)):
            continue
        label = f"/{SHARD}" if any(key.endswith(f"/{SHARD}") for key in norms) else ""
        for run in runs:
            for key, values, _ in own:
                run.log_histogram(key, values, step, bins=bins)
            run.log_metrics({**norms, f"{group}_norm{total}{label}": norm}, step)


def _tensors(
    parameters: Iterable[tuple[str, Any]], groups: list[str], gathers: bool, scale: float
) -> Iterator[tuple[str, Any]]:
    """One at a time, since each may be a copy."""
    for name, parameter in parameters:
        is_part = is_shard(parameter) and not (gathers and can_gather(parameter))
        for group in groups:
            is_gradient = group == "gradients"
            tensor = (whole if gathers else local)(parameter, gradient=is_gradient)
            if is_array(tensor):
                if is_gradient and scale != 1:  # Half precision would lose the small ones.
                    tensor = (tensor.float() if tensor.element_size() < 4 else tensor) / scale
                yield f"{group}/{name}" + f"/{SHARD}" * is_part, tensor


def _guarding(runs: list[Run], what: str) -> contextlib.AbstractContextManager[None]:
    """Rank zero speaks for all."""
    return Adapter(run=runs[0]).guarding(what) if runs else contextlib.suppress(Exception)
