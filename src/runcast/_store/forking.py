"""Starts a run's journal with a part of another's. The other is only read, and may be live."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from runcast import events
from runcast._files import replacing
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.index import JournalIndex
from runcast._store.journal import encode, read_events
from runcast._store.lock import FileLock
from runcast.events import Event, Point, Scalars


@dataclasses.dataclass(frozen=True)
class Cut:
    """Where a fork leaves its parent."""

    parent: RunFolder
    step: int | None = None
    """The last that they share. None is the parent's last."""
    position: int = 0
    """Of the checkpoint that training goes on from, if that is known."""


class History:
    """A run up to a cut, as of one moment. It holds no event, so its size is no matter.

    Args:
        until: A position. Whatever came later is ignored, rewinds included.
    """

    def __init__(self, cut: Cut, until: int | None = None) -> None:
        self._cut, self._journal = cut, cut.parent.journal
        self.info = cut.parent.read_info()
        self.index = JournalIndex().catch_up(self._journal, until)
        for rewind in self.index.rewinds if cut.position and cut.step is not None else ():
            # The checkpoint may be from the very steps that a later resume has dropped.
            if rewind.position > cut.position and rewind.step < (cut.step or 0):
                self.index = JournalIndex().catch_up(self._journal, rewind.position - 1)
                break
        last = self.index.steps.last or 0
        self.step = last if cut.step is None else min(cut.step, last)
        self.is_whole = self.step == last

    def __iter__(self) -> Iterator[Event]:
        """The points up to the step, all goals and axes, and what else was recorded by then."""
        cut = self._cut
        end = math.inf if self.is_whole else self._end_of_step()
        for event in self.index.surviving(self._journal, self.index.position):
            if isinstance(event, Point):
                # A later test of the checkpoint is no result of the training that goes on from it.
                is_late = cut.position and event.position > end
                if event.position <= cut.position or (event.step <= self.step and not is_late):
                    yield event
            elif event.position <= (cut.position or end) or is_timeless(event):
                yield event

    def _end_of_step(self) -> float:
        """Where training first went beyond the step, never to come back before it."""
        stop = math.inf
        for event in read_events(self._journal, self._cut.position, self.index.position):
            if isinstance(event, Scalars):
                survives = not self.index.supersedes(event)
                if event.step > self.step:
                    stop = min(stop, event.position)
                    if survives:
                        break
                elif survives:
                    stop = math.inf
        return stop


def is_timeless(event: Event) -> bool:
    """Whether it says what the curves mean, and so goes wherever they go."""
    is_validation = isinstance(event, events.Bookmark) and event.fingerprint == event.VALIDATION
    return is_validation or isinstance(event, events.MetricDefinition)


def before_rewind(journal: Path, rewind: events.Rewind) -> int:
    """The position at which the job had ended whose points the rewind drops."""
    stop = rewind.position
    for event in read_events(journal, stop=rewind.position):
        if isinstance(event, events.Start):
            stop = min(stop, event.position)
        elif isinstance(event, Point):
            stop = rewind.position
    return stop - 1


def write_fork(
    folder: RunFolder, info: RunInfo, parent: RunFolder, copied: Iterable[Event]
) -> None:
    """The folder holds a run only once all is there. If it holds one already, that stays."""
    parent.complete()
    lock = FileLock(folder.lock)
    try:
        if lock.acquire() and not folder.exists():
            with replacing(folder.journal) as journal:
                for event in copied:
                    if isinstance(event, events.Media):
                        for file in event.files:
                            _bring(parent, Path(file).name, folder)
                    journal.write(encode(event))
            folder.write_info(info)
    finally:
        lock.release()


def _bring(parent: RunFolder, name: str, folder: RunFolder) -> None:
    """A media file never changes, so a link serves, and outlives the parent."""
    source, target = parent.media_file(name), folder.media / name
    if source and not target.exists():
        folder.media.mkdir(exist_ok=True)
        with contextlib.suppress(OSError):
            target.hardlink_to(source.resolve())
            return
        with source.open("rb") as content, replacing(target) as copy:
            shutil.copyfileobj(content, copy)
