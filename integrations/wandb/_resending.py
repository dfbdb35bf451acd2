"""Sends postponed and missing items again, without doubling a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from runcast.backend import Context, UnavailableError
from runcast.events import Event, Hparams, Media, Point, Upload
from runcast.integrations.wandb._config import config_of
from runcast.integrations.wandb._recovery import send_apart
from runcast.integrations.wandb._server import ServerError
from runcast.integrations.wandb._session import Session, text_of
from runcast.integrations.wandb._sessions import Sessions
from runcast.integrations.wandb._verify import stored_rows

_SENT_AGAIN = "it was sent again, and the server does not show it yet"


class Resending:
    """Owns nothing but its view of one open backend, on that backend's thread.

    `live` gives the open session, and starts one if there is none.
    """

    def __init__(self, context: Context, sessions: Sessions, live: Callable[[], Session]) -> None:
        self._context, self._sessions, self._live = context, sessions, live
        self._confirmation = sessions.confirmation

    def resend(self, batch: Sequence[Event]) -> None:
        confirmation, sessions = self._confirmation, self._sessions
        left: list[Event] = [e for e in batch if isinstance(e, (Point, Hparams, Upload))]
        if sessions.current is None:
            left = self._not_shown(left)
        for event in [event for event in left if confirmation.expects(event)]:
            confirmation.postpone(event, _SENT_AGAIN)  # The SDK is still at it.
            left = [other for other in left if other is not event]
        points = [event for event in left if isinstance(event, Point)]
        unknown = [e for e in points if str(e.position) not in confirmation.waiting_files]
        for event in left:
            if isinstance(event, Hparams):
                self._live().send_config()
                self._live().note_hparams(event)
                self._postpone_if_sent(event)
            elif isinstance(event, Media) and str(event.position) in confirmation.waiting_files:
                names = confirmation.waiting_files[str(event.position)]
                self._live().send_files(event, names)
                self._postpone_if_sent(event)
        for event in batch:
            if text_of(event):
                self._live().send_monitoring(event)
        if uploads := [event for event in left if isinstance(event, Upload)]:
            self._live().artifacts.log_again(uploads)
            self._context.save_state()
        if unknown and confirmation.server is None:
            for event in unknown:  # Offline, only an item that was never sent is on the record.
                self._live().send_row(event)
        elif unknown:
            self._resend_points(unknown)

    def _not_shown(self, events: list[Event]) -> list[Event]:
        """With no session open, the server is asked first: an item may only have been late."""
        confirmation = self._confirmation
        known = confirmation.waiting_files
        is_cut = any(isinstance(e, Hparams) for e in events) and config_of(self._context, {})[1]
        asked = [
            e for e in events if str(e.position) in known or (isinstance(e, Hparams) and not is_cut)
        ]
        for event in asked:
            confirmation.expect(event, known.get(str(event.position), {}))
        if asked or not confirmation.receipts.is_all_confirmed:
            confirmation.wait_for(lambda view: confirmation.receipts.is_all_confirmed)
        shown = {event.position for event in asked if not confirmation.expects(event)}
        left = [event for event in events if event.position not in shown]
        confirmation.forget()
        if confirmation.error or not confirmation.receipts.is_all_confirmed:
            reason = str(confirmation.error or "the server does not yet show all that it was sent")
            for event in left:
                self._context.postpone(event, reason)
            return []
        return left

    def _resend_points(self, points: list[Point]) -> None:
        """Only the whole history tells whether these have a row."""
        confirmation, sessions = self._confirmation, self._sessions
        assert confirmation.server
        if sessions.current and not sessions.is_adopted:
            sessions.finish(None)
        try:
            view = confirmation.read()
            if view is None or not confirmation.receipts.is_all_confirmed or sessions.is_adopted:
                raise ServerError("the server does not yet show all that it was sent")
            positions = {point.position for point in points}
            stored = stored_rows(self._context, confirmation.server, view, positions)
        except (ConnectionError, UnavailableError) as error:
            for point in points:
                self._context.postpone(point, str(error))
            return
        missing = [point for point in points if point.position not in stored]
        send_apart(self._context, sessions, missing, are_late=True)
        if sessions.last_sent and not confirmation.receipts.is_all_confirmed:
            for point in missing:
                self._context.postpone(point, _SENT_AGAIN)
        for point in points:
            if isinstance(point, Media) and stored.get(point.position):
                self._live().send_files(point, stored[point.position])
                self._postpone_if_sent(point)

    def _postpone_if_sent(self, event: Event) -> None:
        if self._confirmation.expects(event):
            self._confirmation.postpone(event, _SENT_AGAIN)
