"""Makes sure that one job at a time logs to a run, and tells others how that job stands."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from dataclasses import dataclass, field
from typing import Any

from runcast._problems import RunInUseError
from runcast._process.origin import Origin, current_origin
from runcast._store.files import read_json, write_json
from runcast._store.folder import RunFolder
from runcast._store.lock import FileLock, is_locked

HEARTBEAT_SECONDS = 30.0
SILENCE_SECONDS = 180.0

# Someone who only looks at the lock holds it for an instant.
_PAUSES = (0.0, 0.05, 0.2)


@dataclass(frozen=True)
class WriterNote:
    """What `writer.json` holds. It spares a listing from reading the journal through."""

    family: str | None = None
    origin: Origin = field(default_factory=Origin)
    alive_at: float = 0.0
    position: int = 0
    """The journal is on the disk up to here, and the fields below describe that much of it."""
    last_step: int | None = None
    backends: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: RunFolder) -> WriterNote:
        data = read_json(folder.writer)
        try:
            return cls(**_known(cls, {**data, "origin": Origin(**_known(Origin, data["origin"]))}))
        except (KeyError, TypeError, AttributeError):
            return cls()

    def is_alive(self, folder: RunFolder) -> bool:
        """A lock may not reach across machines, so there a recent heartbeat counts too."""
        is_recent = time.time() - self.alive_at < SILENCE_SECONDS
        locked = is_locked(folder.lock)
        return bool(locked) or (is_recent and (locked is None or not self.origin.is_this_machine))


class Claim:
    """Holds the run for one `Run` object and its copies, until it is released."""

    def __init__(self, folder: RunFolder, family: str) -> None:
        self._folder = folder
        self._lock = FileLock(folder.lock)
        if not any(time.sleep(pause) or self._lock.acquire() for pause in _PAUSES):  # type: ignore[func-returns-value]
            raise _in_use(folder)
        self.note = WriterNote(family, current_origin())
        with contextlib.ExitStack() as undo:
            undo.callback(self._lock.release)
            self.update()
            undo.pop_all()

    def update(self, **fields: Any) -> None:
        self.note = dataclasses.replace(self.note, alive_at=time.time(), **fields)
        write_json(self._folder.writer, dataclasses.asdict(self.note))

    def release(self) -> None:
        self._lock.release()


def check_claim(folder: RunFolder, family: str) -> None:
    """Raise if the run was last taken by anyone other than this family."""
    if WriterNote.read(folder).family not in (None, family):
        raise _in_use(folder)


def _in_use(folder: RunFolder) -> RunInUseError:
    origin = WriterNote.read(folder).origin
    return RunInUseError(
        f"The run in {folder.path} is being written by process {origin.pid or '?'} on "
        f"{origin.host or '?'}. Stop that process or give this run another id. If both are "
        "ranks of one job, tell them apart with RUNCAST_RANK."
    )


def _known(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    return {f.name: data[f.name] for f in dataclasses.fields(kind) if f.name in data}
