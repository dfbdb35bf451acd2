"""Makes sure that one job at a time logs to a run, and tells others how that job stands."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from runcast._errors import RunInUseError
from runcast._files import read_json, write_json
from runcast._origin.process import Origin, current_origin
from runcast._store.folder import RunFolder
from runcast._store.lock import FileLock, is_locked

HEARTBEAT_SECONDS = 30.0
SILENCE_SECONDS = 180.0

# Someone who only looks at the lock holds it for an instant.
_PAUSES = (0.05, 0.2)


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

    @classmethod
    def read(cls, folder: RunFolder) -> WriterInfo:
        data = read_json(folder.writer)
        try:
            info = cls(**_known(cls, {**data, "origin": Origin(**_known(Origin, data["origin"]))}))
            is_sound = (
                isinstance(info.alive_at, (int, float))
                and all(isinstance(number, int) for number in (info.position, info.last_step or 0))
                and isinstance(info.uncaptured, (list, tuple))
                and all(isinstance(options, dict) for options in info.backends.values())
            )
            return info if is_sound else cls()
        except (KeyError, TypeError, AttributeError):
            return cls()

    def is_alive(self, folder: RunFolder) -> bool:
        """A lock may not reach across machines, so there a recent heartbeat counts too."""
        is_recent = time.time() - self.alive_at < SILENCE_SECONDS
        locked = is_locked(folder.lock)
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
        self.info = WriterInfo(owner_token, origin, allows_stop=allows_stop, uncaptured=uncaptured)
        self._folder = folder
        self._lock = FileLock(folder.lock)

    @property
    def is_heartbeat_due(self) -> bool:
        return time.time() - self.info.alive_at > HEARTBEAT_SECONDS

    def acquire(self) -> None:
        for pause in _PAUSES:
            if not self._lock.acquire():
                time.sleep(pause)
        if not self._lock.acquire():
            origin = WriterInfo.read(self._folder).origin
            raise RunInUseError(
                f"The run in {self._folder.path} is being written by process {origin.pid or '?'} "
                f"on {origin.host or '?'}. Stop that process or give this run another id. If both "
                "are ranks of one job, tell them apart with RUNCAST_RANK."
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


def _known(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    return {f.name: data[f.name] for f in dataclasses.fields(kind) if f.name in data}
