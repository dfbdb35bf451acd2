"""Offers a backend the items that it has postponed or that `sync --verify` finds missing."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Sequence

from runcast._delivery.cursor import Cursor
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.journal import read_event_ending_at
from runcast._store.unstored import Unstored, kind_of
from runcast._threads import deadline_in
from runcast._values.redaction import redact_text
from runcast.backend import Backend, Context
from runcast.events import Checkpoint, End, Event, Relabel, Rewind, Upload

_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 300.0
_LAST_PAUSE = 1.5
_FIRST_BATCH = 16
_LARGEST_BATCH = 4096


class Resender:
    """Owns the backoff of one open backend's postponed items, on that backend's thread."""

    def __init__(
        self,
        backend: Backend,
        context: Context,
        cursor: Cursor,
        folder: RunFolder,
        index: JournalIndex,
    ) -> None:
        self._backend, self._context, self._cursor = backend, context, cursor
        self._folder, self._index = folder, index
        self._pause = _FIRST_PAUSE
        self._next_round: float | None = 0.0 if cursor.waiting() else None

    def forget_superseded(self, batch: Sequence[Event]) -> None:
        """A tracker does not lack a point that a rewind in this batch has dropped from the run."""
        if any(type(event) is Rewind for event in batch):
            for position, item in list(self._cursor.unstored.items()):
                event = None if item.until else read_event_ending_at(self._folder.journal, position)
                if event and self._index.supersedes(event):
                    del self._cursor.unstored[position]

    def try_if_due(self, sent: int) -> None:
        """While the run lasts. A round ends at the first batch of which nothing is stored."""
        if not self._cursor.waiting():
            self._pause, self._next_round = _FIRST_PAUSE, None
        elif self._next_round is None:
            self._next_round = deadline_in(self._pause)
        elif (started := time.monotonic()) >= self._next_round:
            has_stored = self._round(sent, patience=0)
            self._pause = _FIRST_PAUSE if has_stored else min(2 * self._pause, _LONGEST_PAUSE)
            # A store that hangs holds the curves up meanwhile, so it gets a tenth of the time.
            self._next_round = deadline_in(max(self._pause, 9 * (time.monotonic() - started)))

    def try_last_time(self, sent: int, seconds: float) -> None:
        """Before the tracker's run is closed. It stops after `seconds` without a success."""
        deadline = deadline_in(seconds)
        for pause in (0, _LAST_PAUSE / 3, _LAST_PAUSE):
            if not self._cursor.waiting() or (pause and deadline_in(pause) > deadline):
                return
            time.sleep(pause)
            if self._round(sent, patience=seconds):
                deadline = deadline_in(seconds)

    def _round(self, sent: int, patience: float) -> bool:
        """Those that failed longest ago come first, so that a few bad ones block no others."""
        positions = [position for position in self._cursor.waiting() if position <= sent]
        has_stored, size, deadline = False, _FIRST_BATCH, deadline_in(patience)
        while positions:
            batch, positions = sorted(positions[:size]), positions[size:]
            if self._resend(batch):
                has_stored, deadline = True, deadline_in(patience)
                size = min(2 * size, _LARGEST_BATCH)
            elif time.monotonic() >= deadline:
                break
        return has_stored

    def _resend(self, positions: list[int]) -> bool:
        unstored = self._cursor.unstored
        before = {position: unstored[position] for position in positions if position in unstored}
        found = {
            position: read_event_ending_at(self._folder.journal, position) for position in before
        }
        for position in [position for position, event in found.items() if event is None]:
            reason = "its record in the journal is damaged"
            unstored[position] = before[position]._replace(state="given up", reason=reason)
        events = [event for event in found.values() if event and self._is_wanted(event)]
        if events:
            self._backend.resend([self._without_overridden(event) for event in events])
        # Postponing an item again puts a new record in the place of the old one.
        stored = [p for p, item in before.items() if unstored.get(p, item) is item]
        for position in stored:
            unstored.pop(position, None)
        return bool(stored)

    def _is_wanted(self, event: Event) -> bool:
        """A rewind, or `keep=` and the checkpoints that are stored by now, may have dropped it."""
        if not isinstance(event, Checkpoint):
            return not self._index.supersedes(event)
        stored = [c for c in self._index.checkpoints if self._cursor.has(c.position)]
        return not stored or all(c.id != event.id for c in self._context.surplus(stored[-1]))

    def _without_overridden(self, event: Event) -> Event:
        """What comes late must not undo a newer name or tag, or take "latest" back."""
        if isinstance(event, Relabel):
            newer = [other for other in self._index.relabels if other.position > event.position]
            tags = {tag for other in newer for tag in (*other.added, *other.removed)}
            added, removed = (
                [t for t in some if t not in tags] for some in (event.added, event.removed)
            )
            name = None if any(other.name for other in newer) else event.name
            return dataclasses.replace(event, name=name, added=added, removed=removed)
        if not isinstance(event, Upload):
            return event
        if isinstance(event, Checkpoint):
            event = self._context._earlier().in_aliases(event)
        taken = {
            alias
            for later in self._index.uploads
            if later.position > event.position and type(later) is type(event)
            if isinstance(event, Checkpoint) or later.name == event.name
            for alias in later.aliases
        }
        return dataclasses.replace(event, aliases=[a for a in event.aliases if a not in taken])


def verify(backend: Backend, context: Context, cursor: Cursor) -> tuple[list[str], list[str]]:
    """Have what is missing sent again. Returns that, and what sending cannot fix, in words."""
    missing: Counter[tuple[str, str]] = Counter()
    unfixable = []
    for event, reason in backend.verify(context):
        reason = redact_text(reason)
        if event is None:
            unfixable.append(reason)
        elif isinstance(event, End):
            cursor.ended = None
            missing["status", reason] += 1
        elif event.position not in cursor.unstored:
            cursor.unstored[event.position] = Unstored("waiting", kind_of(event), reason)
            missing[kind_of(event), reason] += 1
    if cursor.position == 0:
        missing["whole run", "the tracker has lost it"] += 1
    cursor.save()
    return [f"{kind} ({count}): {reason}" for (kind, reason), count in missing.items()], unfixable
