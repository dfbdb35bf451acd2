"""A run that branches off another: finding that one, and when a resume must branch."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Iterator
from pathlib import Path

from runcast import events
from runcast._delivery.cursor import urls_of
from runcast._files import StrPath, read_json
from runcast._store.folder import RunFolder, RunInfo, runs_called
from runcast._store.forking import Cut, History, is_timeless, write_fork
from runcast._store.index import JournalIndex
from runcast.events import Event, Point

SUFFIX = "-fork"
"""It follows the name of a fork that was given its parent's."""

# The rest says how the parent's job was started, what it saved and how it ended.
_INHERITED = (Point, events.Summary, events.Console, events.SystemSample)


def find_run(given: StrPath, project_dir: Path) -> RunFolder:
    """By its folder, its id in this project, or a unique id or name. It may not exist."""
    paths = [Path(os.path.abspath(os.path.expanduser(given))), project_dir / given]
    if not any(RunFolder(path).exists() for path in paths):
        found = runs_called(os.fspath(given), project_dir.parent)
        paths = found if len(found) == 1 else paths[1:]
    path = next((path for path in paths if RunFolder(path).exists()), paths[0])
    return RunFolder(path, read_json(RunFolder(path).manifest).get("id"))


def check_fork(cut: Cut, own: RunFolder | None) -> None:
    """`own` is the folder of the id that the user gave, where a restart finds its fork."""
    if own and own.exists():
        parent = JournalIndex().catch_up(own.journal).parent
        if parent is None or parent.id != cut.parent.id:
            raise ValueError(
                f"Run {own.id} exists, and is no fork of {cut.parent.id}. Give the fork another id."
            )
    elif not cut.parent.exists():
        raise ValueError(
            f"fork_from names no run: there is none in {cut.parent.path}. Give a run's folder, or "
            "an id that `runcast ls` lists."
        )


def mark_of(history: History, parent: RunFolder) -> events.Fork:
    info = history.info
    return events.Fork(time.time(), info.id, info.project, history.step, urls_of(parent))


def branch(cut: Cut, folder: RunFolder, info: RunInfo) -> int:
    """Write the fork's folder. Returns the step at which it leaves its parent."""
    history = History(cut)
    if info.name and history.info.name in (info.name, info.name + SUFFIX):
        info = dataclasses.replace(info, name=info.name + SUFFIX)

    def copied() -> Iterator[Event]:
        yield mark_of(history, cut.parent)
        for event in history:
            if isinstance(event, events.Hparams):  # The parent's sweep has no say in the fork.
                yield dataclasses.replace(event, pinned=False)
            elif isinstance(event, _INHERITED) or is_timeless(event):
                yield event

    write_fork(folder, info, cut.parent, copied())
    return history.step


def would_harm_results(cut: Cut, name: str | None, *, is_over: bool) -> bool:
    """Whether training on from the cut would drop points of a finished run, or is another's work.

    Args:
        name: The name that the new training was given.
        is_over: Its training has ended, or is another job's, though the journal has no end yet.
    """
    journal, step = cut.parent.journal, cut.step or 0
    index = JournalIndex().catch_up(journal)
    if is_over or index.status == "finished":
        known = cut.parent.read_info().name
        if name and known and name not in (known, known.removesuffix(SUFFIX)):
            return True
    stop = index.position if is_over else index.finished_at
    later = index.surviving_between(journal, cut.position, stop)
    has_later = (index.steps.last or 0) > step
    return has_later and any(isinstance(event, Point) and event.step > step for event in later)
