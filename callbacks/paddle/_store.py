"""A folder of Paddle checkpoints in which a kill at any moment leaves only whole ones.

A checkpoint is several files, so its `.json` record is what makes it exist: that is written last
and removed first. Rank zero writes them, on the thread that trains.
"""

from __future__ import annotations

import dataclasses
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from runcast.adapter import ResumePoint
from runcast.callbacks._helpers import read_json, write_json

SUFFIXES = (".pdparams", ".pdopt", ".pdscaler")


@dataclasses.dataclass(frozen=True)
class Record:
    """What the `.json` file beside a checkpoint says of it."""

    name: str
    step: int
    epoch: int
    project: str | None
    run_id: str | None
    monitor: str | None = None
    score: float | None = None
    saved_at: float = dataclasses.field(default_factory=time.time)

    @classmethod
    def at(cls, point: ResumePoint, name: str, epoch: int) -> Record:
        return cls(name, point["step"], epoch, point["project"], point["id"])

    @property
    def resume_point(self) -> ResumePoint | None:
        """None if no run saved it."""
        if self.project is None or self.run_id is None:
            return None
        return ResumePoint(project=self.project, id=self.run_id, step=self.step, position=0)

    def write_to(self, folder: Path) -> None:
        """Call it once the checkpoint's files are in place."""
        write_json(folder / f"{self.name}.json", {"runcast": dataclasses.asdict(self)})


def files_of(prefix: str) -> list[str]:
    return [prefix + suffix for suffix in SUFFIXES if os.path.exists(prefix + suffix)]


def prefix_of(path: str | os.PathLike[str]) -> Path:
    """A checkpoint's prefix, from that or from any of its files."""
    return Path(re.sub(r"\.(pdparams|pdopt|json)$", "", os.path.expanduser(path)))


def record_of(prefix: Path) -> Record | None:
    """None if the checkpoint is not whole, or was saved by other code."""
    return next((one for one in records_in(prefix.parent) if one.name == prefix.name), None)


def records_in(folder: Path) -> list[Record]:
    """The whole checkpoints, the oldest first."""
    found = []
    for path in folder.glob("*.json"):
        fields = read_json(path).get("runcast")
        if isinstance(fields, dict) and files_of(str(folder / path.stem)):
            found.append(Record(**{**fields, "name": path.stem}))
    return sorted(found, key=lambda record: record.saved_at)


def save_whole(folder: Path, record: Record, write: Callable[[str], None]) -> None:
    """`write` is given a prefix to write its files under."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
        write(os.path.join(scratch, record.name))
        drafts = sorted(Path(scratch).iterdir())
        for draft in drafts:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        remove_save(folder / record.name)
        for draft in drafts:
            draft.replace(folder / draft.name)
    record.write_to(folder)


def remove_save(prefix: Path) -> None:
    for suffix in (".json", *SUFFIXES):
        Path(f"{prefix}{suffix}").unlink(missing_ok=True)
