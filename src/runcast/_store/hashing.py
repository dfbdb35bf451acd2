"""Works out the hashes that a log call has left for later.

The job does so in the background. If it was killed first, whoever needs the hashes does.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from runcast._files import write_json
from runcast._store import digests, staging
from runcast._store.folder import RunFolder
from runcast._store.lock import FileLock, is_locked
from runcast.events import Upload, UploadFile

_MOST_OPEN_FILES = 64
_POLL_SECONDS = 0.05
_LONGEST_WAIT = 300.0

_Upload = TypeVar("_Upload", bound=Upload)


class Hashing:
    """Owns the lock on one upload's hashes, and its open files. One thread at a time uses it."""

    def __init__(self, folder: RunFolder, id: str, files: list[UploadFile]) -> None:
        self._folder, self._id = folder, id
        self._files = digests.unhashed(files)
        self._path = digests.path_of(folder, id)
        self._lock = FileLock(self._path.with_suffix(".lock"))
        self._opened: dict[str, BinaryIO | None] = {}

    def claim(self) -> bool:
        """Take the lock if it is free, and open the files, which then outlast their deletion."""
        if not self._folder.holds(lock := self._path.with_suffix(".lock")):
            raise OSError(f"{self._folder.digests} leads out of the run's folder")
        if _stands_for_lock(lock) or not self._lock.acquire():
            return False
        self._opened = {file["name"]: self._open(file) for file in self._files[:_MOST_OPEN_FILES]}
        return True

    def use_copies(self) -> None:
        """After copies were made since `claim`. Their originals may be written into from now on."""
        for file in filter(self._copy_of, self._files):
            if opened := self._opened.pop(file["name"], None):
                opened.close()

    def compute(self) -> dict[str, str]:
        """By name. A file that has changed since the call has an empty hash."""
        return {file["name"]: self._hash(file) for file in self._files}

    def save(self) -> dict[str, str]:
        """After `claim`. It computes the hashes, and lets go of everything."""
        try:
            write_json(self._path, found := self.compute())
            self._lock.delete()
            return found
        finally:
            self.close()

    def close(self) -> None:
        self._lock.release()
        for opened in filter(None, self._opened.values()):
            opened.close()

    def _open(self, file: Mapping[str, Any]) -> BinaryIO | None:
        path = self._copy_of(file) or Path(file["source"])
        with contextlib.suppress(OSError):
            return path.open("rb") if path.is_file() else None
        return None

    def _copy_of(self, file: Mapping[str, Any]) -> Path | None:
        copies = staging.copies_of(self._folder, self._id, [file["name"]])
        return copies[file["name"]] if copies else None

    def _hash(self, file: Mapping[str, Any]) -> str:
        if (opened := self._opened.get(file["name"]) or self._open(file)) is None:
            return ""
        with opened:
            path = Path(opened.name)
            # A copy of the run's folder has other times, but nobody writes into a copy of ours.
            is_private = staging.is_copy(self._folder, path) and not staging.is_link(path, file)
            digest = digests.sha256_of(opened)
            is_whole = opened.tell() == file["size"]  # A power cut can leave a copy short.
            is_same = digests.stamp_of(os.fstat(opened.fileno())) == file["stamp"]
        return digest if is_whole and (is_private or is_same) else ""


def hashed(folder: RunFolder, upload: _Upload) -> _Upload:
    """The upload with all of its hashes, for a reader. It writes nothing, and takes no lock."""
    if not digests.unhashed((upload := digests.with_saved_digests(folder, upload)).files):
        return upload
    found = Hashing(folder, upload.id, upload.files).compute()
    return digests.with_digests(digests.with_saved_digests(folder, upload), _known(found))


def hashed_once(folder: RunFolder, upload: _Upload) -> _Upload:
    """Likewise for a delivery worker, which waits for another that is at it, and saves them."""
    hashing, deadline = Hashing(folder, upload.id, upload.files), time.monotonic() + _LONGEST_WAIT
    is_our_turn = False
    with contextlib.closing(hashing):
        while digests.unhashed((upload := digests.with_saved_digests(folder, upload)).files):
            if is_our_turn:
                return digests.with_digests(upload, hashing.save())
            if not (is_our_turn := hashing.claim() or time.monotonic() > deadline):
                time.sleep(_POLL_SECONDS)
    return upload


def _stands_for_lock(path: Path) -> bool:
    """Where the file system has no locks, the lock's file counts while it is recent."""
    with contextlib.suppress(OSError):
        return is_locked(path) is None and time.time() - path.stat().st_mtime < _LONGEST_WAIT
    return False


def _known(found: Mapping[str, str]) -> dict[str, str]:
    return {name: digest for name, digest in found.items() if digest}
