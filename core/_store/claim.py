"""Makes sure that one job at a time logs to a run."""

from __future__ import annotations

import os
import socket

from runcast._problems import RunInUseError
from runcast._store.files import read_json, write_json
from runcast._store.folder import RunFolder
from runcast._store.lock import FileLock


def claim(folder: RunFolder, family: str) -> FileLock:
    """Take the run for one `Run` object and its copies, until the lock is released."""
    lock = FileLock(folder.lock)
    if not lock.acquire():
        raise _in_use(folder)
    try:
        write_json(
            folder.writer, {"family": family, "host": socket.gethostname(), "pid": os.getpid()}
        )
    except OSError:
        lock.release()
        raise
    return lock


def check_claim(folder: RunFolder, family: str) -> None:
    """Raise if the run was last taken by anyone other than this family."""
    if read_json(folder.writer).get("family", family) != family:
        raise _in_use(folder)


def _in_use(folder: RunFolder) -> RunInUseError:
    writer = read_json(folder.writer)
    return RunInUseError(
        f"The run in {folder.path} is being written by process {writer.get('pid', '?')} on "
        f"{writer.get('host', '?')}. Stop that process or give this run another id. If both are "
        "ranks of one job, tell them apart with RUNCAST_RANK."
    )
