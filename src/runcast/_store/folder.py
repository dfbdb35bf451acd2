"""The layout of a run's folder, and the file that says which run it holds."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from runcast._errors import RuncastError
from runcast._files import read_json, write_json

FORMAT = 1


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

    def __init__(self, path: Path, id: str | None = None) -> None:
        """`id` is for a run that is made in a folder of another name, as a framework may want."""
        self.path = path
        self.id = id or path.name
        self.manifest = path / "run.json"
        self.journal = path / "journal.bin"
        self.media = path / "media"
        self.staged = path / "staged"
        self.digests = path / "digests"
        self.delivery = path / "delivery"
        self.lock = path / "writer.lock"
        self.writer = path / "writer.json"
        self.stop = path / "stop.json"
        self.companion = path / "companion.json"
        self.shared_mark = path / ".shared"

    def exists(self) -> bool:
        return self.manifest.is_file()

    def journal_size(self) -> int:
        try:
            return self.journal.stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def holds(self, path: Path) -> bool:
        """Whether a path is inside the folder, also after its links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path))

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
