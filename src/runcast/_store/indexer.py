"""Keeps the snapshot of a journal's index close to the journal's end."""

from __future__ import annotations

from pathlib import Path

from runcast._errors import log
from runcast._store import snapshot
from runcast._store.curves import CurveIndex

# A run with very many keys has a large snapshot, which must not be most of what it writes.
_GROWTH_OVER_SIZE = 4


class Indexer:
    """Owns only when the next snapshot is due, so a session's timer and closer may both use it."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._due_at = snapshot.SMALLEST_GAIN

    def update(self, deadline: float) -> None:
        """What it has not read by the deadline is left for the next call, or for readers."""
        try:
            if self._journal.stat().st_size >= self._due_at:
                curves = CurveIndex(self._journal, deadline=deadline)
                curves.save()
                size = snapshot.snapshot_path(self._journal).stat().st_size
                growth = max(snapshot.SMALLEST_GAIN, _GROWTH_OVER_SIZE * size)
                self._due_at = curves.index.position + growth
        except OSError:  # The journal's own writes report a disk that is full or gone.
            log.debug("cannot update the index of %s", self._journal, exc_info=True)
