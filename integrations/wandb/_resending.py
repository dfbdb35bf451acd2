"""Sends again what W&B has refused, lost or put off, without doubling a row.

One refused request ends a session's history, and nothing says which of its rows was to blame. So
the rows that are missing are sent again in ever smaller parts, each in a session of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from runcast.backend import UnavailableError
from runcast.events import Event, Hparams, Media, Point, Upload
from runcast.integrations.wandb import _adoption
from runcast.integrations.wandb._config import config_of
from runcast.integrations.wandb._rows import can_stage
from runcast.integrations.wandb._server import ServerError
from runcast.integrations.wandb._session import Session, text_of
from runcast.integrations.wandb._sessions import Sessions
from runcast.integrations.wandb._verify import stored_rows

_MOST_AT_ONCE = 4096
_ABOUT_CONTENT = ("400", "413", "422")
_SENT_AGAIN = "it was sent again, and the server does not show it yet"
_NOT_ALL_SHOWN = "the server does not yet show all that it was sent"


class RecoveringSessions(Sessions):
    """Sessions that make up for what earlier ones have failed to store."""

    def live(self) -> Session:
        """The open session, with every row so far on its way."""
        refusal = None
        if session := self.current:
            if not (self.is_refused or _adoption.is_finished(session.run)):  # By the user.
                return session
            refusal = self.finish(None)
        return self.go_on(refusal)

    @property
    def is_refused(self) -> bool:
        return bool(self.current and not self.is_adopted and self.current.log.refusal())

    def go_on(self, refusal: str | None) -> Session:
        """Starts a session with all that is not confirmed, less what the server has refused."""
        if refusal:
            _check_refusal(refusal)
            if not any(isinstance(event, Point) for event in self._unconfirmed()):
                self._give_up_lines(refusal)
            self._send_apart(event for event in self._unconfirmed() if isinstance(event, Point))
        session = self.start()
        session.send(self._unconfirmed())
        return session

    def resend(self, batch: Sequence[Event]) -> None:
        confirmation, waiting = self.confirmation, self.confirmation.waiting_files
        items: list[Event] = [e for e in batch if isinstance(e, (Point, Hparams, Upload))]
        items = [event for event in items if can_stage(self.context, event)]
        if self.current is None:
            items = self._not_shown(items)
        for event in items:
            self._postpone_if_sent(event)  # The SDK is still at it.
        items = [event for event in items if event.position not in confirmation.items]
        unknown = [e for e in items if isinstance(e, Point) and str(e.position) not in waiting]
        for event in items:
            if isinstance(event, Hparams):
                self.live().send_config()
                self.live().note_hparams(event)
                self._postpone_if_sent(event)
            elif isinstance(event, Media) and str(event.position) in waiting:
                self._resend_files(event, waiting[str(event.position)])
        for event in filter(text_of, batch):
            self.live().send_monitoring(event)
        if uploads := [event for event in items if isinstance(event, Upload)]:
            self.live().artifacts.log_again(uploads)
            self.context.save_state()
        if confirmation.server is None:
            for event in unknown:  # Offline, only an item that was never sent is on the record.
                self.live().send_row(event)
        elif unknown:
            self._resend_points(unknown)

    def _unconfirmed(self) -> Iterator[Event]:
        confirmed = max(self.context.position, self.receipts.confirmed.position)
        return self.context.events(confirmed, max(confirmed, self.written))

    def _give_up_lines(self, refusal: str) -> None:
        """The request held no row, so the console is to blame, if anything of the journal is."""
        refused = self.confirmation.refused_lines
        lines = [e for e in self._unconfirmed() if text_of(e) and e.position not in refused]
        if not lines:
            raise ConnectionError(f"the server refuses the run's summary or status ({refusal})")
        for event in lines:
            refused.add(event.position)
            self.context.give_up(event, refusal)

    def _not_shown(self, events: list[Event]) -> list[Event]:
        """With no session open, the server is asked first: an item may only have been late."""
        confirmation, known = self.confirmation, self.confirmation.waiting_files
        is_cut = any(isinstance(e, Hparams) for e in events) and config_of(self.context, {})[1]
        asked = [
            e for e in events if str(e.position) in known or (isinstance(e, Hparams) and not is_cut)
        ]
        for event in asked:
            confirmation.expect(event, known.get(str(event.position), {}))
        if asked or not self.receipts.is_all_confirmed:
            confirmation.wait_for(lambda view: self.receipts.is_all_confirmed)
        shown = {event.position for event in asked} - confirmation.items.keys()
        left = [event for event in events if event.position not in shown]
        confirmation.items.clear()
        if confirmation.error or not self.receipts.is_all_confirmed:
            self._postpone(left, str(confirmation.error or _NOT_ALL_SHOWN))
            return []
        return left

    def _resend_points(self, points: list[Point]) -> None:
        """Only the whole history tells whether these have a row."""
        server = self.confirmation.server
        assert server
        if self.current and not self.is_adopted:
            self.finish(None)
        try:
            view = self.confirmation.read()
            if view is None or not self.receipts.is_all_confirmed or self.is_adopted:
                raise ServerError(_NOT_ALL_SHOWN)
            stored = stored_rows(self.context, server, view, {p.position for p in points})
        except (ConnectionError, UnavailableError) as error:
            self._postpone(points, str(error))
            return
        missing = [point for point in points if point.position not in stored]
        self._send_apart(missing, are_late=True)
        if self.last_sent and not self.receipts.is_all_confirmed:
            self._postpone(missing, _SENT_AGAIN)
        for point in points:
            if isinstance(point, Media) and stored.get(point.position):
                self._resend_files(point, stored[point.position])

    def _resend_files(self, event: Media, paths: dict[str, str]) -> None:
        self.live().send_files(event, paths)
        self._postpone_if_sent(event)

    def _postpone(self, events: Iterable[Event], reason: str) -> None:
        for event in events:
            self.context.postpone(event, reason)

    def _postpone_if_sent(self, event: Event) -> None:
        if event.position in self.confirmation.items:
            self.confirmation.postpone(event, _SENT_AGAIN)

    def _send_apart(self, rows: Iterable[Point], *, are_late: bool = False) -> None:
        """Gives up the rows that the server refuses. Late ones lie before the last row."""
        rows = iter(rows)
        while part := list(itertools.islice(rows, _MOST_AT_ONCE)):
            self._send_part(part, are_late)

    def _send_part(self, rows: Sequence[Point], are_late: bool) -> None:
        session, handed = self.start(may_end=False), []
        for row in rows:
            if are_late or row.position > self.receipts.sent.position:
                session.send_row(row)
                handed.append((row, self.receipts.sent.rows))
        if not self._finish_part():
            return
        rows = [row for row, count in handed if count > self.receipts.confirmed.rows]
        if len(rows) > 1:
            self._send_part(rows[: len(rows) // 2], are_late)
            self._send_part(rows[len(rows) // 2 :], are_late)
        elif rows:
            self._blame(rows[0])

    def _blame(self, row: Point) -> None:
        """A row is at fault only if an empty one is taken, and it is then refused once more."""
        context, confirmation, key = self.context, self.confirmation, str(row.position)
        session = self.start(may_end=False)
        confirmation.waiting_files.pop(key, None)  # It has no row.
        context.postpone(row, "the server refused it")
        context.save_state()
        session.log_row({"_timestamp": row.time}, row)  # With its receipt, no replay sends it.
        if reason := self._finish_part():
            raise ConnectionError(f"the server refuses all history ({reason})")
        self.start(may_end=False).send_row(row)
        if reason := self._finish_part():
            confirmation.waiting_files.pop(key, None)
            context.give_up(row, f"the server refused the row at step {row.step}: {reason}")
        elif self.receipts.is_all_confirmed and key not in confirmation.waiting_files:
            context.mark_stored(row)

    def _finish_part(self) -> str | None:
        if reason := self.finish(None, is_whole=False):
            _check_refusal(reason)
        return reason


def _check_refusal(reason: str) -> None:
    """Any other status, such as a proxy's 403 or 404, is about the server and may pass."""
    if not reason.startswith(_ABOUT_CONTENT):
        raise ConnectionError(f"the server refused the history ({reason})")
