"""Starts and ends the sessions in which one run reaches W&B, so that each goes on from the last.

The state's `sent` is written when a session has ended with no refusal. Until the server shows those
rows, or `LONGEST_LAG` has passed, they are neither sent again nor written over.
"""

from __future__ import annotations

import contextlib
import re
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runcast.backend import Context, UnavailableError
from runcast.events import Relabel, Status
from runcast.integrations.wandb import _adoption, _confirmation, _limits, _service
from runcast.integrations.wandb._artifacts import recall
from runcast.integrations.wandb._config import config_of
from runcast.integrations.wandb._confirmation import Confirmation, patience_of
from runcast.integrations.wandb._limits import STATUS_KEY
from runcast.integrations.wandb._receipts import Receipt, check_is_latest
from runcast.integrations.wandb._runtime import LateClock
from runcast.integrations.wandb._server import Server, ServerError, View
from runcast.integrations.wandb._session import EXIT_CODES, Session
from runcast.integrations.wandb._settings import (
    RunOptions,
    check_credentials,
    is_offline,
    sends_console,
    settings_of,
)
from runcast.integrations.wandb._start import IdTakenError, identity_of, start_run

_TRANSMIT_SECONDS = 15  # core/internal/filestream/filestream.go
_STATUS_OF_STATE = {
    "finished": "finished",
    "failed": "failed",
    "crashed": "failed",
    "killed": "interrupted",
}
_LAGGING = "the server does not yet show the rows that it was sent, so more have to wait"

_orphans: weakref.WeakSet[Any] = weakref.WeakSet()
"""Runs of the user's whose service has ended."""


def is_recent(context: Context) -> bool:
    """Whether what the last session sent may not show yet."""
    sent_at = context.state.get("sent", {}).get("time", 0)
    return bool(abs(time.time() - sent_at) < _confirmation.LONGEST_LAG)


def start_over(context: Context, reason: str) -> None:
    for key in context.state.keys() - {"run", "new_id"}:
        del context.state[key]
    if context.position:
        context.start_over(reason)


