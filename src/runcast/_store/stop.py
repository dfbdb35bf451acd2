"""`stop.json`: a person's request to stop, from the process that delivers to those that train."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from runcast._files import read_json, write_json
from runcast._store.folder import RunFolder


@dataclass(frozen=True)
class StopRequest:
    """It is for one job, so one that resumes the run is not stopped by it."""

    job: str
    """That job's owner token."""
    reason: str
    is_taken: bool = False
    """Whether a process of the job has begun to stop, so that no other interrupts."""

    @classmethod
    def read(cls, folder: RunFolder, job: str) -> StopRequest | None:
        try:
            data = read_json(folder.stop)
        except OSError:  # The journal's own writes report a disk that fails.
            return None
        if data.get("job") != job:
            return None
        return cls(job, str(data.get("reason")), bool(data.get("is_taken")))

    def write(self, folder: RunFolder) -> None:
        write_json(folder.stop, asdict(self))
