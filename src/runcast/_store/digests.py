"""The SHA-256 of an upload's files.

A large upload takes seconds to hash, so its event goes into the journal with a stamp in place of a
hash. The hash follows in `digests/<id>.json`, and the journal's reader puts the two together.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from runcast._files import read_json
from runcast._store.folder import RunFolder
from runcast.events import Upload, UploadFile

LARGE_BYTES = 16 << 20
"""A log call hashes less than this itself."""

_CHUNK_BYTES = 1 << 20
_CLOCK_TICK_SECONDS = 0.02

_Upload = TypeVar("_Upload", bound=Upload)


def sha256_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def describe_soon(sources: Mapping[str, Path], contents: Mapping[str, Path]) -> list[UploadFile]:
    """Both are by name. The smallest files are hashed now, and the others get a stamp."""
    sizes = {name: path.stat().st_size for name, path in contents.items()}
    names = sorted(sizes, key=sizes.__getitem__)
    totals = dict(zip(names, itertools.accumulate(map(sizes.__getitem__, names)), strict=True))
    return [
        describe(name, sources[name], path, may_defer=totals[name] >= LARGE_BYTES)
        for name, path in contents.items()
    ]


def describe(name: str, source: Path, content: Path, *, may_defer: bool = False) -> UploadFile:
    """`content` has the bytes of `source`, and may be that file."""
    with content.open("rb") as file:
        status = os.fstat(file.fileno())
        described = UploadFile(name=name, source=str(source), size=status.st_size, sha256="")
        if not (may_defer and shows_writes(status)):
            return {**described, "sha256": sha256_of(file), "size": file.tell()}
    if abs(time.time() - status.st_mtime) < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS)  # So that the next write gets another time.
    return cast(UploadFile, {**described, "stamp": stamp_of(status)})


def shows_writes(status: os.stat_result) -> bool:
    """A file system that keeps whole seconds would hide a write within the same second."""
    return bool(status.st_mtime_ns % 10**9)


def stamp_of(status: os.stat_result) -> list[int]:
    """It changes when a file is written into or replaced."""
    return [status.st_size, status.st_mtime_ns]


def unhashed(files: list[UploadFile]) -> list[dict[str, Any]]:
    """Those that have a stamp in place of their hash."""
    return [dict(file) for file in files if "stamp" in file]


def path_of(folder: RunFolder, id: str) -> Path:
    return folder.digests / f"{Path(id).name}.json"


def with_saved_digests(folder: RunFolder, upload: _Upload) -> _Upload:
    """The upload as it is, if its hashes are not on the disk yet."""
    path = path_of(folder, upload.id)
    if unhashed(upload.files) and folder.holds(path) and (saved := read_json(path)):
        return with_digests(upload, saved)
    return upload


def with_digests(upload: _Upload, digests: Mapping[str, str]) -> _Upload:
    files = [
        UploadFile(
            name=file["name"],
            source=file["source"],
            size=file["size"],
            sha256=str(digests.get(file["name"], file["sha256"])),
        )
        for file in upload.files
    ]
    return dataclasses.replace(upload, files=files)
