"""Sends a growing journal in pieces, and keeps their number small.

A store cannot append, and a week has a hundred thousand sendings. So small pieces are sent again
as part of one that is sixteen times as large, which happens to a byte four times at most.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path

from runcast._mirror.layout import PIECES, Piece, bytes_of, full_size
from runcast._mirror.place import Place

_GROWTH = 16


def extended(
    pieces: Sequence[Piece], journal: Path, stop: int, run: Place, job: str, *, is_last: bool
) -> list[Piece]:
    """Send the journal up to `stop`. Returns all its pieces, and deletes none of the old."""
    pieces = list(pieces)
    while span := _next_span(pieces, stop, is_last):
        content = bytes_of(journal, *span)
        if len(content) != span[1] - span[0]:
            raise FileNotFoundError(f"{journal} has been deleted or cut short")
        new = Piece(*span, zlib.crc32(content), job)
        (run / PIECES / new.name).write(content)
        pieces = [*(piece for piece in pieces if piece.stop <= new.start), new]
    return pieces


def _next_span(pieces: Sequence[Piece], stop: int, is_last: bool) -> tuple[int, int] | None:
    sent = pieces[-1].stop if pieces else 0
    small = [piece for piece in pieces if not piece.is_full]
    first = small[0].start if small else sent
    if stop <= sent and not (is_last and small[1:]):
        return None
    if is_last or stop - first >= full_size(first):
        return first, min(max(stop, sent), first + full_size(first))
    for at, piece in enumerate(small):
        if stop - piece.start >= _GROWTH * max(later.size for later in small[at:]):
            return piece.start, stop
    return sent, stop
