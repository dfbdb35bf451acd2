"""Finding the run that a checkpoint belongs to, and the place in it to go on from."""

from __future__ import annotations

import os
import time

from runcast._run.run import Run
from runcast.events import Bookmark, Status


def project_of(run: Run) -> str:
    return run._recorder.settings.project


def may_continue(run: Run, project: str | None) -> bool:
    """Whether a checkpoint of `project` decides the run's id. The user's own choices come first."""
    return run._recorder.settings.id is None and project == project_of(run)


def has_begun(run: Run) -> bool:
    return run._recorder.folder.exists()


def switch_to(run: Run, id: str) -> None:
    run._recorder.switch(id)


def set_bookmark(run: Run, fingerprint: str, step: int) -> None:
    run._recorder.record(Bookmark(time.time(), fingerprint, step))


def bookmarks(run: Run) -> dict[str, int]:
    return {name: mark.step for name, mark in run._recorder.overview().bookmarks.items()}


def last_point(run: Run, key: str) -> tuple[int, float] | None:
    return run._recorder.overview().last_point(run._recorder.folder.journal, key)


def last_ending(run: Run) -> Status | None:
    return run._recorder.overview().last_ending


def has_checkpoint(run: Run, location: str) -> bool:
    path = os.path.abspath(location)
    return any(c.location in (location, path) for c in run._recorder.overview().checkpoints)


def journal_position(run: Run) -> int:
    return run._recorder.folder.journal_size()


def rewind_after(run: Run, step: int, position: int) -> None:
    """Drop what lies beyond `step` and was logged after `position`."""
    if run.is_primary:
        run._recorder.rewind(step, position)
