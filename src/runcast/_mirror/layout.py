"""What a mirror holds of one run: the journal in pieces, and a head that names them.

Nothing of the two is ever overwritten. A head is written after its pieces, and the one with the
highest number counts. So a reader sees the run as one job had it at one moment.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from runcast._errors import RuncastError
from runcast._mirror.place import Place, in_parallel
from runcast._store.folder import FORMAT, MAX_DEPTH

FILES = ("media", "digests")
"""The subfolders whose files an event may name."""
STAGED, PIECES, INDEX = "staged", "journal", "index.bin"
LARGEST_PIECE = 64 << 20

_HEAD = re.compile(r"head-\d{12}-\w+\.json")
_PIECE = re.compile(r"(\d{1,15})-(\d{1,15})-([0-9a-f]{8})-(\w+)", re.ASCII)
_CURSOR = re.compile(r"\w[\w-]*/\w+\.json", re.ASCII)
_LARGEST_HEAD = 32 << 20
_SMALLEST_FULL_PIECE = 2 << 20
_TRIES = 5


class Piece(NamedTuple):
    """The journal's bytes between two positions. Only the `job` that sent it merges it."""

    start: int
    stop: int
    checksum: int
    job: str

    @classmethod
    def named(cls, name: str) -> Piece | None:
        found = _PIECE.fullmatch(name)
        return cls(int(found[1]), int(found[2]), int(found[3], 16), found[4]) if found else None

    @property
    def name(self) -> str:
        return f"{self.start}-{self.stop}-{self.checksum:08x}-{self.job}"

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_full(self) -> bool:
        """It is then never merged or deleted, so a later job can use it too."""
        return self.size >= full_size(self.start)

    def is_in(self, journal: Path) -> bool:
        return zlib.crc32(bytes_of(journal, self.start, self.stop)) == self.checksum


def full_size(start: int) -> int:
    """It grows with the journal, so that a head has few pieces to name."""
    return min(max(_SMALLEST_FULL_PIECE, start // 16), LARGEST_PIECE)


def bytes_of(journal: Path, start: int, stop: int) -> bytes:
    try:
        with journal.open("rb") as file:
            file.seek(start)
            return file.read(min(stop - start, LARGEST_PIECE))
    except FileNotFoundError:
        return b""


@dataclass(frozen=True)
class Head:
    """A run at one moment."""

    run: Mapping[str, Any]
    writer: Mapping[str, Any]
    """These two are the folder's `run.json` and `writer.json`."""
    opened: float
    """When the last job opened the run."""
    pieces: Sequence[Piece]
    cursors: Mapping[str, Mapping[str, Any]]
    """Those of servers, by their paths in `delivery/`."""
    companion: Mapping[str, Any]
    size: int
    """Of all that the mirror holds of the run."""
    uploading: int
    """The position of the first checkpoint or artifact whose files are still to come, or 0."""
    glance: Sequence[Any]
    """The fields of a `Glance`, so that a listing needs no journal."""

    @property
    def position(self) -> int:
        return self.pieces[-1].stop if self.pieces else 0

    @property
    def alive_at(self) -> float:
        """The job's last heartbeat. 0 once the job is known to have ended."""
        at = self.writer.get("alive_at")
        return at if isinstance(at, float) and not self.writer.get("mirrored_status") else 0.0

    def is_start_of(self, journal: Path) -> bool:
        """Records hold their times, so the last piece tells a journal from any other."""
        return all(piece.is_in(journal) for piece in self.pieces[-1:])

    def encode(self) -> bytes:
        pieces = [piece.name for piece in self.pieces]
        return json.dumps({"format": FORMAT, **vars(self), "pieces": pieces}).encode()

    @classmethod
    def decode(cls, content: bytes) -> Head | None:
        """None if it is damaged, or is still being written."""
        try:
            data = json.loads(content)
            if data["format"] > FORMAT:
                raise RuncastError("The mirror is in a newer format. Upgrade runcast to open it.")
            pieces = [piece for name in data["pieces"] if (piece := Piece.named(name))]
            cursors = {k: {**v} for k, v in data["cursors"].items() if _CURSOR.fullmatch(k)}
            files = {name: {**data[name]} for name in ("run", "writer", "companion")}
            head = cls(
                opened=float(data["opened"]),
                size=int(data["size"]),
                uploading=int(data["uploading"]),
                glance=[*data["glance"]],
                cursors=cursors,
                pieces=pieces,
                **files,
            )
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return None
        stops = [0, *(piece.stop for piece in pieces)]
        is_whole = [piece.start for piece in pieces] == stops[:-1]
        return head if is_whole and all(0 < p.size <= LARGEST_PIECE for p in pieces) else None


def head_name(after: str | None, job: str) -> str:
    return f"head-{int(after.split('-')[1]) + 1 if after else 1:012}-{job}.json"


def head_names(entries: Mapping[str, int | None]) -> list[str]:
    """The newest first."""
    return sorted(filter(_HEAD.fullmatch, entries), reverse=True)


@dataclass
class MirroredRun:
    """One run's folder in a mirror, as it was last listed."""

    place: Place
    entries: dict[str, int | None] = dataclasses.field(default_factory=dict)

    def newest(self) -> Head | None:
        """A job deletes a head once it has written the next, so the list may be out of date."""
        for _ in range(_TRIES):
            self.entries = self.entries or self.place.entries()
            try:
                for name in head_names(self.entries):
                    if head := Head.decode((self.place / name).read(0, _LARGEST_HEAD)):
                        return head
                return None
            except FileNotFoundError:
                self.entries = {}
        raise ConnectionError(f"{self.place.url} changes faster than it can be read")


def folders_of(project: Place, id: str) -> Iterator[MirroredRun]:
    """Where a run may be. If another history has its id's folder, a job takes the next."""
    names = itertools.chain([id], (f"{id}~{number}" for number in itertools.count(2)))
    return (MirroredRun(project / name) for name in names)


def runs_below(top: Place, depth: int = MAX_DEPTH) -> list[MirroredRun]:
    runs: list[MirroredRun] = []
    level = [top]
    for _ in range(depth + 1):
        listed = in_parallel(lambda place: MirroredRun(place, place.entries()), level)
        runs += [folder for folder in listed if head_names(folder.entries)]
        level = [
            folder.place / name
            for folder in listed
            if not head_names(folder.entries)
            for name, size in folder.entries.items()
            if size is None and not name.startswith(".")
        ]
    return sorted(runs, key=lambda run: run.place.url)
