"""Tells a person of alerts and endings, through Apprise. It is a destination, but no tracker."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from runcast._delivery.cursor import NOTIFICATIONS as NAME
from runcast._delivery.cursor import urls_of
from runcast._delivery.registry import BackendSpec
from runcast._errors import warn
from runcast._hooks.imports import is_installed
from runcast._store.folder import RunFolder
from runcast._store.summary import summarize
from runcast._store.writer import SILENCE_SECONDS, WriterInfo
from runcast._values.checks import check_choice
from runcast.backend import Backend, Context
from runcast.events import Alert, Event, Status

__all__ = ["NAME", "NotificationSpec", "Notifications", "check_variables", "is_wanted"]

URLS, ENDINGS = "RUNCAST_NOTIFY", "RUNCAST_NOTIFY_ON"

_MOST_AN_HOUR = 10
_TRIES = 3
_TYPES = {"info": "info", "warn": "warning", "error": "failure"}

_sent_at: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_AN_HOUR))
"""Of each kind of message. It is the process's, so that a sweep's trials share the limit."""


def is_wanted() -> bool:
    return bool(os.environ.get(URLS, "").strip()) and is_installed("apprise")


def check_variables() -> None:
    _told_endings()
    if os.environ.get(URLS, "").strip() and not is_wanted():
        warn(f"{URLS} is set, but nobody is told without Apprise: pip install 'runcast[notify]'")


def _told_endings() -> list[str]:
    statuses = os.environ.get(ENDINGS, "").lower().replace(",", " ").split()
    for status in statuses:
        check_choice(ENDINGS, status, get_args(Status))
    return ["failed", *statuses]


class NotificationSpec(BackendSpec):
    """It is not among a run's backends, so nothing of it is recorded."""

    def build(self) -> Backend:
        return Notifications(**self.options)


@dataclass
class _Message:
    """It waits for the services that have not taken it."""

    fields: dict[str, str]
    services: list[Any]
    tries: int = 0


class Notifications(Backend):
    """Owns the messages that wait. It never raises, so that none is sent from the cursor again."""

    name = NAME
    requires = ("apprise",)

    def __init__(self, since: float = 0) -> None:
        """Alerts from before `since` are an earlier job's."""
        self._since = since
        self._waiting: list[_Message] = []
        self._has_opened = self._is_frozen = False

    def works_in_another_process(self) -> bool:
        return True

    def open(self, context: Context) -> None:
        import apprise

        self._context, self._folder = context, RunFolder(context.run_dir)
        self._services = apprise.Apprise()
        if not self._services.add(os.environ.get(URLS, "")):
            context.notice(f"Apprise cannot read a URL in {URLS}, so that one gets nothing.")
        self._has_opened = True

    def write(self, batch: Sequence[Event]) -> None:
        state = self._context.state
        for alert in (event for event in batch if isinstance(event, Alert)):
            if alert.time >= self._since and alert.position > state.get("alert", 0):
                state["alert"] = alert.position
                kind = "alert" if alert.cause == "user" else "warning"
                self._tell(kind, alert.title, alert.text, alert.level, alert.step)

    def flush(self) -> None:
        """A job that is frozen, or stuck with the GIL, cannot record that it is silent."""
        silence = time.time() - WriterInfo.read(self._folder).alive_at
        was_frozen, self._is_frozen = self._is_frozen, silence > SILENCE_SECONDS
        if self._is_frozen and not was_frozen and self._folder.exists():
            text = f"Its process has given no sign of life for {silence / 60:.0f} minutes."
            self._tell("warning", "does not respond", text, "error")
        else:
            self._send_waiting()

    def close(self, status: Status | None) -> None:
        if not self._has_opened:
            return
        context = self._context
        if status in _told_endings() and context.state.get("ending") != [context.job, status]:
            context.state["ending"] = [context.job, status]
            cause = context.failure.headline if context.failure and status == "failed" else ""
            self._tell("ending", str(status), cause, "error" if status == "failed" else "info")
        else:
            self._send_waiting()

    def _tell(self, kind: str, title: str, text: str, level: str, step: int | None = None) -> None:
        run, times, now = self._context.run, _sent_at[kind], time.monotonic()
        recent = sum(now - at < 3600 for at in times)
        if recent == _MOST_AN_HOUR:
            return
        times.append(now)
        with contextlib.suppress(Exception):  # A folder that fails must not silence the news of it.
            self._context.save_state()  # First, since twice is worse than never.
            step = summarize(self._folder).last_step if step is None else step
        lines = [
            text,
            f"Run {run.id} of {run.project}{'' if step is None else f', at step {step}'}.",
            *(f"{name}: {url}" for name, url in urls_of(self._folder).items()),
            f"{self._context.origin.host}: {self._folder.path}",
            f"Further {kind}s are not sent for up to an hour." * (recent + 1 == _MOST_AN_HOUR),
        ]
        body = "\n".join(filter(None, lines))
        fields = {"title": f"{run.name or run.id}: {title}", "notify_type": _TYPES[level]}
        self._waiting.append(_Message({**fields, "body": body}, list(self._services)))
        self._send_waiting()

    def _send_waiting(self) -> None:
        import apprise

        failed: list[Any] = []  # A dead service is waited for once, however many messages wait.
        for message in reversed(self._waiting):
            message.tries += 1
            for service in [service for service in message.services if service not in failed]:
                # As text, so that a service that takes HTML gets it escaped.
                if apprise.Apprise(service).notify(**message.fields, body_format="text"):
                    message.services.remove(service)
                else:
                    failed.append(service)
                    self._context.notice(f"a message was not sent to {service.service_name}.")
        self._waiting = [m for m in self._waiting if m.services and m.tries < _TRIES]
