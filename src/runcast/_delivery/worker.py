"""Carries one journal to one backend, in a thread of its own.

It reads from the cursor, hands over a batch, and moves the cursor past what is known to be stored.
After any failure it starts again from the cursor, so a retry, a resume and a late upload are all
the same piece of code.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runcast._delivery.cursor import Cursor, copy_cursors, lock_of
from runcast._delivery.handle import DeliveryHandle
from runcast._delivery.resending import verify
from runcast._delivery.sender import JournalSender
from runcast._delivery.trust import check_links, check_places
from runcast._errors import ErrorReporter, OutdatedCopyError, RuncastError, describe, log
from runcast._hooks.imports import import_safely
from runcast._stopping import watch_for_stop
from runcast._store.appender import report_disk_error
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.journal import read_events
from runcast._store.lock import FileLock
from runcast._store.unstored import count_in_words
from runcast._threads import Notifier, deadline_in, start_thread
from runcast._values.redaction import redact_text
from runcast.backend import Backend, Context, UnavailableError
from runcast.events import Status

# Waking for each event would take the GIL from training each time.
_WAKE_SECONDS = 1.0
# Loading an SDK holds the GIL, so the call that opened the run gets to return first.
_HEAD_START_SECONDS = 0.05
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_FLUSH_SECONDS = 30.0
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_LONGEST_BACKOFF_AT_END = 2.0


@dataclass(frozen=True)
class SyncOptions:
    """What a command asks of a worker whose backend was built from a folder's options."""

    verify: bool = False
    retry: bool = False
    allowed: tuple[str, ...] = ()


