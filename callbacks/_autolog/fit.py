"""Gives a `Model.fit` a `RunCallback`, unless one of its own callbacks reports it already."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from runcast._fronts import journaling, trackers
from runcast._problems import warn
from runcast._values.scalars import to_scalars
from runcast.callbacks._autolog.keys import Writer
from runcast.callbacks._autolog.patches import Call
from runcast.callbacks._autolog.session import Session
from runcast.callbacks._autolog.writers import writer_at
from runcast.callbacks.paddle import RunCallback

_FIT = Writer("fit", "")
_WRITER_CLASSES = (("visualdl", "LogWriter"), ("tensorboardX", "SummaryWriter"))


@contextlib.contextmanager
def fitting(session: Session, call: Call) -> Iterator[None]:
    given = call.named()["callbacks"] or []
    callbacks = list(given) if isinstance(given, (list, tuple)) else [given]
    outlets = trackers.outlets(session.run)
    runcasts = (callback for callback in callbacks if isinstance(callback, RunCallback))
    ours = [callback for callback in runcasts if trackers.outlets(callback.run) & outlets]
    if ours:
        if left_out := outlets.difference(*(trackers.outlets(c.run) for c in ours)):
            warn(
                f"{', '.join(sorted(left_out))} gets nothing of this fit, since autolog leaves it "
                "to your RunCallback. Add the tracker to that callback."
            )
        with _giving_way(session, ours, callbacks):
            yield
    elif any(_logs(callback, outlets) for callback in callbacks):
        yield
    else:
        # One for all fits, so that steps and epochs go on as they do with the user's own.
        callback = session.fit_callback = session.fit_callback or _AutoCallback(session)
        call.replace("callbacks", [*callbacks, callback])
        with callback:
            yield


@contextlib.contextmanager
def _giving_way(session: Session, ours: list[RunCallback], callbacks: list[Any]) -> Iterator[None]:
    session.join(ours[0].run)
    session.muted = {writer_at("visualdl", c.log_dir) for c in callbacks if _is_a(c, "VisualDL")}
    session.ignores_saves = any(callback._model_log.is_on for callback in ours)
    try:
        yield
    finally:
        session.muted, session.ignores_saves = set(), False
        if session.run is ours[0].run:
            session.begin()  # Not before: a resume may change the run's id as the fit begins.


def _logs(callback: object, outlets: set[str]) -> bool:
    """Whether what a callback logs reaches the run's trackers: through the mirror, or by itself."""
    if _is_a(callback, "VisualDL") or (_is_a(callback, "WandbCallback") and outlets == {"wandb"}):
        return True
    writers = tuple(getattr(sys.modules.get(module), name, ()) for module, name in _WRITER_CLASSES)
    return any(isinstance(value, writers) for value in getattr(callback, "__dict__", {}).values())


def _is_a(callback: object, stock_name: str) -> bool:
    return isinstance(callback, getattr(sys.modules["paddle"].callbacks, stock_name))


class _AutoCallback(RunCallback):
    """The user did not ask for this one, so none of its hooks may raise."""

    def __init__(self, session: Session) -> None:
        super().__init__(run=session.run)
        self._session = session
        for name in dir(RunCallback):
            if name.startswith("on_"):
                setattr(self, name, functools.partial(self._guarded, getattr(self, name)))

    def _guarded(self, hook: Callable[..., None], *args: Any) -> None:
        if self._session.patches.is_on:
            with self._session.patches.guarding("Model.fit"):
                hook(*args)

    def _on_save(self, model: Any, prefix: str) -> None:
        self._guarded(super()._on_save, model, prefix)

    def _log(self, metrics: Mapping[str, Any], samples: int) -> None:
        values, rejected = to_scalars(metrics)
        self._session.begin()
        super()._log({self._session.keys.of(_FIT, key): v for key, v in values.items()}, samples)
        for key, reason in rejected.items():
            journaling.report(self.run, f"Cannot log {key!r}: {reason}.")
