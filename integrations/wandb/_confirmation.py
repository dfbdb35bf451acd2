"""Reads a run back, seldom and with one query, to learn which rows, files and config are stored.

What the server does not show at the end of a run may only be late, so it is not sent again.
"""

from __future__ import annotations

import math
import random
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runcast.backend import Context
from runcast.events import Event, Point
from runcast.integrations.wandb._config import lacking
from runcast.integrations.wandb._receipts import Receipt, Receipts
from runcast.integrations.wandb._server import Server, ServerError, View
from runcast.integrations.wandb._service import ALL_FILES

LONGEST_LAG = 600.0
"""What the server does not show this long after it was sent counts as missing."""

# 300 runs then make 60 queries a minute, of the 200 that W&B's docs have given for one key.
_CHECK_SECONDS = 300.0
_OFFLINE_CHECK_SECONDS = 30.0
# An upload takes several queries anyway, and its staged copy stays until the rows are confirmed.
_AFTER_UPLOAD_SECONDS = 30.0
_JOB_PATIENCE = 8.0
_SYNC_PATIENCE = 100.0
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 15.0
_NOT_SHOWN = "the server does not show it yet"
_jitter = random.SystemRandom()


def patience_of(context: Context) -> float:
    """How long to wait for the server: briefly in a job, whose exit waits, and longer in `sync`."""
    return _JOB_PATIENCE if context.origin.is_this_job else _SYNC_PATIENCE


@dataclass
class _Item:
    """A media item or hyperparameters that the SDK has. Only the backend's thread uses it."""

    event: Event
    files: dict[str, str]
    """The name of each, by its key in the row. Empty for hyperparameters."""
    holds_at: float
    """The cursor stays here until the item is stored or postponed."""
    since: float


