"""Carries one journal to one backend, in a thread of its own.

It reads from the cursor, hands over a batch, and moves the cursor past what is known to be stored.
After any failure it starts again from the cursor, so a retry, a resume and a late upload are all
the same piece of code.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable

from runcast._delivery.context import Context
from runcast._delivery.cursor import Cursor
from runcast._problems import Problems, describe
from runcast._process.imports import import_safely
from runcast._store import staging
from runcast._store.folder import RunFolder
from runcast._store.journal import make_durable, read_events
from runcast._store.lock import FileLock
from runcast._store.overview import Overview
from runcast._values.secrets import redact_text
from runcast.backend import Backend, UnavailableError
from runcast.events import Event, Status

# Waking for each event would take the GIL from training each time.
_WAKE_SECONDS = 1.0
_FLUSH_SECONDS = 30.0
_BATCH_BYTES = 256 << 10
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_LONGEST_BACKOFF_AT_END = 2.0


class Courier:
    def __init__(
        self,
        backend: Backend,
        folder: RunFolder,
        problems: Problems,
        announce: Callable[[str], None],
    ) -> None:
        self.backend = backend
        self.sent = 0
        """The position up to which the backend has been given events."""
        self.is_open = False
        self.is_done = False
        self.delivered = False
        """Whether the whole run is known to be stored."""
        self.trouble: str | None = None
        """Why the latest attempt failed, if it did."""
        self._folder = folder
        self._problems = problems
        self._announce = announce
        self._overview = Overview()
        self._stop: int | None = None
        self._status: Status | None = None
        self._retry_until = math.inf
        self._flushes_asked = self._flushes_done = 0
        self._wake = threading.Event()
        self._progress = threading.Condition()
        threading.Thread(target=self._work, name=f"runcast-{backend.name}", daemon=True).start()

    def ask_to_flush(self) -> Callable[[], bool]:
        """Ask for all that is in the journal now. Returns a test of whether that was tried."""
        self._flushes_asked = ticket = self._flushes_asked + 1
        self._wake.set()
        return lambda: self._flushes_done >= ticket

    def ask_to_finish(self, stop: int, status: Status | None, retry_until: float) -> None:
        """Ask for the journal up to `stop`, and for the tracker's run to be closed then."""
        self._status, self._retry_until, self._stop = status, retry_until, stop
        self._wake.set()

    def wait(self, until: Callable[[], bool], deadline: float) -> bool:
        """Wait for a condition, the deadline or the end of the work. Returns the condition."""
        seconds = min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
        with self._progress:
            self._progress.wait_for(lambda: self.is_done or until(), seconds)
        return until()

    def _work(self) -> None:
        lock = FileLock(self._folder.delivery / self.backend.name / "lock")
        backoff = _FIRST_BACKOFF
        try:
            while True:
                was_ending, sent_before = self._stop is not None, self.sent
                ticket = self._flushes_asked
                try:
                    self._attempt(lock)
                    return
                except Exception as error:
                    if not self._should_retry(error, was_ending):
                        return
                self._flushes_done = max(self._flushes_done, ticket)
                self._notify()
                longest = _LONGEST_BACKOFF_AT_END if was_ending else _LONGEST_BACKOFF
                backoff = _FIRST_BACKOFF if self.sent > sent_before else min(2 * backoff, longest)
                self._sleep(backoff)
        finally:
            lock.release()
            self.is_done = True
            self._notify()

    def _should_retry(self, error: Exception, was_ending: bool) -> bool:
        name = self.backend.name
        is_final = isinstance(error, UnavailableError)
        self.trouble = redact_text(str(error) if is_final else describe(error))
        outlook = "" if is_final else " Delivery will be tried again."
        self._problems.report_later(
            f"{name}: {self.trouble.rstrip('.')}. Nothing is lost: the run is kept in "
            f"{self._folder.path}.{outlook}",
            topic=(name, is_final),
        )
        self._notify()
        # An outage may pass while the user waits. Any other fault will not.
        is_worth_waiting = isinstance(error, OSError) or not was_ending
        return not is_final and is_worth_waiting and time.monotonic() < self._retry_until

    def _attempt(self, lock: FileLock) -> None:
        import_safely(*self.backend.requires)
        while not lock.acquire():
            if time.monotonic() > self._retry_until:
                raise UnavailableError("another process is delivering this run")
            time.sleep(_FIRST_BACKOFF)
        name, folder = self.backend.name, self._folder
        cursor = Cursor.load(folder, name, self.backend.destination())
        self._overview.catch_up(folder.journal, cursor.position)
        if self._stop is not None and self._is_complete(cursor):
            self.delivered = True
            return
        try:
            place = self.backend.open(Context(name, folder, cursor, self._overview, self._problems))
            if place:
                self._announce(f"{name}: {place}")
            self.is_open = True
            self._notify()
            sent = self._follow(cursor)
        except Exception:
            with contextlib.suppress(Exception):
                self.backend.close(None)
            raise
        finally:
            self.is_open = False
        self.backend.close(self._status)
        self._advance(cursor, sent, self._status)
        self.delivered = cursor.position >= sent
        self.trouble = None if self.delivered else "it did not confirm that it has everything"

    def _follow(self, cursor: Cursor) -> int:
        """Send what the journal has and gets, up to the stop. Returns the last position sent."""
        sent = cursor.position
        next_flush = time.monotonic() + _FLUSH_SECONDS
        while True:
            is_last_round, ticket = self._stop is not None, self._flushes_asked
            end = self._folder.journal.stat().st_size
            while batch := self._read_batch(sent, end):
                self.backend.write(batch)
                sent = batch[-1].position
                self.sent, self.trouble = max(self.sent, sent), None
                self._advance(cursor, sent, None)
            if is_last_round:
                return sent
            if ticket > self._flushes_done or time.monotonic() > next_flush:
                self.backend.flush()
                self._advance(cursor, sent, None)
                self._flushes_done, next_flush = ticket, time.monotonic() + _FLUSH_SECONDS
                self._notify()
            self._sleep(_WAKE_SECONDS)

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

    def _notify(self) -> None:
        with self._progress:
            self._progress.notify_all()
