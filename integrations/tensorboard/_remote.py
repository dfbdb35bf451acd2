"""Copies a run's TensorBoard files to a URL.

Such stores cannot append, so the event file goes in parts, of which only the last keeps changing.
The viewer reads a folder's event files one after another.
"""

from __future__ import annotations

import itertools
import posixpath
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from runcast.backend import UnavailableError

PART_BYTES = 512 << 10

_LENGTH_BYTES, _FRAME_BYTES = 8, 16


class RemoteCopy:
    """Owns one run's files below a URL. Only the backend's thread uses it."""

    def __init__(self, folder: Path, url: str, uid: str) -> None:
        try:
            import fsspec

            self._filesystem, top = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise UnavailableError(f"fsspec cannot open {url} ({error})") from error
        self._folder, self._uid = folder, uid
        self._marks: dict[Path, tuple[int, int]] = {}
        self._parts: dict[Path, dict[int, int]] = {}
        """The checksum of each event file's parts, by where they begin."""
        # A job on another machine has a journal of its own, and its file must stay.
        apart = posixpath.join(top, uid)
        is_ours = [uid in posixpath.basename(name) for name in self._event_files(top)]
        is_apart = self._filesystem.exists(apart) or (is_ours and not any(is_ours))
        self._top = apart if is_apart else top

    def update(self) -> None:
        files = [path for path in sorted(self._folder.rglob("[!.]*")) if path.is_file()]
        marks = {path: ((status := path.stat()).st_size, status.st_mtime_ns) for path in files}
        if marks == self._marks:
            return
        for path in (path for path in files if marks[path] != self._marks.get(path)):
            target = posixpath.join(self._top, path.relative_to(self._folder).as_posix())
            self._filesystem.makedirs(posixpath.dirname(target), exist_ok=True)
            if "tfevents" in path.name:
                self._send_parts(path)
            else:
                self._filesystem.put_file(str(path), target)
        if marks.keys() != self._marks.keys():  # A rewind rebuilds the file under a new name.
            wanted = {self._name_of(p, start) for p in files for start in self._parts.get(p, ())}
            for name in set(self._event_files(self._top)) - wanted:
                if self._uid in posixpath.basename(name):
                    self._filesystem.rm_file(name)
        self._marks = marks

    def _send_parts(self, path: Path) -> None:
        """Besides the last, only the first can change, as it has the hyperparameters."""
        sent = self._parts.setdefault(path, {})
        with path.open("rb") as file:
            first = next(_parts_of(file, 0), (0, b""))
            later = _parts_of(file, max([len(first[1]), *sent]))
            for start, content in itertools.chain([first], later):
                if sent.get(start) != (checksum := zlib.crc32(content)):
                    self._filesystem.pipe_file(self._name_of(path, start), content)
                    sent[start] = checksum

    def _name_of(self, path: Path, start: int) -> str:
        part = f".{start:015}" if start else ""
        return posixpath.join(self._top, f"{path.name}.{self._uid}{part}")

    def _event_files(self, top: str) -> list[str]:
        self._filesystem.invalidate_cache(top)
        names = self._filesystem.ls(top, detail=False) if self._filesystem.exists(top) else ()
        return [posixpath.join(top, n) for n in map(posixpath.basename, names) if "tfevents" in n]


def _parts_of(file: BinaryIO, start: int) -> Iterator[tuple[int, bytes]]:
    """Each holds whole records."""
    file.seek(start)
    while True:
        part = bytearray()
        while len(part) < PART_BYTES and (length := file.read(_LENGTH_BYTES)):
            rest = int.from_bytes(length, "little") + _FRAME_BYTES - _LENGTH_BYTES
            part += length + file.read(rest)
        if not part:
            return
        yield start, bytes(part)
        start += len(part)