class DeliveryWorker(DeliveryHandle):
    """Owns one backend, its cursor and its lock file, which only the thread `runcast-<name>` uses.

    Other threads only ask, by setting a field and waking it.
    """

    def __init__(
        self,
        backend: Backend,
        folder: RunFolder,
        errors: ErrorReporter,
        announce: Callable[[str], None],
        on_change: Callable[[], None] = lambda: None,
        *,
        may_end: bool = True,
        sync: SyncOptions | None = None,
    ) -> None:
        super().__init__(backend.name, on_change)
        self.backend = backend
        self.destination = ""
        self.is_loading = True
        self.has_opened = self.is_outdated = False
        self.missing: list[str] = []
        self.unfixable: list[str] = []
        """These two are what verifying found, in words."""
        self.horizon: Callable[[], int] = folder.journal_size
        """How far the journal may be read now."""
        self._folder = folder
        self._errors = errors
        self._announce = announce
        self._may_end = may_end
        self._sync = sync
        self._is_to_verify, self._is_to_retry = (
            bool(sync and sync.verify),
            bool(sync and sync.retry),
        )
        self._index = JournalIndex()
        self._ahead = JournalIndex()
        """Of what lay beyond the cursor at the opening, so that its rewinds are known early."""
        self._stop: int | None = None
        self._status: Status | None = None
        self._retry_seconds = self._retry_until = math.inf
        self._flushes_asked = 0
        self._watches_for_stop = False
        self._is_woken = self._is_let_go = False
        self._woken = Notifier()

    @property
    def is_ending(self) -> bool:
        return self._stop is not None

    def start(self) -> None:
        if not start_thread(self.name, self._work, self._errors):
            self.publish(is_done=True, error="Python starts no more threads")

    def ask_to_flush(self, ticket: int | None = None) -> int:
        """The delivery process gives the ticket, which counts on across its restarts."""
        self._flushes_asked = ticket = max(ticket or self._flushes_asked + 1, self._flushes_asked)
        self._wake()
        return ticket

    def ask_to_finish(self, stop: int, status: Status | None, retry_seconds: float) -> None:
        self._retry_seconds, self._retry_until = retry_seconds, deadline_in(retry_seconds)
        self._status, self._stop = status, stop
        self._wake()

    def ask_to_let_go(self) -> None:
        self._is_let_go = True
        self.ask_to_finish(0, None, 0)

    def native(self, deadline: float) -> Any:
        self.wait(deadline, lambda progress: progress.is_open or progress.error)
        if not self.progress.is_open:
            raise RuncastError(f"{self.name} is not open: {self.progress.error or 'it timed out'}")
        return self.backend.native()

    def _work(self) -> None:
        lock = FileLock(lock_of(self._folder, self.name))
        backoff = _FIRST_BACKOFF
        self._sleep(_HEAD_START_SECONDS)
        try:
            while True:
                was_ending, sent_before = self._stop is not None, self.progress.sent
                ticket = self._flushes_asked
                try:
                    self._attempt(lock)
                    return
                except OutdatedCopyError as error:
                    self.is_outdated = True
                    self.publish(error=str(error))
                    return
                except BaseException as error:  # An SDK may even call `sys.exit`.
                    self._report(error)
                    # An outage may pass while the user waits. Any other fault will not.
                    may_pass = isinstance(error, OSError) or not was_ending
                    is_final = isinstance(error, UnavailableError) or not may_pass
                    if is_final or time.monotonic() >= self._retry_until:
                        return
                self.publish(flushes=max(self.progress.flushes, ticket))
                longest = _LONGEST_BACKOFF_AT_END if was_ending else _LONGEST_BACKOFF
                has_progressed = self.progress.sent > sent_before
                backoff = _FIRST_BACKOFF if has_progressed else min(2 * backoff, longest)
                self._sleep(backoff)
        finally:
            with contextlib.suppress(OSError):
                if lock.file and (home := self._folder.home) and self._folder.is_all_at_home:
                    copy_cursors(self._folder, home, self.name)
            lock.release()
            self.publish(is_done=True)

    def _report(self, error: BaseException) -> None:
        is_final = isinstance(error, UnavailableError)
        reason = redact_text(str(error) if is_final else describe(error))
        is_missing = isinstance(error, FileNotFoundError) and str(self._folder.path) in str(error)
        if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            report_disk_error(self._errors, self._folder, error)
        elif (is_missing and not self.progress.error) or not os.path.exists(self._folder.journal):
            # The folder was deleted. The session restores it, or says what was lost.
            log.debug("%s: %s", self.name, reason, exc_info=error)
        else:
            outlook = "" if is_final else " Delivery will be tried again."
            self._errors.report_later(
                f"{self.name}: {reason.rstrip('.')}. The run is kept in {self._folder.path}."
                + outlook,
                # One outage raises many kinds of `OSError`.
                topic=(
                    self.name,
                    "OSError" if isinstance(error, OSError) else type(error).__name__,
                ),
                cause=error,
            )
        self.publish(error=reason)

    def _attempt(self, lock: FileLock) -> None:
        try:
            for module in self.backend.requires:
                import_safely(module)
        finally:
            self.is_loading = False
        name, folder = self.backend.name, self._folder
        check_links(self.backend, folder)
        self.destination = redact_text(self.backend.destination())
        # Before the lock, which cannot be taken in another user's folder.
        if self._is_complete(cursor := Cursor.load(folder, name, self.destination)):
            self._publish_result(cursor, cursor.position)
            return
        if self._sync:
            check_places(self.backend, self._sync.allowed)
        while not (self._is_let_go or lock.acquire()):
            if time.monotonic() > self._retry_until:
                raise UnavailableError("another process, or an earlier Run, is still delivering it")
            time.sleep(_FIRST_BACKOFF)
        if self._is_let_go:
            return
        if folder.home and not Cursor.all_of(folder, name):
            copy_cursors(folder.home, folder, name)
        cursor = self._load_cursor()
        sent = cursor.position if self._is_complete(cursor) else self._deliver(cursor)
        self._publish_result(cursor, sent)

    def _load_cursor(self) -> Cursor:
        """With the items that `--retry` and `--verify` want sent again."""
        cursor = Cursor.load(self._folder, self.backend.name, self.destination)
        if self._is_to_retry:
            cursor.retry_given_up(self._folder.journal)
            cursor.save()
        self._is_to_retry = False
        self._index.catch_up(self._folder.journal, cursor.position)
        self._ahead.position = max(self._ahead.position, cursor.position)
        self._ahead.catch_up(self._folder.journal, self.horizon())
        if self._is_to_verify and cursor.position:
            self.missing, self.unfixable = verify(self.backend, self._context(cursor), cursor)
        self._is_to_verify = False
        return cursor

    def _context(self, cursor: Cursor) -> Context:
        indexes = (self._index, self._ahead)
        flags = (self._may_end, self._sync is not None)
        return Context(self.name, self._folder, cursor, *indexes, self._errors, *flags)

    def _deliver(self, cursor: Cursor) -> int:
        """From `open` to `close`. Returns the last position sent."""
        context = self._context(cursor)
        sender = JournalSender(
            self.backend, context, cursor, self._folder, self._index, self._ahead
        )
        try:
            self.has_opened = True
            sender.open(self._announce)
            self.publish(is_open=True, error=None)
            if not (self._watches_for_stop or self._sync or self.is_ending):
                self._watches_for_stop = True
                watch_for_stop(self.backend, context, self._folder, self.ends_within, self._errors)
            self._follow(sender)
            # The other half of the time is for closing, so that the tracker gets its status.
            sender.send_the_rest(self._retry_seconds / 2)
        except BaseException:
            try:
                sender.close(None)
            except Exception:  # The first error is the one to report.
                log.debug("%s: cannot close after an error", self.name, exc_info=True)
            raise
        finally:
            self.publish(is_open=False)
        sender.close(self._status)
        sender.advance(self._status)
        return sender.sent

    def _publish_result(self, cursor: Cursor, sent: int) -> None:
        if cursor.position < sent:
            self.publish(error="it did not confirm that it has everything")
        elif cursor.unstored:
            self.publish(has_gaps=True, error=f"it lacks {count_in_words(*cursor.counts())}")
        else:
            self.publish(delivered=True, error=None)

    def _follow(self, sender: JournalSender) -> None:
        """Send what the journal has and gets, up to the stop."""
        pause = self.backend.flush_seconds or _FLUSH_SECONDS
        next_flush = deadline_in(pause)
        while True:
            is_last_round, ticket = self._stop is not None, self._flushes_asked
            end = self.horizon()
            while sender.send_batch(end if self._stop is None else min(end, self._stop)):
                if sender.sent > self.progress.sent:  # A replay is no progress.
                    self.publish(sent=sender.sent, error=None)
                    self._retry_until = deadline_in(self._retry_seconds)
                sender.advance()
            if is_last_round:
                return
            sender.resend_if_due()
            if ticket > self.progress.flushes or time.monotonic() > next_flush:
                sender.flush()
                self.publish(flushes=ticket)
                next_flush = deadline_in(pause)
            self._sleep(_WAKE_SECONDS)

    def _is_complete(self, cursor: Cursor) -> bool:
        """Whether the run has ended for this worker, and the tracker need not be opened."""
        is_asked_more = self._is_to_verify or (self._is_to_retry and cursor.unstored)
        if self._stop is None or is_asked_more or cursor.waiting():
            return False
        unsent = next(read_events(self._folder.journal, cursor.position, self._stop), None)
        return unsent is None and cursor.ended == self._status

    def _wake(self) -> None:
        self._is_woken = True
        self._woken.notify()

    def _sleep(self, seconds: float) -> None:
        self._woken.wait_for(lambda: self._is_woken, deadline_in(seconds))
        self._is_woken = False
