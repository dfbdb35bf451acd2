"""What loggers and callbacks need of a `Run` beyond its public face, and the rules they share."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from runcast._delivery.registry import Backends
from runcast._problems import Problems
from runcast._process.imports import import_safely
from runcast._run import lifetime
from runcast._run.recorder import given_time
from runcast._run.run import Run
from runcast._run.uploads import outlets_of
from runcast._values.hparams import to_hparams
from runcast.events import Bookmark, Hparams, Scalars, Status


def run_for(backends: Backends, run: Run | None, **options: Any) -> Run:
    """The run that a front was given, or a new one from its other arguments."""
    if run is None:
        return Run(backends, **options)
    if given := [name for name, value in {"backends": backends, **options}.items() if value]:
        raise ValueError(f"Give {', '.join(given)} to the Run, since run= is used as it is.")
    return run


def project_of(run: Run) -> str:
    return run._recorder.settings.project


def may_continue(run: Run, project: str | None) -> bool:
    """Whether a checkpoint of `project` decides the run's id. The user's own choices come first."""
    return run._recorder.settings.id is None and project == project_of(run)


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


def warn(message: str) -> None:
    Problems().notice(message)


def has_backend(run: Run, name: str) -> bool:
    return any(spec.name == name for spec in run._recorder.settings.backends)


def outlets(run: Run) -> set[str]:
    return outlets_of(run._recorder)


def would_adopt(run: Run, name: str) -> bool:
    """Whether the run, opened now, would report into a run of this tracker that the user opened."""
    specs = run._recorder.settings.backends
    return any(
        spec.name == name and not spec.given and spec.build().attach(lambda: None) for spec in specs
    )


def begin(run: Run) -> None:
    if run.is_primary:
        run._recorder.open()


def loaded(sdk: str) -> Any:
    """An SDK, for the fronts that stand in for its own logger and take its objects."""
    import_safely(sdk)
    return sys.modules[sdk]


@contextlib.contextmanager
def at_time(seconds: float | None) -> Iterator[None]:
    """What is logged inside has this time, if one is given."""
    token = given_time.set(float(seconds) if seconds else given_time.get())
    try:
        yield
    finally:
        given_time.reset(token)


def hold_hparams(run: Run, params: object) -> None:
    """Log hyperparameters without opening the run, whose id may yet change."""
    if run.is_primary:
        values = to_hparams(params, run._recorder.problems.notice)
        run._recorder.record(Hparams(time.time(), values), may_open=False)


def set_bookmark(run: Run, fingerprint: str, step: int) -> None:
    run._recorder.record(Bookmark(time.time(), fingerprint, step))


def bookmarks(run: Run) -> dict[str, int]:
    return {name: mark.step for name, mark in run._recorder.overview().bookmarks.items()}


def scalars_of(run: Run) -> Iterator[Scalars]:
    """Those that no rewind has superseded."""
    overview = run._recorder.overview()
    history = overview.surviving(run._recorder.folder.journal, overview.position)
    return (event for event in history if isinstance(event, Scalars))


def last_point(run: Run, key: str) -> tuple[int, float] | None:
    points = ((event.step, event.values[key]) for event in scalars_of(run) if key in event.values)
    return next(iter(deque(points, maxlen=1)), None)


def last_ending(run: Run) -> Status | None:
    return run._recorder.overview().last_ending


def journal_position(run: Run) -> int:
    return run._recorder.folder.journal_size()


def rewind_after(run: Run, step: int, position: int) -> None:
    """Drop what lies beyond `step` and was logged after `position`."""
    if run.is_primary:
        run._recorder.rewind(step, position)


def has_checkpoint(run: Run, location: str) -> bool:
    path = os.path.abspath(location)
    return any(c.location in (location, path) for c in run._recorder.overview().checkpoints)


def release_held(run: Run) -> None:
    """Open the run if hyperparameters wait for that. It costs nothing once it is open."""
    if run._recorder.recording is None:
        run._recorder.save()


def watch_for_the_end() -> None:
    """Do now what opening a run would, before a framework puts its own SIGTERM handler in."""
    lifetime.shutdown.watch()


def report(run: Run, message: str) -> None:
    run._recorder.problems.report(message)
