"""The few lines with which a run ends."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from runcast._config.environment import default_dir
from runcast._delivery.cursor import urls_of
from runcast._delivery.manager import command_line
from runcast._store.curves import CurveIndex
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.outcome import best_checkpoint, main_result
from runcast._threads import deadline_in
from runcast.events import Status

_READING_SECONDS = 1.0


def closing_lines(folder: RunFolder, info: RunInfo, status: Status) -> Iterator[str]:
    """None for a run that has no step. It never gives the best of only a part of the journal."""
    curves = CurveIndex(folder.journal, deadline=deadline_in(_READING_SECONDS))
    if curves.index.steps.last is None:
        return
    is_whole = curves.index.status is not None
    result = main_result(curves) if is_whole else None
    yield f"{info.name or info.id} {status}{f', {result}' if result else ''}."
    if is_whole and (best := best_checkpoint(curves.index)):
        yield f"  checkpoint  {best.location}"
    for name, url in urls_of(folder).items():
        yield f"  {name:<11} {url}"
    is_unique = list(Path(os.path.abspath(default_dir())).glob(f"*/{folder.id}")) == [folder.path]
    yield f"  details     {command_line('show', folder.id if is_unique else str(folder.path))}"
