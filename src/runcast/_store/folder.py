"""The layout of a run's folder, the file that says which run it holds, and how to find one."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from runcast._errors import RuncastError
from runcast._files import read_json, replacing, size_on_disk, write_json
from runcast.events import Relabel

FORMAT = 1
MAX_DEPTH = 8


@dataclass(frozen=True)
class RunInfo:
    """What a run is called, as of one moment. Only its name and tags can change later."""

    id: str
    project: str
    name: str | None
    tags: tuple[str, ...]
    group: str | None
    uid: str
    """Tells this journal from any other that was given the same id."""


class RunFolder:
    """The paths in one run's folder. It holds nothing open, so any thread may use it."""

    home: RunFolder | None = None
    """If it is a spare one, the run's own."""
    complete_until: int | None = None
    """If it is a copy of a mirrored run, the position up to which it has all events' files."""

    def __init__(self, path: Path, id: str | None = None) -> None:
        """`id` is for a run that is made in a folder of another name, as a framework may want."""
        self.path = path
        self.id = id or path.name
        self.location = str(path)
        """As the user would name it."""
        self.manifest = path / "run.json"
        self.journal = path / "journal.bin"
        self.media = path / "media"
        self.staged = path / "staged"
        self.digests = path / "digests"
        self.delivery = path / "delivery"
        self.lock = path / "writer.lock"
        self.writer = path / "writer.json"
        self.attached = path / "attached"
        self.last_lines = path / "last-lines"
        self.stop = path / "stop.json"
        self.companion = path / "companion.json"
        self.shared_mark = path / ".shared"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release's pickle lacks the paths that were added since."""
        RunFolder.__init__(self, state["path"], state["id"])

    def exists(self) -> bool:
        return self.manifest.is_file()

    def journal_size(self) -> int:
        try:
            return self.journal.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0

    @property
    def is_all_at_home(self) -> bool:
        return self.home is None or self.home.journal_size() >= self.journal_size()

    def size(self) -> int:
        return size_on_disk(self.path.resolve())

    def refresh(self) -> None:
        """If it is a copy of a mirrored run, catch up with the mirror."""

    def complete(self, *, with_uploads: bool = False) -> None:
        """If it is a copy of a mirrored run, fetch the files that its events name."""

    def is_sent_by_job(self, backend: str) -> bool:
        """Whether it is a copy of a mirrored run whose job reaches that tracker itself."""
        return False

    def holds(self, path: Path) -> bool:
        """Whether a path is inside the folder, also after its links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path))

    def media_file(self, name: str) -> Path | None:
        path = self.media / Path(name).name
        return path if path.is_file() and self.holds(path) else None

    def mark_of_end(self, status: str) -> Path:
        """An empty file, which a full disk still takes. It counts until the journal grows."""
        return self.path / f"ended-{self.journal_size()}-{status}"

    def links_out(self, top: Path, skipped: Collection[str] = ()) -> Iterator[Path]:
        """The links at or below `top` that lead out, but for those in subfolders named by globs."""
        if not self.holds(top):
            yield top
        elif top.is_dir():
            for entry in os.scandir(top):
                if entry.is_symlink():
                    yield from (path for path in [Path(entry)] if not self.holds(path))
                elif entry.is_dir() and not any(fnmatch(entry.name, glob) for glob in skipped):
                    yield from self.links_out(Path(entry))

    def write_info(self, info: RunInfo) -> None:
        if self.id != self.path.name:
            self.shared_mark.touch()
        write_json(self.manifest, {"format": FORMAT, **dataclasses.asdict(info)})

    def read_uid(self) -> str | None:
        """None unless the folder holds a run with this id."""
        data = read_json(self.manifest)
        return str(data["uid"]) if data.get("id") == self.id and "uid" in data else None

    def read_info(self) -> RunInfo:
        if not self.exists():
            raise RuncastError(
                f"{self.path} is not a run's folder: it has no {self.manifest.name}. "
                "Give the folder <dir>/<project>/<id>."
            )
        data = read_json(self.manifest)
        try:
            if data["format"] > FORMAT:
                raise RuncastError(
                    f"{self.path} is in format {data['format']}, and this runcast knows formats "
                    f"up to {FORMAT}. Upgrade runcast to open it."
                )
            fields = {field.name: data[field.name] for field in dataclasses.fields(RunInfo)}
            return _checked(RunInfo(**{**fields, "tags": tuple(data["tags"])}))
        except (KeyError, TypeError) as error:
            raise RuncastError(
                f"{self.manifest} is damaged. Restore it, or delete it and open the run by its id."
            ) from error


def _checked(info: RunInfo) -> RunInfo:
    labels = [label for label in (info.name, info.group) if label is not None]
    if not all(
        isinstance(text, str) for text in (info.id, info.project, info.uid, *info.tags, *labels)
    ):
        raise TypeError("a field is not text")
    return info


def runs_below(path: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    try:
        folder = RunFolder(path)
        # Other tools write a `run.json` too.
        if folder.exists() and (folder.journal.exists() or folder.lock.exists()):
            yield path
        elif depth:
            for child in sorted(entry.path for entry in os.scandir(path) if entry.is_dir()):
                if not Path(child).name.startswith(".") and not _leads_back(Path(child)):
                    yield from runs_below(Path(child), depth - 1)
    except OSError:
        return


def runs_called(word: str, top: Path) -> list[Path]:
    """Those below `top` that have this id, or else this name."""
    runs = list(runs_below(top))
    named = (path for path in runs if read_json(RunFolder(path).manifest).get("name") == word)
    return [path for path in runs if path.name == word] or list(named)


def _leads_back(path: Path) -> bool:
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())


def store_media(folder: RunFolder, content: bytes, suffix: str) -> str:
    """Store one item, and return its path relative to the run's folder."""
    path = folder.media / f"{hashlib.sha256(content).hexdigest()[:32]}{suffix}"
    if not folder.holds(path):
        raise OSError(f"{path} leads out of the run's folder")
    if not path.exists():
        folder.media.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(content)
    return path.relative_to(folder.path).as_posix()


def relabelling(
    name: object = None, added: Iterable[object] = (), removed: Iterable[object] = ()
) -> Relabel:
    """Raises ValueError for a label that no tracker can show."""
    labels = [*added, *removed, *([] if name is None else [name])]
    for label in labels:
        if isinstance(label, (list, tuple, set)):
            raise ValueError(f"give each label as an argument of its own, as in *{label!r}")
        if not str(label).strip():
            raise ValueError("a name or tag must not be empty")
    text = None if name is None else str(name)
    return Relabel(time.time(), text, list(map(str, added)), list(map(str, removed)))


def write_labels(folder: RunFolder, change: Relabel) -> RunInfo:
    """After the event is in the journal. `run.json` has the outcome, so a listing need not read."""
    folder.write_info(info := relabelled(folder.read_info(), change))
    return info


def relabelled(info: RunInfo, change: Relabel) -> RunInfo:
    tags = tuple(change.applied_to(info.tags))
    return dataclasses.replace(info, name=change.name or info.name, tags=tags)
