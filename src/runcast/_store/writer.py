"""Makes sure that one job at a time logs to a run, and tells others how that job stands."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from runcast._errors import RunInUseError
from runcast._files import read_json, write_json
from runcast._machine.load import memory_kills
from runcast._origin.process import Origin, current_origin
from runcast._store.folder import RunFolder
from runcast._store.journal import read_events
from runcast._store.lock import FileLock, is_locked
from runcast.events import End, Start, Status

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 180.0

# More than the console output that can follow an `End` which `writer.json` points past.
_TAIL_BYTES = 512 << 10
# Someone who only looks at the lock holds it for an instant.
_LOOK_SECONDS = 0.25


@dataclass(frozen=True)
class WriterInfo:
    """What `writer.json` holds: a snapshot that spares a listing from reading the whole journal."""

    family: str | None = None
    """The owner token, under the key that format 1 gives it."""
    origin: Origin = field(default_factory=Origin)
    alive_at: float = 0.0
    position: int = 0
    """The journal is on the disk up to here, and the fields below describe that much of it."""
    last_step: int | None = None
    backends: dict[str, dict[str, Any]] = field(default_factory=dict)
    allows_stop: bool = False
    uncaptured: Sequence[str] = ()
    """What the job has left out of `capture`."""
    path: str = ""
    """The folder's, which tells it from a copy."""
    has_nan: bool = False
    ranks: Sequence[str] = ()
    """The folders in which the job's other ranks report."""
    started: float = 0.0
    """When the process did. Reports from before that are another job's."""
    memory_kills: Sequence[Any] = ()
    """The file in which the kernel counts the job's kills for memory, and the count at first."""
    mirrored_status: Status | Literal[""] | None = None
    """Only in a mirror, whose readers are spared the journal: the status at `position`."""

    @classmethod
    def read(cls, folder: RunFolder) -> WriterInfo:
        data = read_json(folder.writer)
        try:
            info = cls(**_known(cls, {**data, "origin": Origin(**_known(Origin, data["origin"]))}))
            lists = (info.uncaptured, info.ranks, info.memory_kills)
            is_sound = (
                all(isinstance(at, (int, float)) for at in (info.alive_at, info.started))
                and all(isinstance(number, int) for number in (info.position, info.last_step or 0))
                and all(isinstance(some, (list, tuple)) for some in lists)
                and all(isinstance(options, dict) for options in info.backends.values())
                and info.mirrored_status in (None, "", *get_args(Status))
            )
            return info if is_sound else cls()
        except (KeyError, TypeError, AttributeError):
            return cls()

    def is_alive(self, folder: RunFolder) -> bool:
        """A lock may not reach across machines, so there a recent heartbeat counts too."""
        is_recent = time.time() - self.alive_at < SILENCE_SECONDS
        locked = is_locked(folder.lock) if self.mirrored_status is None else None
        return bool(locked) or (is_recent and (locked is None or not self.origin.is_this_machine))


class WriterLock:
    """Owns a run's `writer.lock` and `writer.json`, for the session's timer and its closer."""

    def __init__(
        self,
        folder: RunFolder,
        owner_token: str,
        allows_stop: bool = False,
        uncaptured: Sequence[str] = (),
    ) -> None:
        origin = current_origin()
        if "arguments" in uncaptured:
            origin = dataclasses.replace(origin, arguments=())
        self.info = WriterInfo(
            owner_token,
            origin,
            allows_stop=allows_stop,
            uncaptured=uncaptured,
            path=os.path.realpath(folder.path),
            memory_kills=memory_kills(),
        )
        self._folder = folder
        self._lock = FileLock(folder.lock)

    @property
    def is_heartbeat_due(self) -> bool:
        return time.time() - self.info.alive_at > HEARTBEAT_SECONDS

    def acquire(self) -> None:
        if not self._lock.acquire_within(_LOOK_SECONDS) or self._is_written_elsewhere():
            self.release()
            origin = WriterInfo.read(self._folder).origin
            raise RunInUseError(
                f"The run in {self._folder.path} is being written by process {origin.pid or '?'} "
                f"on {origin.host or '?'}. To add to that run, give attach=True. Else stop that "
                "process, or give this run another id. If both are ranks of one job, tell them "
                "apart with RUNCAST_RANK."
            )
        with contextlib.ExitStack() as undo:
            undo.callback(self.release)
            self.publish()
            undo.pop_all()

    def publish(self, **fields: Any) -> None:
        info = dataclasses.replace(self.info, alive_at=time.time(), **fields)
        write_json(self._folder.writer, dataclasses.asdict(info))
        self.info = info

    def release(self) -> None:
        self._lock.release()

    def _is_written_elsewhere(self) -> bool:
        """Locks may be local to a node. A requeued job sees a recent heartbeat, but no next."""
        last = WriterInfo.read(self._folder)
        deadline = min(last.alive_at, time.time()) + 2 * HEARTBEAT_SECONDS
        while time.time() < deadline and not last.origin.is_this_machine:
            if status_near(self._folder, self._folder.journal_size()):
                return False
            if WriterInfo.read(self._folder).alive_at != last.alive_at:
                return True
            time.sleep(_LOOK_SECONDS)
        return False


def status_near(folder: RunFolder, position: int, stop: int | None = None) -> Status | None:
    """The journal alone decides the status, also where `writer.json` points past its `End`."""
    status = None
    for event in read_events(folder.journal, max(0, position - _TAIL_BYTES), stop):
        if isinstance(event, (Start, End)):
            status = event.status if isinstance(event, End) else None
    return status


def _known(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    return {f.name: data[f.name] for f in dataclasses.fields(kind) if f.name in data}