class Sessions:
    """Owns the open session, if any, from a backend's `open` to its `close`, on its thread."""

    def __init__(self, context: Context, options: RunOptions, adopted: Any) -> None:
        self.context = context
        self.current: Session | None = None
        self.run: Any = None
        """The SDK's run of the current session, or of the last."""
        self.written = context.position
        """The position up to which `write` has been given events."""
        self.summary: Mapping[str, float] | None = None
        self.confirmation = Confirmation(context, lambda: config_of(context, options.swept)[0])
        self.receipts = self.confirmation.receipts
        self._options, self._adopted = options, adopted
        self._settings = settings_of(options) if adopted is None else adopted.settings
        # The SDK captures the console of a run of the user's own.
        self._sends_console = adopted is None and sends_console(context, options, self._settings)
        self._token = ""
        self._clock = LateClock(context) if context.is_sync else None
        self._sent_at_start = Receipt()
        self._earlier_status: Status | None = None

    @property
    def is_adopted(self) -> bool:
        return self._adopted is not None and self.run is self._adopted

    @property
    def last_sent(self) -> Mapping[str, Any]:
        sent: Mapping[str, Any] = self.context.state.get("sent", {})
        return sent

    def open(self) -> None:
        """A run that W&B has been sent whole is only read, since a session would reopen it."""
        context, sent = self.context, self.last_sent
        if not is_offline(self._settings):
            check_credentials(self._settings)
            if context.state.get("run") and self._adopted is None:
                self.confirmation.server = self._server(self._settings)
                self.receipts.sent = Receipt(*sent.get("receipt", ()))
                if sent.get("is_confirmed"):
                    self.receipts.confirmed = self.receipts.sent
                if sent and self._has_everything(sent["position"]):
                    return
                if context.is_sync and not context.state.get("is_adopted"):
                    with contextlib.suppress(ServerError):  # The session meets an outage too.
                        if view := self.confirmation.server.view():
                            check_is_latest(context, view)
        try:
            self.start(may_start_over=True)
        except IdTakenError as error:
            self._take_new_id(str(error))
            self.start(may_start_over=True)

    def start(self, *, may_end: bool = True, may_start_over: bool = False) -> Session:
        """With `may_end` off, the session leaves the status of the run as it is."""
        context, adopted = self.context, self._adopted
        if adopted is not None:
            if context.state.get("run") != _address(adopted):
                context.state.pop("sent", None)
            context.state.update(run=_address(adopted), is_adopted=True)
        # If the user has finished their run, it is opened again for the rest.
        if adopted is not None and not _adoption.is_finished(adopted) and adopted not in _orphans:
            self.run = adopted
        else:
            self._wait_before_resuming()
            self._note_owners_status()
            _service.busy.add(self)
            _service.quiet_logs.hold(self)
            may_end = may_end and context.may_end
            self.run = None
            self.run = start_run(context, self._options, self._settings, bool(adopted), may_end)
        self._token = _service.token()
        try:
            self._go_on(may_start_over)
            self.current = Session(
                context,
                self.run,
                self.confirmation,
                self._options,
                self._sends_console,
                self._clock,
            )
            if self.summary is not None:
                self.current.send_summary(self.summary)
        except BaseException:
            self._let_go()
            raise
        return self.current

    def check_service(self) -> None:
        if self.is_adopted and _adoption.is_finished(self.run):
            return  # A sweep's agent ends the service after each trial.
        if self.run is not None and not _service.is_alive(self._token):
            if self.is_adopted:
                _orphans.add(self.run)
            raise ConnectionError("the SDK's service, wandb-core, has ended, and is started again")

    def finish(self, status: Status | None, *, is_whole: bool = True) -> str | None:
        """Ends the session and reads the run back. Returns why the server refused rows, if so.

        `is_whole` says that all events up to `written` have been handed to a session.
        """
        assert self.current
        self.check_service()
        session, self.current = self.current, None
        session.finish(status or self._earlier_status, self.context.state.get("owners_status"))
        self.check_service()
        if not (refusal := session.log.refusal()):
            self._note_sent(self.written if is_whole else 0, status)
            if is_whole:
                self.confirmation.lines.clear()
        self.context.state.pop("owners_status", None)
        self.settle(0 if refusal else None)
        if status and not refusal and self.receipts.sent != self._sent_at_start:
            self._set_runtime()
        return refusal

    def leave_open(self, status: Status | None) -> None:
        """The user's run stays open, so what it holds is confirmed once its SDK has next sent."""
        assert self.current
        self.check_service()
        session = self.current
        session.look()
        if session.run.offline:
            self.confirmation.is_left_to_owner = True
            return
        self._note_sent(self.written, status)
        given = getattr(session.run.settings, "x_file_stream_transmit_interval", None) or 0
        interval = given if given >= 1 else _TRANSMIT_SECONDS
        is_sent = status is None or _adoption.is_finished(session.run)
        self.settle(0 if session.log.refusal() else None if is_sent else 2 * interval + 1)
        if refusal := session.log.refusal():
            del self.context.state["sent"]
            self.context.save_state()
            raise UnavailableError(f"the server refused the history of your run ({refusal})")

    def settle(self, seconds: float | None = None) -> None:
        sent = self.context.state.get("sent", {})
        # Until its items are on the record, a later process must not pass over them.
        position, sent["position"] = sent.get("position", 0), 0
        self.context.save_state()
        self.confirmation.settle(seconds)
        sent.update(position=position, is_confirmed=self.receipts.is_all_confirmed)
        self.context.save_state()

    def release(self) -> None:
        """After an error. It leaves nothing open, whatever the state of the service."""
        if self.current is not None:
            self._let_go()
        self.current = None
        _service.busy.discard(self)
        _service.quiet_logs.release(self)

    def _server(self, settings: Any) -> Server:
        return Server(settings, self.context.state["run"], patience_of(self.context))

    def _set_runtime(self) -> None:
        """After a session with new rows, whose last receipt tells the final summary."""
        server, receipts = self.confirmation.server, self.receipts
        if self._clock and server and not self.context.state.get("is_adopted"):
            with contextlib.suppress(ServerError):
                seconds = self._clock.total()
                if server.set_runtime(seconds, lambda shown: receipts.of(shown) == receipts.sent):
                    return
            self.context.notice("the run's summary has the upload's run time, and not the job's.")

    def _note_sent(self, position: int, status: Status | None) -> None:
        sent = {"position": position, "receipt": list(self.receipts.sent), "status": status}
        self.context.state["sent"] = {**sent, "time": time.time()}

    def _note_owners_status(self) -> None:
        """Reopening a run of the user's must give it back the status that they gave it."""
        context, server = self.context, self.confirmation.server
        if not context.is_sync and self._adopted is None:
            context.state.pop("is_adopted", None)
        if server and context.state.get("is_adopted") and "owners_status" not in context.state:
            # Their `finish` may be under way, and a second session would break it.
            has_ended = self.confirmation.wait_for(lambda view: not view or view.state != "running")
            if context.is_sync and not has_ended:
                raise self.confirmation.error or ConnectionError("your own W&B run is still open")
            view = server.view()
            context.state["owners_status"] = view and _STATUS_OF_STATE.get(view.state)
            context.save_state()

    def _let_go(self) -> None:
        if not self.is_adopted:
            with contextlib.suppress(Exception):  # The first error is the one to report.
                status = self.context.state.get("owners_status") or self._earlier_status
                self.run.finish(exit_code=EXIT_CODES[status])

    def _has_everything(self, sent_until: int) -> bool:
        if not all(isinstance(event, Relabel) for event in self.context.events(sent_until)):
            return False
        if self.receipts.is_all_confirmed or is_recent(self.context):
            return True
        self.confirmation.read()
        return self.receipts.is_all_confirmed

    def _wait_before_resuming(self) -> None:
        """A session shows the run as running, so what could stop it is found out first."""
        confirmation = self.confirmation
        if confirmation.server is None or self.last_sent.get("is_confirmed"):
            return
        if not is_recent(self.context):
            confirmation.read()
            return
        is_shown = confirmation.wait_for(lambda view: self.receipts.is_all_confirmed)
        # If it cannot be read, what the SDK learns when it resumes the run may do.
        if not (is_shown or confirmation.error):
            raise ConnectionError(_LAGGING)

    def _go_on(self, may_start_over: bool) -> None:
        """Learn where the run's rows end, so that the session adds to them."""
        run, context, confirmation = self.run, self.context, self.confirmation
        is_new_to_journal = not (context.state.get("run") or context.position)
        context.state["run"] = _address(run)
        if run.offline:
            confirmation.offline_file = Path(run.settings.sync_file)
            confirmation.read_file(is_whole=False)
        else:
            confirmation.server = self._server(run.settings)
            if run.resumed and not (self.is_adopted and self.last_sent):
                self._find_last_row()
                if is_new_to_journal and not self.receipts.of(run.summary).rows:
                    summary = dict(run.summary)
                    recall(context, confirmation.server, self._options.artifact_name, summary)
            elif self._adopted is None and context.position:
                if not may_start_over:
                    raise ConnectionError("the server has lost the run")
                start_over(context, "the server has lost the run")
                self.written, self.receipts.confirmed = 0, Receipt()
        # The user's open run still holds what it was given, whether that shows yet or not.
        held = Receipt(*self.last_sent.get("receipt", ())) if self.is_adopted else Receipt()
        self.receipts.sent = self._sent_at_start = max(self.receipts.confirmed, held)
        context.state.pop("sent", None)
        context.save_state()

    def _find_last_row(self) -> None:
        summary, receipts = self.run.summary, self.receipts
        if not self.context.origin.is_this_job and summary.get(STATUS_KEY) in EXIT_CODES:
            self._earlier_status = summary.get(STATUS_KEY)
        summed, sent = receipts.of(summary), self.last_sent
        if sent and summed <= Receipt(*sent["receipt"]):
            if sent.get("is_confirmed") or summed == Receipt(*sent["receipt"]):
                receipts.confirmed = Receipt(*sent["receipt"])
                return
            if is_recent(self.context) and not receipts.is_all_confirmed:
                raise ConnectionError(_LAGGING)

        def is_current(view: View | None) -> bool:
            return view is not None and receipts.of(view.summary) >= summed

        # After a kill the summary can be ahead of the history, so the last row itself must tell.
        if not self.confirmation.wait_for(is_current):
            raise self.confirmation.error or ConnectionError(_LAGGING)

    def _take_new_id(self, reason: str) -> None:
        context = self.context
        where = context.state.get("run") or identity_of(context.run, self._options, self._settings)
        found = re.fullmatch(r"(.+)-r(\d+)", where["id"]) if context.state.get("new_id") else None
        stem, count = (found[1], int(found[2])) if found else (where["id"], 1)
        id = f"{_limits.shortened(stem, _limits.ID_LENGTH - 5)}-r{count + 1}"
        context.notice(f"{reason}, so the whole run goes to the id {id}.")
        start_over(context, reason)
        context.state.update(run={**where, "id": id}, new_id=id)
        context.save_state()
        self.confirmation.server, self._adopted = None, None
        self.written, self.receipts.confirmed = 0, Receipt()


def _address(run: Any) -> dict[str, Any]:
    return {"entity": run.entity, "project": run.project, "id": run.id}
