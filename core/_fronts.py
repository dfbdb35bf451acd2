"""What loggers and callbacks need of a `Run` beyond its public face, and the rules they share."""

from __future__ import annotations

import time
from collections import deque
from typing import Any, Literal

from runcast._delivery.registry import Backends
from runcast._run import Run
from runcast._settings import check_choice
from runcast._values.hparams import to_hparams
from runcast.events import Bookmark, Hparams, Scalars, Status

LogModel = bool | Literal["all", "reference"]


def run_for(backends: Backends, run: Run | None, **options: Any) -> Run:
    """The run that a front was given, or a new one from its other arguments."""
    if run is None:
        return Run(backends, **options)
    if given := [name for name, value in {"backends": backends, **options}.items() if value]:
        raise ValueError(f"Give {', '.join(given)} to the Run, since run= is used as it is.")
    return run


def check_log_model(log_model: LogModel) -> LogModel:
    check_choice("log_model", log_model, (False, True, "all", "reference"))
    return log_model


def project_of(run: Run) -> str:
    return run._recorder.settings.project


def has_explicit_id(run: Run) -> bool:
    return run._recorder.settings.id is not None


def has_begun(run: Run) -> bool:
    return run._recorder.folder.exists()


def switch_to(run: Run, id: str) -> None:
    run._recorder.switch(id)


def expect_outcome(run: Run, status: Status) -> None:
    """Set the status that the run ends with if nobody gives one."""
    run._recorder.outcome = status


def end_behind(run: Run) -> None:
    """End the run with its expected outcome. Delivery goes on, and exit waits for it."""
    if run._original is None:
        run._recorder.end()


def save(run: Run) -> None:
    """Get all that was logged onto the disk, without waiting for any tracker."""
    run._recorder.save()


def notice(run: Run, message: str) -> None:
    run._recorder.problems.notice(message)


def hold_hparams(run: Run, params: object) -> None:
    """Log hyperparameters without opening the run, whose id may yet change."""
    if run.is_primary:
        values = to_hparams(params, run._recorder.problems.notice)
        run._recorder.record(Hparams(time.time(), values), may_open=False)


def set_bookmark(run: Run, fingerprint: str, step: int) -> None:
    run._recorder.record(Bookmark(time.time(), fingerprint, step))


def bookmarks(run: Run) -> dict[str, int]:
    return {name: mark.step for name, mark in run._recorder.overview().bookmarks.items()}


def last_value(run: Run, key: str) -> float | None:
    """The value last logged under a key, of those that no rewind has superseded."""
    overview = run._recorder.overview()
    history = overview.surviving(run._recorder.folder.journal, overview.position)
    values = (e.values[key] for e in history if isinstance(e, Scalars) and key in e.values)
    return next(iter(deque(values, maxlen=1)), None)
