"""What a front may ask of a run's journal, beyond the public methods."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from runcast._run.recorder import given_time
from runcast._run.run import Run
from runcast._values.hparams import to_hparams
from runcast.events import Hparams, Scalars


def begin(run: Run) -> None:
    if run.is_primary:
        run._recorder.open()


def save(run: Run) -> None:
    """Get all that was logged onto the disk, without waiting for any tracker."""
    run._recorder.save()


def hold_hparams(run: Run, params: object) -> None:
    """Log hyperparameters without opening the run, whose id may yet change."""
    if run.is_primary:
        values = to_hparams(params, run._recorder.problems.notice)
        run._recorder.record(Hparams(time.time(), values), may_open=False)


def release_held(run: Run) -> None:
    """Open the run if hyperparameters wait for that. It costs nothing once it is open."""
    if run._recorder.recording is None:
        run._recorder.save()


@contextlib.contextmanager
def at_time(seconds: float | None) -> Iterator[None]:
    """What is logged inside has this time, if one is given."""
    token = given_time.set(float(seconds) if seconds else given_time.get())
    try:
        yield
    finally:
        given_time.reset(token)


def report(run: Run, message: str) -> None:
    """Say that something could not be logged, as the run's `on_error` wants it said."""
    run._recorder.problems.report(message)


def scalars_of(run: Run) -> Iterator[Scalars]:
    """Those that no rewind has superseded."""
    overview = run._recorder.overview()
    history = overview.surviving(run._recorder.folder.journal, overview.position)
    return (event for event in history if isinstance(event, Scalars))
