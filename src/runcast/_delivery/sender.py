"""Hands a journal to one backend from its `open` to its `close`, and moves the cursor behind it."""

from __future__ import annotations

import time
from collections.abc import Callable

from runcast._delivery.cursor import Cursor, discard_stored_copies
from runcast._delivery.resending import Resender
from runcast._errors import log
from runcast._store.best import RunningSummary
from runcast._store.folder import RunFolder, relabelled
from runcast._store.hashing import hashed_once
from runcast._store.index import JournalIndex
from runcast._store.journal import make_durable, read_batches
from runcast._threads import deadline_in
from runcast._values.redaction import redact_text
from runcast.backend import Backend, Context
from runcast.events import Console, Event, Relabel, Status, Upload

_BATCH_BYTES = 256 << 10
# Working it out can mean reading the journal again, which gets a fiftieth of the time.
_REST = 50
_NOT_WORTH_A_REST = 0.05


class JournalSender:
    """Owns one opening of a backend, on its worker's thread. After an error there is a new one."""

    def __init__(
        self,
        backend: Backend,
        context: Context,
        cursor: Cursor,
        folder: RunFolder,
        index: JournalIndex,
        ahead: JournalIndex,
    ) -> None:
        self._backend, self._context, self._cursor = backend, context, cursor
        self._folder, self._index, self._ahead = folder, index, ahead
        self._saved_unstored = dict(cursor.unstored)

    def open(self, announce: Callable[[str], None]) -> None:
        backend, cursor = self._backend, self._cursor
        log.debug("%s: opening %s at %d", backend.name, cursor.destination, cursor.position)
        if place := backend.open(self._context):
            announce(f"{backend.name}: {place}")
            cursor.note_place(redact_text(place))
        self.sent = cursor.position
        """The position up to which the backend has been given events."""
        self._resender = Resender(backend, self._context, cursor, self._folder, self._index)
        summary = RunningSummary(self._index, self._folder.journal)
        self._summary = SummarySender(backend, self._context, summary)

    def send_batch(self, stop: int) -> bool:
        """Returns whether there was one before `stop`. `advance` moves the cursor after it."""
        found = next(read_batches(self._folder.journal, self.sent, stop, _BATCH_BYTES), [])
        batch = [hashed_once(self._folder, e) if isinstance(e, Upload) else e for e in found]
        if batch:
            self._index.extend(batch)
            self._summary.note(batch)
            for change in (event for event in batch if type(event) is Relabel):
                self._context.run = relabelled(self._context.run, change)
            self._write(batch)
            self._resender.forget_superseded(batch)
            self.sent = batch[-1].position
        return bool(batch)

    def advance(self, ended: Status | None = None) -> None:
        """Move the cursor past what is known to be stored."""
        stored, sent = self._backend.stored(), self.sent
        self._save(sent if stored is None else max(self._cursor.position, min(stored, sent)), ended)

    def resend_if_due(self) -> None:
        self._resender.try_if_due(self.sent)
        self._save(self._cursor.position, self._cursor.ended)

    def flush(self) -> None:
        self._summary.send()
        self._backend.flush()
        self.advance()

    def send_the_rest(self, seconds: float) -> None:
        """Before `close`: the summary, and for about `seconds` the items that wait."""
        self._summary.send(is_last=True)
        self._resender.try_last_time(self.sent, seconds)

    def close(self, status: Status | None) -> None:
        try:
            self._backend.close(status)
        finally:
            self._save(self._cursor.position, self._cursor.ended)

    def _write(self, batch: list[Event]) -> None:
        # A server cannot take a point back, so it is spared those that are superseded already.
        if self._ahead.rewinds:
            batch = [event for event in batch if not self._ahead.supersedes(event)]
        if not self._backend.shows_console:
            batch = [event for event in batch if type(event) is not Console]
        if batch:
            self._backend.write(list(self._context._as_shown(batch)))

    def _save(self, position: int, ended: Status | None) -> None:
        cursor = self._cursor
        saved = (cursor.position, cursor.ended, self._saved_unstored)
        if (position, ended, cursor.unstored) == saved:
            return
        # After a power cut, a cursor beyond the journal's end would skip what is logged next.
        make_durable(self._folder.journal)
        cursor.position, cursor.ended = position, ended
        cursor.save()
        self._saved_unstored = dict(cursor.unstored)
        discard_stored_copies(self._folder, self._index)


class SummarySender:
    """Owns what one open backend was last given of the summary, on that backend's thread."""

    def __init__(self, backend: Backend, context: Context, summary: RunningSummary) -> None:
        self._backend, self._context, self._summary = backend, context, summary
        self.note = summary.note
        self._sent: dict[str, float] | None = None
        self._rests_until = 0.0

    def send(self, *, is_last: bool = False) -> None:
        started = time.monotonic()
        is_resting = started < self._rests_until and self._summary.needs_reading
        if not self._summary.is_in_use or (is_resting and not is_last):
            return
        values = self._context._with_earlier_best(self._summary.values())
        if (seconds := time.monotonic() - started) > _NOT_WORTH_A_REST:
            self._rests_until = deadline_in(_REST * seconds)
        if values != self._sent or is_last:
            self._backend.write_summary(values)
            self._sent = values
