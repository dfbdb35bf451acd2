"""Gives a `Model.fit` or `evaluate` a `RunCallback`, unless one of its own reports it already."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from runcast._autolog.capture import Capture, outlets
from runcast._autolog.keys import Writer
from runcast._autolog.writers import writer_at
from runcast._hooks.patches import Call
from runcast._values.scalars import to_scalars
from runcast.callbacks._helpers import warn
from runcast.callbacks.paddle._fit.callback import RunCallback

_FIT = Writer("fit", "")
_WRITER_CLASSES = (("visualdl", "LogWriter"), ("tensorboardX", "SummaryWriter"))


@contextlib.contextmanager
def fitting(capture: Capture, call: Call) -> Iterator[None]:
    given = call.named()["callbacks"] or []
    callbacks = list(given) if isinstance(given, (list, tuple)) else [given]
    wanted = outlets(capture.run)
    capture.has_validated |= (
        call.function.__name__ == "fit" and call.named()["eval_data"] is not None
    )
    if ours := sharing_a_tracker(capture, (c for c in callbacks if isinstance(c, RunCallback))):
        logs = {writer_at("visualdl", c.log_dir) for c in callbacks if _is_a(c, "VisualDL")}
        with giving_way(capture, ours, logs):
            yield
    elif any(_logs(callback, wanted) for callback in callbacks):
        yield
    else:
        # One for all fits, so that steps and epochs go on as they do with the user's own.
        callback = capture.fit_callback = capture.fit_callback or _AutoCallback(capture)
        callback._has_validated |= capture.has_validated and call.function.__name__ != "fit"
        call.replace("callbacks", [*callbacks, callback])
        with callback:
            yield


def sharing_a_tracker(capture: Capture, loggers: Iterable[Any]) -> list[Any]:
    return [logger for logger in loggers if outlets(logger.run) & outlets(capture.run)]


@contextlib.contextmanager
def giving_way(capture: Capture, ours: list[Any], muted: Iterable[Writer] = ()) -> Iterator[None]:
    """Leave a training to runcast's callbacks that the user has given it."""
    if left_out := outlets(capture.run).difference(*(outlets(c.run) for c in ours)):
        warn(
            f"{', '.join(sorted(left_out))} gets nothing of this fit, since autolog leaves it "
            f"to your {type(ours[0]).__name__}. Add the tracker to that callback."
        )
    capture.join(ours[0].run)
    before, capture.muted = capture.muted, {*capture.muted, *muted}
    capture.ignores_saves = any(callback._adapter.checkpoints.is_on for callback in ours)
    try:
        yield
    finally:
        capture.muted, capture.ignores_saves = before, False
        if capture.run is ours[0].run:
            capture.begin()  # Not before: a resume may change the run's id as the fit begins.


def _logs(callback: object, wanted: set[str]) -> bool:
    """Whether what a callback logs reaches the run's trackers: through the mirror, or by itself."""
    if _is_a(callback, "VisualDL") or (_is_a(callback, "WandbCallback") and wanted == {"wandb"}):
        return True
    writers = tuple(getattr(sys.modules.get(module), name, ()) for module, name in _WRITER_CLASSES)
    return any(isinstance(value, writers) for value in getattr(callback, "__dict__", {}).values())


def _is_a(callback: object, stock_name: str) -> bool:
    return isinstance(callback, getattr(sys.modules["paddle"].callbacks, stock_name))


class _AutoCallback(RunCallback):
    """The user did not ask for this one, so none of its hooks may raise."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(run=capture.run)
        self._capture = capture
        for name in dir(RunCallback):
            if name.startswith("on_"):
                setattr(self, name, functools.partial(self._guarded, getattr(self, name)))

    def _guarded(self, hook: Callable[..., None], *args: Any) -> None:
        if self._capture.patches.is_on:
            with self._capture.patches.guarding("Model.fit"):
                hook(*args)

    def _on_save(self, model: Any, prefix: str) -> None:
        self._guarded(super()._on_save, model, prefix)

    def _log(self, metrics: Mapping[str, Any], samples: int) -> None:
        values, rejected = to_scalars(metrics)
        self._capture.begin()
        super()._log({self._capture.keys.of(_FIT, key): v for key, v in values.items()}, samples)
        for key, error in rejected.items():
            self._adapter.report(f"Cannot log {key!r}: {error}.", error)
