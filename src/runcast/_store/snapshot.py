"""A file beside the journal that says what the journal adds up to, as far as one position.

It is only a cache. One that is missing or damaged, or that is of another journal or of a release
that knew other events, is ignored, and the journal is read instead.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from runcast._files import replacing
from runcast._store.journal import LAYOUT, filled, pack, unpack

SMALLEST_GAIN = 256 << 10
"""This much of a journal is read in milliseconds, so a snapshot is neither made nor used for it."""

_VERSION = 2
_COMPARED_BYTES = 4096


class Snapshot(NamedTuple):
    """The state of each kind of index at `position`. A part is decoded only if it is asked for."""

    position: int
    parts: Mapping[str, bytes]

    def part(self, name: str) -> Any:
        return unpack(self.parts[name])


def snapshot_path(journal: Path) -> Path:
    return journal.with_name("index.bin")


def write_snapshot(journal: Path, position: int, parts: Mapping[str, Any]) -> None:
    packed = {name: pack(part) for name, part in parts.items()}
    with replacing(snapshot_path(journal)) as file:
        file.write(msgpack.packb((position, packed, _checksum(journal, position, packed))))


def read_snapshot(journal: Path, start: int, stop: int | None) -> Snapshot | None:
    """One that spares a reader much of the way from `start` to `stop`."""
    path = snapshot_path(journal)
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        stop = journal.stat().st_size if stop is None else stop
        is_worth_it = stop - start >= SMALLEST_GAIN and filled(journal, 0, 1)
        if is_worth_it and path.is_file() and not path.is_symlink():
            position, parts, checksum = msgpack.unpackb(path.read_bytes())
            if start < position <= stop and checksum == _checksum(journal, position, parts):
                return Snapshot(position, parts)
    return None


def _checksum(journal: Path, position: int, parts: Mapping[str, bytes]) -> int:
    """Records hold their times, so the bytes at both ends tell a journal from any other."""
    checksum = zlib.crc32(repr((_VERSION, LAYOUT, list(parts))).encode())
    size = min(position, _COMPARED_BYTES)
    filled(journal, 0, size)
    filled(journal, position - size, position)
    with journal.open("rb") as file:
        first = file.read(size)
        file.seek(position - size)
        for content in (first, file.read(size), *parts.values()):
            checksum = zlib.crc32(content, checksum)
    return checksum
