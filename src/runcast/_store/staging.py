"""Keeps a checkpoint's bytes as they were at the call, until every tracker has them.

The user's files are only ever read. Copies stay under a cap, and never take the last of the disk.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runcast._files import IS_WINDOWS, replacing
from runcast._store.digests import LARGE_BYTES, describe, describe_soon, shows_writes
from runcast._store.folder import RunFolder
from runcast.events import Upload, UploadFile

LIMIT_VARIABLE = "RUNCAST_STAGING_BYTES"
KEPT = "kept-uploads"
"""The folder, inside a backend's own, where its offline store keeps uploads."""

_DEFAULT_LIMIT = 20 << 30
_FICLONE = 0x40049409  # The module `fcntl` names it only from Python 3.12.


def staging_limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT)
    if not text.strip().isdecimal():
        raise ValueError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a whole number of bytes.")
    return int(text)


def list_files(paths: Sequence[Path]) -> dict[str, Path]:
    """Each file in `paths`, by its name in the checkpoint. A lone folder gives its contents."""
    found: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            alike = sorted(file.name for file in path.parent.glob(f"{glob.escape(path.name)}.*"))
            fix = f"give its files, {', '.join(alike)}" if alike else "log it after it is saved"
            raise FileNotFoundError(f"{path} does not exist; {fix}")
        root = path if len(paths) == 1 and path.is_dir() else path.parent
        for file in _files_under(path):
            name = file.relative_to(root).as_posix()
            if found.setdefault(name, file) != file:
                raise ValueError(f"two of its files are named {name!r}; log a folder with both")
    if not found:
        raise ValueError("it holds no files")
    return found


def linked_folders(paths: Sequence[Path]) -> Iterator[Path]:
    """Those that `list_files` does not enter. One may lead to a whole data set."""
    walked = (entry for path in paths for entry in os.walk(path))
    below = (Path(parent, name) for parent, folders, _ in walked for name in folders)
    return (folder for folder in below if folder.is_symlink() and folder not in paths)


def describe_files(files: Mapping[str, Path], *, may_defer: bool = False) -> list[UploadFile]:
    if may_defer:
        return describe_soon(files, files)
    return [describe(name, path, path) for name, path in files.items()]


def stage(
    folder: RunFolder,
    id: str,
    files: Mapping[str, Path],
    limit: int,
    *,
    may_link: bool,
    may_wait: bool = False,
) -> list[UploadFile]:
    """Copy the files aside. Raises OSError, and leaves nothing, if there is no room for them.

    With `may_wait`, a large file gets only its stamp, and is left for `LateCopies`.
    """
    size = size_of(files.values())
    if not folder.holds(folder.staged):
        raise OSError(f"{folder.staged} is a link that leads out of the run's folder")
    if waiting_bytes(folder) + size > limit:
        raise OSError(f"copies waiting for upload would pass {limit} bytes; raise {LIMIT_VARIABLE}")
    # Training needs room for its next checkpoint, and the backends for a copy of their own.
    if shutil.disk_usage(folder.path).free < 3 * size:
        raise OSError(f"the disk of {folder.path} is nearly full")
    try:
        place = folder.staged / id
        contents = {n: _copy(path, place / n, may_link, may_wait) for n, path in files.items()}
        return describe_soon(files, contents)
    except BaseException:
        discard(folder, id)
        raise


def size_of(files: Iterable[Path]) -> int:
    total = 0
    for path in files:
        with contextlib.suppress(FileNotFoundError):  # A copy may be discarded meanwhile.
            total += path.stat().st_size
    return total


def waiting_bytes(folder: RunFolder) -> int:
    return size_of(_files_under(folder.staged))


def staged_ids(folder: RunFolder) -> set[str]:
    return {path.name for path in folder.staged.glob("*")}


def ids_with_copies(folder: RunFolder) -> set[str]:
    return staged_ids(folder) | {path.name for path in folder.path.glob(f"*/{KEPT}/*")}


def discard(folder: RunFolder, id: str) -> None:
    place = folder.staged / Path(id).name
    if Path(id).name not in ("", "..") and folder.holds(place):
        shutil.rmtree(place, ignore_errors=True)


def copies_of(folder: RunFolder, id: str, names: Sequence[str]) -> dict[str, Path] | None:
    if not _are_safe(id, *names):
        return None
    for place in (folder.staged / id, *folder.path.glob(f"*/{KEPT}/{id}")):
        if all((place / name).is_file() and folder.holds(place / name) for name in names):
            return {name: place / name for name in names}
    return None


def locate(folder: RunFolder, upload: Upload) -> dict[str, Path] | None:
    """Copies in the run's folder, else the originals, as long as they have the logged bytes."""
    names = [file["name"] for file in upload.files]
    if not (_are_safe(upload.id, *names) and all(file["sha256"] for file in upload.files)):
        return None
    copies = copies_of(folder, upload.id, names)
    found = copies or {file["name"]: Path(file["source"]) for file in upload.files}
    try:
        for file in upload.files:
            path = found[file["name"]]
            is_users = copies is None or is_link(path, file)
            if path.stat().st_size != file["size"]:  # A power cut can leave a copy short.
                return None
            if is_users and not _has_logged_bytes(path, file):
                return None
    except OSError:
        return None
    return found


def is_link(copy: Path, file: Mapping[str, Any]) -> bool:
    """Whether a copy is only another name of the user's file, which they could still write into."""
    with contextlib.suppress(OSError):
        # Windows gets no links. There even a look at the user's file keeps it from being replaced.
        return not IS_WINDOWS and copy.samefile(file["source"])
    return False


def keep(
    folder: RunFolder, upload: Upload, files: Mapping[str, Path], place: Path
) -> dict[str, Path] | None:
    """Lasting copies in `place`. None if an original has changed while it was copied."""
    for file in upload.files:
        path, target = files[file["name"]], place / file["name"]
        if target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_copy(folder, path):
            with contextlib.suppress(OSError):
                target.hardlink_to(path)  # It takes no more room.
                continue
        with path.open("rb") as source, replacing(target) as copy:
            shutil.copyfileobj(source, copy)
        if not (is_copy(folder, path) or _has_logged_bytes(target, file)):
            shutil.rmtree(place)
            return None
    return {name: place / name for name in files}


def is_copy(folder: RunFolder, path: Path) -> bool:
    """Whether a located file is ours, and so will never change."""
    parts = path.relative_to(folder.path).parts if path.is_relative_to(folder.path) else ()
    return parts[:1] == (folder.staged.name,) or parts[1:2] == (KEPT,)


def _has_logged_bytes(path: Path, file: UploadFile) -> bool:
    # Reading a pipe or a device might never end.
    return path.is_file() and describe(file["name"], Path(file["source"]), path) == file


def _files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for parent, _, names in sorted(os.walk(path)):
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def _are_safe(*names: str) -> bool:
    """No journal of ours has a name that leads out of its folder."""
    return not any(Path(name).anchor or ".." in Path(name).parts for name in names)


def _copy(source: Path, target: Path, may_link: bool, may_wait: bool) -> Path:
    """Returns where the bytes are. A clone or a link takes no time, whatever the size."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), source.open("rb") as old, target.open("wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
            return target
        target.unlink(missing_ok=True)
    if may_link:
        with contextlib.suppress(OSError):
            target.hardlink_to(source.resolve())
            return target
    if may_wait and (status := source.stat()).st_size >= LARGE_BYTES and shows_writes(status):
        return source
    return shutil.copyfile(source, target)
