"""Finds out which of a run's rows W&B has really stored.

The SDK has no flush, and `finish` returns normally with rows missing. So each row carries a
receipt, `<uid>@<position in the journal>;<number>`, and the last receipt is read back: from the
server, or from the offline file. A replay skips what is there, so it repeats nothing.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runcast.events import Event
from runcast.integrations.wandb._limits import RECEIPT_KEY, STEP_KEY
from runcast.integrations.wandb._server import View

MOST_AT_ONCE = 1024
"""So many rows may be stamped before any has reached the SDK."""
_TAIL_BYTES = 4 << 20


class Receipt(NamedTuple):
    """How far the rows go. It never changes."""

    position: int = 0
    rows: int = 0


class Receipts:
    """Owns the last receipts that were sent and confirmed. Only the backend's thread uses it."""

    def __init__(self, uid: str) -> None:
        self._uid = uid
        # A row that comes late keeps the position before it, and has its own at the end.
        self._pattern = re.compile(rf"{re.escape(uid)}@(\d+);(\d+)(?:;(\d+))?")
        self.sent = self.confirmed = Receipt()
        self._earlier: deque[Receipt] = deque(maxlen=MOST_AT_ONCE)

    @property
    def is_all_confirmed(self) -> bool:
        return self.confirmed >= self.sent

    def stamp(self, row: dict[str, Any], event: Event) -> dict[str, Any]:
        position, rows = max(event.position, self.sent.position), self.sent.rows
        late = f";{event.position}" if position == self.sent.position else ""
        self._earlier.append(self.sent)
        self.sent = Receipt(position, rows + 1)
        return {**row, RECEIPT_KEY: f"{self._uid}@{position};{rows}{late}"}

    def take_back(self) -> None:
        """The last row that was stamped has not reached the SDK, so nothing is to wait for it."""
        self.sent = self._earlier.pop()

    def event_of(self, row: Mapping[str, Any]) -> int | None:
        """The position of the event that a row of the history stands for."""
        found = self._pattern.fullmatch(str(row.get(RECEIPT_KEY)))
        return int(found[3] or found[1]) if found else None

    def of(self, row: Any) -> Receipt:
        found = self._pattern.fullmatch(str(row.get(RECEIPT_KEY)))
        return Receipt(int(found[1]), int(found[2]) + 1) if found else Receipt()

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
            receipts = sorted({Receipt(int(position), int(row) + 1) for position, row, _ in found})
            # The last record of a file that is still open, or was killed, may be torn.
            self.confirmed = max([self.confirmed, *(receipts if is_whole else receipts[:-1])])
