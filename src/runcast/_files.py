"""File operations that leave the old state or the new one and follow no link, and files' marks."""

from __future__ import annotations

import contextlib
import io
import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

if sys.platform == "win32":
    import _winapi
    import msvcrt

StrPath = str | os.PathLike[str]
Mark = tuple[int, int, int]

IS_WINDOWS = sys.platform == "win32"

_PATIENCE_SECONDS = 2.0
_READ_AND_APPEND = 0x120089 | 0x4  # Windows's FILE_GENERIC_READ and FILE_APPEND_DATA.

_Result = TypeVar("_Result")


def patiently(act: Callable[[], _Result]) -> _Result:
    """Windows refuses to replace a file while it is read, and to read it while it is replaced."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while IS_WINDOWS and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return act()
        time.sleep(0.002)
    return act()


def open_to_append(path: Path) -> BinaryIO:
    """Each write goes to the end, also while other processes append. It can be read too."""
    file = path.open("a+b", buffering=0)
    if sys.platform == "win32":
        # Windows's C library seeks and then writes, unless the handle may do nothing but append.
        with file:
            process, whole = _winapi.GetCurrentProcess(), msvcrt.get_osfhandle(file.fileno())
            handle = _winapi.DuplicateHandle(process, whole, process, _READ_AND_APPEND, False)
        return io.FileIO(msvcrt.open_osfhandle(handle, os.O_NOINHERIT), "a+")
    return file


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is whole and on the disk.

    Example::

        with replacing(run.dir / "notes.txt") as file:
            file.write(b"all of this, or none of it")
    """
    # The viewers pick files by a part of their name, so this name shares none with the target.
    draft = path.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=1).encode())


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file. Empty if the file is missing or holds anything else."""
    try:
        data = json.loads(patiently(path.read_bytes))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return data if isinstance(data, dict) else {}


def size_on_disk(path: Path) -> int:
    """Of a file, or of all below a folder. A file with several names counts once."""
    sizes = {}
    is_folder = path.is_dir() and not path.is_symlink()
    below = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    for file in below if is_folder else [str(path)]:
        with contextlib.suppress(OSError):  # A job may delete it meanwhile.
            status = os.lstat(file)
            sizes[status.st_ino or file] = status.st_size
    return sum(sizes.values())


def delete(path: Path) -> None:
    """A file, a link, or a folder with all that it holds."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def mark_of(file: Path) -> Mark | None:
    """It outlasts a renaming, but not a change. None if there is no such file."""
    try:
        seen = file.stat()
    except OSError:
        return None
    return seen.st_ino, seen.st_mtime_ns, seen.st_size


def marks_of(files: Iterable[Path]) -> dict[Path, Mark]:
    return {file: mark for file in files if (mark := mark_of(file))}
