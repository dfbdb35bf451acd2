"""Finds out which of a run's rows W&B has really stored.

The SDK has no flush, and `finish` returns normally with rows missing. So each row carries a
receipt, `<uid>@<position in the journal>;<number>/<its job's start>`. The last one is read back,
from the server or the offline file. A replay skips what is there, so it repeats nothing.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runcast.backend import Context
from runcast.events import Event
from runcast.integrations.wandb._limits import RECEIPT_KEY, STEP_KEY
from runcast.integrations.wandb._server import View

MOST_AT_ONCE = 1024
"""So many rows may be stamped before any has reached the SDK."""
_TAIL_BYTES = 4 << 20
_ANY_RECEIPT = re.compile(r"\w+@(\d+)[;\d]+/(\d+)")


class Receipt(NamedTuple):
    """How far the rows go. It never changes."""

    position: int = 0
    rows: int = 0


class Receipts:
    """Owns the last receipts that were sent and confirmed. Only the backend's thread uses it."""

    def __init__(self, context: Context) -> None:
        self._context, self._uid = context, context.run.uid
        self.note_jobs()
        # A row that comes late keeps the position before it, and has its own at the end.
        self._pattern = re.compile(rf"{re.escape(self._uid)}@(\d+);(\d+)(?:;(\d+))?(?:/(\d+))?")
        self.sent = self.confirmed = Receipt()
        self._earlier: deque[Receipt] = deque(maxlen=MOST_AT_ONCE)

    @property
    def is_all_confirmed(self) -> bool:
        return self.confirmed >= self.sent

    def note_jobs(self) -> None:
        """Before each batch, since `sync --follow` may see one job give way to the next."""
        self._jobs = [(at, round(1000 * time)) for at, time in self._context.openings]

    def stamp(self, row: dict[str, Any], event: Event) -> dict[str, Any]:
        position, rows = max(event.position, self.sent.position), self.sent.rows
        late = f";{event.position}" if position == self.sent.position else ""
        self._earlier.append(self.sent)
        self.sent = Receipt(position, rows + 1)
        return {**row, RECEIPT_KEY: f"{self._uid}@{position};{rows}{late}/{self._job_at(position)}"}

    def take_back(self) -> None:
        """The last row that was stamped has not reached the SDK, so nothing is to wait for it."""
        self.sent = self._earlier.pop()

    def event_of(self, row: Mapping[str, Any]) -> int | None:
        """The position of the event that a row of the history stands for."""
        found = self._pattern.fullmatch(str(row.get(RECEIPT_KEY)))
        is_here = found and self._shared(found[1], found[4]) == int(found[1])
        return int(found[3] or found[1]) if found and is_here else None

    def of(self, row: Any) -> Receipt:
        found = self._pattern.fullmatch(str(row.get(RECEIPT_KEY)))
        return Receipt(self._shared(found[1], found[4]), int(found[2]) + 1) if found else Receipt()

    def confirm(self, view: View) -> None:
        last, summed = self.of(view.last_row), self.of(view.summary)
        # The last row may be the user's own. The summary travels apart, and can be ahead.
        shown = last if last.rows or summed.rows > view.rows else summed
        is_hidden = RECEIPT_KEY not in {*view.last_row, *view.summary} and STEP_KEY in view.last_row
        if is_hidden and view.rows >= self.sent.rows:  # A server may hide keys that start with `_`.
            shown = self.sent
        self.confirmed = max(self.confirmed, shown)

    def confirm_offline(self, current: Path, is_whole: bool) -> None:
        """The SDK has no reader for these files, but a receipt stands in them as plain text."""
        for path in current.parent.parent.glob(f"offline-run-*/{current.name}"):
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
                found = self._pattern.findall(file.read().decode("latin-1"))
            receipts = sorted(
                {Receipt(self._shared(at, job), int(row) + 1) for at, row, _, job in found}
            )
            # The last record of a file that is still open, or was killed, may be torn.
            self.confirmed = max([self.confirmed, *(receipts if is_whole else receipts[:-1])])

    def _job_at(self, position: int) -> int:
        earlier = (job for at, job in reversed(self._jobs) if at <= position)
        return next(earlier, 0)

    def _shared(self, position: str, job: str | None) -> int:
        """A job's last rows may be lost with its disk. This journal then has others there."""
        jobs = self._jobs if job else []
        own = next((at for at, began in jobs if str(began) == job), None)
        later = (at for at, began in jobs if (began > int(job or 0) if own is None else at > own))
        return min([int(position), *later])


def check_is_latest(context: Context, view: View) -> None:
    """By the last receipt, whichever journal it is of."""
    receipts = (str(row.get(RECEIPT_KEY)) for row in (view.last_row, view.summary))
    for found in filter(None, map(_ANY_RECEIPT.fullmatch, receipts)):
        has_finished = view.state == "finished"
        context.check_is_latest(int(found[2]) / 1000, int(found[1]), has_finished=has_finished)
