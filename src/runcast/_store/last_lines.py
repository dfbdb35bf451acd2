"""What a process leaves if it dies with no exception: its last lines, and where it crashed."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runcast._files import IS_WINDOWS
from runcast._hooks.crashes import stop_tracing_in, trace_crashes_in
from runcast._hooks.imports import import_safely
from runcast._machine.load import count_of_kills
from runcast._store.lock import FileLock, is_locked
from runcast._values.redaction import redact_text
from runcast.events import Console, Failure

_FATAL = re.compile("(Fatal Python error: |Windows fatal exception: )")
_MOST_BYTES = 1 << 20
_DELETING_SECONDS = 0.1


class LastLines:
    """Owns one process's file, and a lock on it by which others know that the process lives."""

    def __init__(self, folder: Path, *, traces_crashes: bool) -> None:
        self.path = folder / f"{process_name()}.txt"
        self._lock = FileLock(self.path)
        self._lock.acquire()
        if traces_crashes and self._lock.file:
            trace_crashes_in(self._lock.file)

    def write(self, text: str) -> None:
        """Any thread may call it."""
        if file := self._lock.file:
            with contextlib.suppress(OSError, ValueError):
                file.write(text.encode(errors="backslashreplace"))

    def clear(self) -> None:
        if file := self._lock.file:
            with contextlib.suppress(OSError, ValueError):
                file.truncate(0)

    def close(self) -> None:
        if file := self._lock.file:
            stop_tracing_in(file)
            self._lock.delete()
            remove(self.path)


def process_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"


def host_of(path: Path) -> str:
    return path.stem.rsplit("-", 2)[0]


def is_gone(path: Path) -> bool | None:
    """Whether the file's process is. None if it is on another machine, and no lock says no."""
    locked, pid = is_locked(path), path.stem.rsplit("-", 2)[-2:][0]
    if locked or host_of(path) != socket.gethostname():
        return False if locked else None
    if locked is False and not IS_WINDOWS:
        return True
    has_pid = pid.isdecimal() and import_safely("psutil").pid_exists(int(pid))
    if has_pid and locked is False:
        time.sleep(_DELETING_SECONDS)  # There a process that ends well lets go before it deletes.
    return locked is False or not has_pid


def has_died(path: Path, silent_seconds: float) -> bool:
    """Of a file that its process locks, keeps recent, and deletes as it ends."""
    with contextlib.suppress(OSError):
        is_silent, gone = time.time() - path.stat().st_mtime > silent_seconds, is_gone(path)
        return (is_silent if gone is None else gone) and path.exists()
    return False


def remove(*paths: Path) -> None:
    """With their folder, if that leaves it empty."""
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            path.parent.rmdir()


def last_words(path: Path, at: float, memory_kills: Sequence[Any]) -> tuple[Console, Failure]:
    """Of a process that has died, and was last heard of `at` that time."""
    text = ""
    with contextlib.suppress(OSError), path.open("rb") as file:
        text = file.read(_MOST_BYTES).decode(errors="replace")
    lines, is_fatal, trace = [*_FATAL.split(text, 1), "", ""][:3]
    kind, message = "Killed", "the process was killed, or its machine went down"
    if is_fatal:
        kind, message = "Crashed", trace.partition("\n")[0]
    elif host_of(path) == socket.gethostname() and _has_grown(memory_kills):
        message = "the process was killed, probably for memory: its cgroup has counted such a kill"
    trace = redact_text(is_fatal + _crashed_thread_first(trace)).rstrip()
    death = Failure(at, kind, message, trace, host=host_of(path))
    return Console(at, redact_text(lines).rstrip("\n")), death


def _crashed_thread_first(trace: str) -> str:
    """And less runcast's own, which only wait."""
    title, *threads = trace.split("\n\n")
    crashed = [thread for thread in threads if thread.startswith("Current thread")]
    others = (t for t in threads if t not in crashed and f"runcast{os.sep}_threads.py" not in t)
    return "\n\n".join([title, *crashed, *others])


def _has_grown(memory_kills: Sequence[Any]) -> bool:
    match memory_kills:
        case [str(path), int(before)]:
            return (count_of_kills(path) or 0) > before
    return False
