"""Puts events in a run's journal, whatever state the disk is in.

Scalars are written at once. Media is encoded in one background thread, behind a queue that is
bounded in bytes; that thread also makes the journal durable on a timer. While the disk is full,
records wait in memory, up to a limit, and go out in order when there is room again.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable

from runcast._problems import Problems, describe
from runcast._store.folder import RunFolder
from runcast._store.journal import JournalWriter, make_durable

QUEUE_BYTES = 256 << 20
BACKLOG_BYTES = 16 << 20

_SYNC_SECONDS = 5.0


def report_disk_trouble(problems: Problems, folder: RunFolder, error: OSError) -> None:
    problems.report_later(
        f"Cannot write to {folder.path} ({describe(error)}). Free some space or mend its "
        "permissions. Until then metrics wait in memory, and media is dropped.",
        topic="disk",
    )


class Backlog:
    """Records that are not in a journal yet."""

    def __init__(self, problems: Problems) -> None:
        self.records: deque[bytes] = deque()
        self._bytes = 0
        self._problems = problems

    def add(self, record: bytes) -> None:
        self.records.append(record)
        self._bytes += len(record)
        while self._bytes > BACKLOG_BYTES and len(self.records) > 1:
            self._bytes -= len(self.records.pop())
            self._problems.report_later(
                f"Over {BACKLOG_BYTES >> 20} MiB of events are waiting for the disk. "
                "New ones are dropped until it can be written again."
            )

    def write_to(self, journal: JournalWriter) -> None:
        while self.records:
            journal.append(self.records[0])
            self._bytes -= len(self.records.popleft())

    def report(self, folder: RunFolder, error: OSError) -> None:
        report_disk_trouble(self._problems, folder, error)


class Scribe:
    def __init__(
        self, folder: RunFolder, backlog: Backlog, problems: Problems, on_timer: Callable[[], None]
    ) -> None:
        self._on_timer = on_timer
        self._folder = folder
        self._backlog = backlog
        self._problems = problems
        self._journal = JournalWriter(folder.journal)
        self._writing = threading.RLock()
        self._is_closed = False
        self._jobs: deque[tuple[int, Callable[[], None]]] = deque()
        self._queued_bytes = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="runcast-journal", daemon=True).start()

    def append(self, record: bytes | None) -> None:
        """Write whatever is waiting, and then `record`."""
        with self._writing:
            if self._is_closed:
                return
            try:
                if self._backlog.records:
                    self._backlog.write_to(self._journal)
                if record is not None:
                    self._journal.append(record)
            except OSError as error:
                if record is not None:
                    self._backlog.add(record)
                self._backlog.report(self._folder, error)

    def submit(self, what: str, size: int, make_record: Callable[[RunFolder], bytes]) -> None:
        """Append what `make_record` returns, in the background. A full queue makes this wait."""

        def job() -> None:
            try:
                self.append(make_record(self._folder))
            except OSError as error:
                self._backlog.report(self._folder, error)
            except Exception as error:
                self._problems.report_later(f"Cannot log {what}: {describe(error)}", topic=what)

        with self._changed:
            self._changed.wait_for(
                lambda: not self._jobs or self._queued_bytes + size <= QUEUE_BYTES
            )
            self._enqueue(size, job)

    def after_media(self, action: Callable[[], None]) -> None:
        """Do something once the queue is worked off: now if it is empty. It never waits."""
        with self._changed:
            if self._jobs:
                self._enqueue(0, action)
                return
        action()

    def wait_for_media(self, timeout: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs, timeout)

    def sync(self) -> None:
        self.append(None)
        with contextlib.suppress(OSError):
            make_durable(self._folder.journal)

    def close(self) -> None:
        with self._writing:
            self._is_closed = True
            self._journal.close()
        with self._changed:
            self._changed.notify_all()

    def _enqueue(self, size: int, job: Callable[[], None]) -> None:
        self._jobs.append((size, job))
        self._queued_bytes += size
        self._changed.notify_all()

    def _work(self) -> None:
        next_sync = time.monotonic() + _SYNC_SECONDS
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed, _SYNC_SECONDS)
            if self._jobs:
                self._jobs[0][1]()
                with self._changed:
                    self._queued_bytes -= self._jobs.popleft()[0]
                    self._changed.notify_all()
            if time.monotonic() >= next_sync and not self._is_closed:
                next_sync = time.monotonic() + _SYNC_SECONDS
                self._on_timer()
