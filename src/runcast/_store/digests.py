"""The SHA-256 of an upload's files.

A large file takes seconds to hash, so its event goes into the journal with a stamp in place of the
hash. The hash follows in `digests/<id>.json`, and the journal's reader puts the two together.
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from runcast._files import read_json
from runcast._store.folder import RunFolder
from runcast.events import Upload, UploadFile

LARGE_BYTES = 16 << 20

_CHUNK_BYTES = 1 << 20
_CLOCK_TICK_SECONDS = 0.02

_Upload = TypeVar("_Upload", bound=Upload)


def sha256_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def describe(name: str, source: Path, content: Path, *, may_defer: bool = False) -> UploadFile:
    """`content` has the bytes of `source`, and may be that file."""
    with content.open("rb") as file:
        status = os.fstat(file.fileno())
        described = UploadFile(name=name, source=str(source), size=status.st_size, sha256="")
        # A file system that keeps whole seconds would hide a write within the same second.
        if not (may_defer and status.st_size >= LARGE_BYTES and status.st_mtime_ns % 10**9):
            return {**described, "sha256": sha256_of(file), "size": file.tell()}
    if abs(time.time() - status.st_mtime) < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS)  # So that the next write gets another time.
    return cast(UploadFile, {**described, "stamp": stamp_of(status)})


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
