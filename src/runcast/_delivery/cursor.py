"""How far each destination is known to have a run, and who may change that."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runcast._errors import RuncastError
from runcast._files import read_json, write_json
from runcast._store import staging
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.journal import read_events
from runcast._store.lock import FileLock
from runcast._store.unstored import Unstored, from_json, to_json
from runcast.backend import OFFLINE
from runcast.events import Status

NOTIFICATIONS, MIRROR = "notifications", "mirror"
"""The destinations that are no trackers. Only the mirror is among a run's recorded backends."""


@dataclass
class Cursor:
    """One destination's file in `delivery/`. Only the worker that holds its lock saves it."""

    path: Path
    destination: str
    position: int = 0
    ended: Status | None = None
    """The status that the tracker's run was closed with."""
    state: dict[str, Any] = field(default_factory=dict)
    """The backend's own notes. They are saved with the position, so the two always agree."""
    unstored: dict[int, Unstored] = field(default_factory=dict)
    """The items that it lacks all the same, by position. The latest to fail comes last."""
    url: str | None = None
    """The run's page, if the destination is a server."""

    def has(self, position: int) -> bool:
        return position <= self.position and not self.lacks(position)

    def lacks(self, position: int) -> bool:
        """Whether the event there is one of the items, or may be."""
        spans = (
            range(first, item.until + 1) for first, item in self.unstored.items() if item.until
        )
        return position in self.unstored or any(position in span for span in spans)

    def waiting(self) -> list[int]:
        return [position for position, item in self.unstored.items() if item.state == "waiting"]

    def counts(self) -> tuple[int, int]:
        """How many items are waiting, and how many are given up."""
        return len(self.waiting()), len(self.unstored) - len(self.waiting())

    def retry_given_up(self, journal: Path) -> None:
        for position, item in list(self.unstored.items()):
            del self.unstored[position]
            suspects = (event.position for event in read_events(journal, position - 1, item.until))
            for suspect in suspects if item.until else [position]:
                self.unstored[suspect] = item._replace(state="waiting", until=0)

    @classmethod
    def load(cls, folder: RunFolder, backend: str, destination: str) -> Cursor:
        digest = hashlib.sha256(destination.encode()).hexdigest()[:12]
        return cls._read(folder.delivery / backend / f"{digest}.json", destination)

    @classmethod
    def all_of(cls, folder: RunFolder, backend: str) -> list[Cursor]:
        return [cls._read(path, "?") for path in sorted((folder.delivery / backend).glob("*.json"))]

    @classmethod
    def _read(cls, path: Path, destination: str) -> Cursor:
        data = read_json(path)
        try:
            items = from_json(data.get("unstored", ()))
            fields = (str(data["destination"]), int(data["position"]), data["ended"])
            return cls(path, *fields, {**data["state"]}, items, _url_in(data.get("url")))
        except (KeyError, TypeError, ValueError):
            return cls(path, destination)

    def note_place(self, place: str) -> None:
        if (url := _url_in(place)) != self.url:
            self.url = url
            self.save()

    def save(self) -> None:
        write_json(self.path, self.as_json())

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "path"}
        return {**fields, "unstored": to_json(self.unstored)}


def _url_in(place: object) -> str | None:
    return place if isinstance(place, str) and re.fullmatch(r"https?://[!-~]+", place) else None


def urls_of(folder: RunFolder) -> dict[str, str]:
    """Of several servers for one tracker, the one that has the most."""
    return {
        name: cursor.url
        for name in trackers_of(folder, ())
        for cursor in sorted(Cursor.all_of(folder, name), key=lambda cursor: cursor.position)
        if cursor.url
    }


def server_cursors(folder: RunFolder) -> dict[str, Any]:
    """The files of those that hold for a copy of the folder too, by their paths in `delivery/`."""
    return {
        f"{name}/{cursor.path.name}": cursor.as_json()
        for name in trackers_of(folder, ())
        for cursor in Cursor.all_of(folder, name)
        if name != MIRROR and (cursor.url or cursor.destination not in ("?", "default", OFFLINE))
    }


def lock_of(folder: RunFolder, backend: str) -> Path:
    """Whoever delivers the run to this backend holds it."""
    if folder.home and os.access(lock_of(folder.home, backend), os.W_OK):
        return lock_of(folder.home, backend)
    return folder.delivery / backend / "lock"


def copy_cursors(source: RunFolder, target: RunFolder, backend: str) -> None:
    """Between a run's folder and its spare, under the backend's lock."""
    (target.delivery / backend).mkdir(parents=True, exist_ok=True)
    for cursor in Cursor.all_of(source, backend):
        if cursor.destination != OFFLINE:
            write_json(target.delivery / backend / cursor.path.name, cursor.as_json())


def trackers_of(folder: RunFolder, recorded: Iterable[str]) -> list[str]:
    """Those that the run was logged for, and those that it was sent to later."""
    later = sorted(path.parent.name for path in folder.delivery.glob("*/*.json"))
    return [name for name in dict.fromkeys([*recorded, *later]) if name != NOTIFICATIONS]


def discard_stored_copies(folder: RunFolder, index: JournalIndex) -> None:
    """A staged copy goes only when each of the run's trackers has stored its item."""
    if staged := staging.staged_ids(folder):
        is_stored = stored_everywhere(folder, index)
        for upload in index.uploads:
            if upload.id in staged and is_stored(upload.position):
                staging.discard(folder, upload.id)


def stored_everywhere(folder: RunFolder, index: JournalIndex) -> Callable[[int], bool]:
    """Tells whether each of the run's trackers has the item at a position."""
    cursors = [Cursor.all_of(folder, name) for name in index.backends if name != MIRROR]
    return lambda position: bool(cursors) and all(_is_stored(position, some) for some in cursors)


def _is_stored(position: int, cursors: list[Cursor]) -> bool:
    """At one destination, and missed at none."""
    is_missed = any(cursor.lacks(position) for cursor in cursors)
    return not is_missed and any(cursor.has(position) for cursor in cursors)


class BusyError(RuncastError):
    """Another process is logging to the run, or delivering it."""


@contextlib.contextmanager
def exclusive_use(folder: RunFolder) -> Iterator[None]:
    reasons = dict.fromkeys(folder.delivery.glob("*/lock"), "it is being delivered")
    reasons |= dict.fromkeys(folder.attached.glob("*.txt"), "a process is attached to it")
    with contextlib.ExitStack() as held:
        for path, reason in {folder.lock: "it is running", **reasons}.items():
            if folder.holds(path):
                if not (lock := FileLock(path)).acquire():
                    raise BusyError(reason)
                held.callback(lock.release)
        yield
