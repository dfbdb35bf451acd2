"""How a run stands, found by reading only the end of its journal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

from runcast._store.folder import RunFolder, RunInfo
from runcast._store.index import JournalIndex
from runcast._store.writer import WriterInfo, status_near
from runcast.events import Status

State = Status | Literal["running", "crashed"]


@dataclass(frozen=True)
class RunSummary:
    """A snapshot of one run, as `ls` and `sync` need it."""

    info: RunInfo
    state: State
    last_step: int | None
    position: int
    """Where the last whole event ends."""
    backends: dict[str, dict[str, Any]]
    has_nan: bool = False

    @property
    def status(self) -> Status | None:
        """What a tracker is told of the end. None while the run goes on."""
        if self.state == "running":
            return None
        return "failed" if self.state == "crashed" else self.state


def summarize(folder: RunFolder) -> RunSummary:
    info, writer = folder.read_info(), WriterInfo.read(folder)
    # Before the journal is read, so that a run that ends just now is not taken for a crash.
    is_alive = writer.is_alive(folder)
    index = JournalIndex()
    if writer.position <= folder.journal_size():  # A copy of the journal may lag behind.
        index.position, index.steps.last = writer.position, writer.last_step
        index.backends = writer.backends
    skipped = index.position
    status = index.catch_up(folder.journal).status or writer.mirrored_status
    if status is None:
        status = status_near(folder, skipped, index.position)
    if not (status or is_alive):
        status = next((one for one in get_args(Status) if folder.mark_of_end(one).exists()), None)
    state: State = status or ("running" if is_alive else "crashed")
    has_nan = writer.has_nan or index.has_nan
    return RunSummary(info, state, index.steps.last, index.position, index.backends, has_nan)
