"""Gets a run past a row that the server refuses.

One refused request ends a session's history, and nothing says which of its rows was to blame. So
the rows that are missing are sent again in ever smaller parts, each in a session of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from runcast.backend import Context
from runcast.events import Event, Point
from runcast.integrations.wandb._session import Session

_MOST_AT_ONCE = 4096


def recover(context: Context, start: Callable[[], Session], confirmed: int, sent: int) -> None:
    """Returns once the first refused row is left out, or all that was sent has been stored."""
    rows = (event for event in context.events(confirmed, sent) if isinstance(event, Point))
    while suspects := list(itertools.islice(rows, _MOST_AT_ONCE)):
        if _try(start, suspects) is None:
            continue
        while len(suspects) > 1:
            half = len(suspects) // 2
            suspects = suspects[:half] if _try(start, suspects[:half]) else suspects[half:]
        if reason := _try(start, suspects):
            _leave_out(context, start, suspects[0], reason)
        return


def _try(start: Callable[[], Session], rows: Sequence[Event]) -> str | None:
    session = start()
    session.send(rows)
    session.finish(None)
    return session.refusal()


def _leave_out(context: Context, start: Callable[[], Session], row: Point, reason: str) -> None:
    session = start()
    session.skip(row)
    session.finish(None)
    if session.refusal():
        # It takes not even an empty row, so the fault is the server's and nothing is left out.
        raise ConnectionError(f"the server refuses all history ({reason})")
    context.refused("a row", f"{reason}, the first at step {row.step}")
