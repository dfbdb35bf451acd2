"""Compares what a tracker has with the journal, for `runcast sync --verify`."""

from __future__ import annotations

from collections import Counter

from runcast._delivery.cursor import Cursor
from runcast._store.unstored import Unstored, kind_of
from runcast._values.redaction import redact_text
from runcast.backend import Backend, Context
from runcast.events import End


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
