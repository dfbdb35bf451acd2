"""Carries one journal to one backend, in a thread of its own.

It reads from the cursor, hands over a batch, and moves the cursor past what is known to be stored.
After any failure it starts again from the cursor, so a retry, a resume and a late upload are all
the same piece of code.
"""

from __future__ import annotations

import contextlib
import errno
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from runcast._delivery.context import Context
from runcast._delivery.cursor import Cursor, lock_of
from runcast._delivery.errand import Errand
from runcast._problems import Problems, RuncastError, describe
from runcast._process.imports import import_safely
from runcast._store import staging
from runcast._store.folder import RunFolder
from runcast._store.journal import make_durable, read_events
from runcast._store.lock import FileLock
from runcast._store.overview import Overview
from runcast._store.scribe import report_disk_trouble
from runcast._values.secrets import redact_text
from runcast.backend import Backend, UnavailableError
from runcast.events import Event, Status

# Waking for each event would take the GIL from training each time.
_WAKE_SECONDS = 1.0
# Loading an SDK holds the GIL, so the call that opened the run gets to return first.
_HEAD_START_SECONDS = 0.05
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FLUSH_SECONDS = 30.0
_BATCH_BYTES = 256 << 10
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_LONGEST_BACKOFF_AT_END = 2.0


class Courier(Errand):
    def __init__(
        self,
        backend: Backend,
        folder: RunFolder,
        problems: Problems,
        announce: Callable[[str], None],
        *,
        may_end: bool = True,
        start: bool = True,
    ) -> None:
        super().__init__(backend.name)
        self.backend = backend
        self.destination = ""
        self.is_loading = True
        self.has_opened = False
        self.horizon: Callable[[], int] = folder.journal_size
        """How far the journal may be read now."""
        self._folder = folder
        self._problems = problems
        self._announce = announce
        self._may_end = may_end
        self._overview = Overview()
        self._ahead = Overview()
        """Of what lay beyond the cursor at the opening, so that its rewinds are known early."""
        self._stop: int | None = None
        self._status: Status | None = None
        self._retry_seconds = self._retry_until = math.inf
        self._flushes_asked = 0
        self._wake = threading.Event()
        if start:
            self.start()

    @property
    def is_ending(self) -> bool:
        return self._stop is not None

    def start(self) -> None:
        threading.Thread(target=self._work, name=f"runcast-{self.name}", daemon=True).start()

    def ask_to_flush(self) -> int:
        self._flushes_asked = ticket = self._flushes_asked + 1
        self._wake.set()
        return ticket

    def ask_to_finish(self, stop: int, status: Status | None, retry_seconds: float) -> None:
        self._retry_seconds, self._retry_until = retry_seconds, time.monotonic() + retry_seconds
        self._status, self._stop = status, stop
        self._wake.set()

    def native(self, deadline: float) -> Any:
        self.wait(lambda progress: progress.is_open or progress.trouble, deadline)
        if not self.progress.is_open:
            raise RuncastError(
                f"{self.name} is not open: {self.progress.trouble or 'it timed out'}"
            )
        return self.backend.native()

    def _work(self) -> None:
        lock = FileLock(lock_of(self._folder, self.name))
        backoff = _FIRST_BACKOFF
        self._wake.wait(_HEAD_START_SECONDS)
        try:
            while True:
                was_ending, sent_before = self._stop is not None, self.progress.sent
                ticket = self._flushes_asked
                try:
                    self._attempt(lock)
                    return
                except Exception as error:
                    if not self._should_retry(error, was_ending):
                        return
                self.progress.flushes = max(self.progress.flushes, ticket)
                self.notify()
                longest = _LONGEST_BACKOFF_AT_END if was_ending else _LONGEST_BACKOFF
                has_progressed = self.progress.sent > sent_before
                backoff = _FIRST_BACKOFF if has_progressed else min(2 * backoff, longest)
                self._sleep(backoff)
        finally:
            lock.release()
            self.progress.is_done = True
            self.notify()

    def _should_retry(self, error: Exception, was_ending: bool) -> bool:
        name = self.backend.name
        is_final = isinstance(error, UnavailableError)
        self.progress.trouble = redact_text(str(error) if is_final else describe(error))
        outlook = "" if is_final else " Delivery will be tried again."
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            report_disk_trouble(self._problems, self._folder, error)
        else:
            self._problems.report_later(
                f"{name}: {self.progress.trouble.rstrip('.')}. Nothing is lost: the run is kept in "
                f"{self._folder.path}.{outlook}",
                topic=(name, is_final),
            )
        self.notify()
        # An outage may pass while the user waits. Any other fault will not.
        is_worth_waiting = isinstance(error, OSError) or not was_ending
        return not is_final and is_worth_waiting and time.monotonic() < self._retry_until

    def _attempt(self, lock: FileLock) -> None:
        try:
            for module in self.backend.requires:
                import_safely(module)
        finally:
            self.is_loading = False
        while not lock.acquire():
            if time.monotonic() > self._retry_until:
                raise UnavailableError("another process is delivering this run")
            time.sleep(_FIRST_BACKOFF)
        name, folder = self.backend.name, self._folder
        self.destination = redact_text(self.backend.destination())
        cursor = Cursor.load(folder, name, self.destination)
        self._overview.catch_up(folder.journal, cursor.position)
        if self._stop is not None and self._is_complete(cursor):
            self.progress.delivered = True
            return
        try:
            self.has_opened = True
            self._ahead.position = max(self._ahead.position, cursor.position)
            self._ahead.catch_up(folder.journal, self.horizon())
            context = Context(
                name, folder, cursor, self._overview, self._ahead, self._problems, self._may_end
            )
            place = self.backend.open(context)
            if place:
                self._announce(f"{name}: {place}")
            self.progress.is_open, self.progress.trouble = True, None
            self.notify()
            sent = self._follow(cursor)
        except Exception:
            with contextlib.suppress(Exception):
                self.backend.close(None)
            raise
        finally:
            self.progress.is_open = False
        self.backend.close(self._status)
        self._advance(cursor, sent, self._status)
        self.progress.delivered = cursor.position >= sent
        self.progress.trouble = (
            None if self.progress.delivered else "it did not confirm that it has everything"
        )

    def _follow(self, cursor: Cursor) -> int:
        """Send what the journal has and gets, up to the stop. Returns the last position sent."""
        sent = cursor.position
        next_flush = time.monotonic() + _FLUSH_SECONDS
        while True:
            is_last_round, ticket = self._stop is not None, self._flushes_asked
            end = self.horizon()
            while batch := self._read_batch(sent, end):
                self._write(batch)
                sent = batch[-1].position
                if sent > self.progress.sent:  # A replay is no progress.
                    self.progress.sent, self.progress.trouble = sent, None
                    self._retry_until = time.monotonic() + self._retry_seconds
                self._advance(cursor, sent, None)
            if is_last_round:
                return sent
            if ticket > self.progress.flushes or time.monotonic() > next_flush:
                self.backend.flush()
                self._advance(cursor, sent, None)
                self.progress.flushes, next_flush = ticket, time.monotonic() + _FLUSH_SECONDS
                self.notify()
            self._sleep(_WAKE_SECONDS)

    def _write(self, batch: list[Event]) -> None:
        # A server cannot take a point back, so it is spared those that are superseded already.
        if self._ahead.rewinds:
            batch = [event for event in batch if not self._ahead.supersedes(event)]
        if batch:
            self.backend.write(batch)

    def _read_batch(self, start: int, end: int) -> list[Event]:
        batch = []
        stop = end if self._stop is None else min(end, self._stop)
        for event in read_events(self._folder.journal, start, stop):
            self._overview.apply(event)
            batch.append(event)
            if event.position - start >= _BATCH_BYTES:
                break
        return batch

    def _advance(self, cursor: Cursor, sent: int, ended: Status | None) -> None:
        stored = self.backend.stored()
        position = sent if stored is None else max(cursor.position, min(stored, sent))
        if (position, ended) == (cursor.position, cursor.ended):
            return
        # After a power cut, a cursor beyond the journal's end would skip what is logged next.
        make_durable(self._folder.journal)
        cursor.position, cursor.ended = position, ended
        cursor.save()
        self._discard_delivered_copies()

    def _discard_delivered_copies(self) -> None:
        waiting = staging.staged_ids(self._folder)
        if not waiting:
            return
        everywhere = min(
            (
                max((cursor.position for cursor in Cursor.all_of(self._folder, name)), default=0)
                for name in self._overview.backends
            ),
            default=0,
        )
        for upload in self._overview.uploads:
            if upload.id in waiting and upload.position <= everywhere:
                staging.discard(self._folder, upload.id)

    def _is_complete(self, cursor: Cursor) -> bool:
        unsent = next(read_events(self._folder.journal, cursor.position, self._stop), None)
        return unsent is None and cursor.ended == self._status

    def _sleep(self, seconds: float) -> None:
        self._wake.wait(seconds)
        self._wake.clear()