class Confirmation:
    """Owns what was sent and is not yet confirmed. Only the backend's thread uses it."""

    def __init__(self, context: Context, config: Callable[[], Mapping[str, Any]]) -> None:
        self.receipts = Receipts(context)
        self.server: Server | None = None
        self.offline_file: Path | None = None
        self.config = config
        self.error: ServerError | None = None
        """Why the last reading failed."""
        self.items: dict[int, _Item] = {}
        self.lines: deque[tuple[int, int]] = deque()
        """The positions before and after each piece of the console that may not have gone yet.

        They travel with the rows, so a later row vouches for them, or else a clean `finish`.
        """
        self.refused_lines: set[int] = set()
        self.is_left_to_owner = False
        """An offline run of the user's gets the rest at their `finish`, or the SDK's at exit."""
        self._context = context
        self._is_file_whole = False
        self._next_check = self._pause()

    @property
    def waiting_files(self) -> dict[str, dict[str, str]]:
        """The names of each postponed item's files, by its position. Its row was sent."""
        files: dict[str, dict[str, str]] = self._context.state.setdefault("files", {})
        return files

    def expect(self, event: Event, files: Mapping[str, str], holds_at: float = math.inf) -> None:
        if self.server:
            self.items[event.position] = _Item(event, dict(files), holds_at, time.monotonic())

    def postpone(self, event: Event, reason: str) -> None:
        if item := self.items.get(event.position):
            item.holds_at = math.inf
            if item.files:
                self.waiting_files[str(event.position)] = item.files
        self._context.postpone(event, reason)

    def note_failures(self, failed: Mapping[str, str]) -> set[str]:
        """Takes the SDK's failed files, with the reasons. Returns those that are not ours."""
        others = set(failed) - {ALL_FILES}
        for position, item in list(self.items.items()) if failed else ():
            names = item.files.values()
            others -= set(names)
            reason = next((failed[name] for name in names if name in failed), None)
            if reason or (item.files and ALL_FILES in failed):
                self.postpone(item.event, reason or failed[ALL_FILES])
                if reason and reason.startswith("413"):
                    self._context.give_up(item.event, reason)
                del self.items[position]
        return others

    def note_upload(self) -> None:
        self._next_check = min(self._next_check, time.monotonic() + _AFTER_UPLOAD_SECONDS)

    def stored(self) -> int | None:
        if self.is_left_to_owner:
            return None
        if time.monotonic() > self._next_check and not self._is_settled():
            self._check_in_passing()
        while self.lines and self.lines[0][1] < self.receipts.confirmed.position:
            self.lines.popleft()
        limits = [item.holds_at for item in self.items.values()]
        limits += [self.lines[0][0]] if self.lines else []
        # Offline, only a later receipt or the file's end shows that an upload is in it.
        if not self.receipts.is_all_confirmed or (self.offline_file and not self._is_file_whole):
            limits.append(self.receipts.confirmed.position)
        limit = min(limits, default=math.inf)
        return None if limit == math.inf else int(limit)

    def read_file(self, is_whole: bool) -> None:
        assert self.offline_file
        self.receipts.confirm_offline(self.offline_file, is_whole)
        self._is_file_whole, state = is_whole, self._context.state
        # A later session cannot tell that these files are whole, and would doubt their last row.
        self.receipts.confirmed = max(self.receipts.confirmed, Receipt(*state.get("whole", ())))
        if is_whole:
            state["whole"] = list(self.receipts.confirmed)

    def read(self) -> View | None:
        assert self.server
        items = list(self.items.values())
        files = {name for item in items for name in item.files.values()}
        with_config = any(not item.files for item in items)
        if view := self.server.view(files, with_config):
            self._postpone_dropped_rows(self.server, view)
            self.receipts.confirm(view)
            has_config = with_config and not lacking(self.config(), view.config)
            for position, item in list(self.items.items()):
                if view.files.issuperset(item.files.values()) if item.files else has_config:
                    del self.items[position]
                    # Any other record of a media item is of a part that was given up.
                    if self.waiting_files.pop(str(position), None) or not item.files:
                        self._context.mark_stored(item.event)
        return view

    def wait_for(
        self, condition: Callable[[View | None], bool], seconds: float | None = None
    ) -> bool:
        """Reads with growing pauses."""
        deadline = time.monotonic() + (patience_of(self._context) if seconds is None else seconds)
        pause = _FIRST_PAUSE
        while True:
            try:
                view, self.error = self.read(), None
                if condition(view):
                    return True
            except ServerError as error:
                self.error, pause = error, max(pause, error.retry_after)
            if time.monotonic() + pause > deadline:
                return False
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def settle(self, seconds: float | None = None) -> None:
        """After `finish`. Items that the server still does not show are postponed."""
        if self.offline_file:
            self.read_file(is_whole=True)
        elif not self._is_settled():
            self.wait_for(lambda view: self._is_settled(), seconds)
        for item in self.items.values():
            self.postpone(item.event, str(self.error or _NOT_SHOWN))
        self.items.clear()

    def _postpone_dropped_rows(self, server: Server, view: View) -> None:
        """A service that cannot write its log, as on a full disk, drops some rows in silence.

        The last receipt then counts more rows than the server has. Only when that shortfall has
        grown is the whole history read.
        """
        context, last = self._context, self.receipts.of(view.last_row)
        if (shortfall := last.rows - view.rows) <= context.state.get("shortfall", 0):
            return
        rows = [self.receipts.event_of(row) for row in server.history(view)]
        shown = set(rows)
        if len(rows) < view.rows or self.receipts.event_of(view.last_row) not in shown:
            raise ServerError("the server does not yet show the whole history")
        context.state["shortfall"] = shortfall
        for event in context.history(last.position):
            if isinstance(event, Point) and event.position not in shown:
                self.items.pop(event.position, None)
                self.waiting_files.pop(str(event.position), None)
                context.postpone(event, "the SDK dropped its row, as when the disk is full")

    def _is_settled(self) -> bool:
        return self.receipts.is_all_confirmed and not self.items

    def _check_in_passing(self) -> None:
        self._next_check = self._pause()
        if self.offline_file:
            self.read_file(is_whole=False)
            return
        try:
            self.read()
        except ServerError as error:
            # The SDK rides out an outage by itself, and in silence.
            if self.error:
                message = f"{error}. The run is kept, and delivery goes on when it can."
                self._context.notice(message, topic="outage")
            self.error = error
            return
        self.error = None
        for item in [i for i in self.items.values() if time.monotonic() - i.since > LONGEST_LAG]:
            self.postpone(item.event, "the server does not show it")
            del self.items[item.event.position]

    def _pause(self) -> float:
        """Runs that start together must not ask together."""
        seconds = _CHECK_SECONDS if self.server else min(_CHECK_SECONDS, _OFFLINE_CHECK_SECONDS)
        return time.monotonic() + seconds * _jitter.uniform(0.8, 1.2)
