"""Calls to a ClearML server that either succeed or say why not.

They go through the SDK's own `Session`, so its configuration and credentials apply, but without
its retries, which never end and tell nobody.
"""

from __future__ import annotations

import http
import json
import logging
import re
import sys
from collections.abc import Iterator
from typing import Any

from runcast.backend import UnavailableError
from runcast.integrations.clearml._sdk import parse_settings

_API_VERSION = "2.23"
_SET_UP = "Run `clearml-init`, or work offline with CLEARML_OFFLINE_MODE=1"
_PAGE = 10_000
_PLOTS_A_PAGE = 20

# From the server's apierrors/errors.conf: a field is missing, or has a bad name, type or value.
_BAD_CONTENT = (11, 12, 14, 16, 18, 20, 204, 800)
_CARRY_AN_ITEM = (
    *("events.add_batch", "models.create", "tasks.edit", "tasks.edit_hyper_params"),
    *("tasks.add_or_update_artifacts", "tasks.edit_configuration"),
)
# The server passes on, with the status 500, why Elasticsearch could not take an event. It gives
# no reason for a step that is too large.
_BAD_EVENT = re.compile(r"failed to index.*(failed to parse field|immense term|extra_info=None)")
TRUST_IT = (
    "Name the file of its authority's certificate in CLEARML_API_HOST_VERIFY_CERT, or in "
    "api.verify_certificate of clearml.conf"
)


class AnswerError(ConnectionError):
    """The server, or a proxy before it, answered with an error."""

    def __init__(self, message: str, subcode: int | None = None) -> None:
        super().__init__(message)
        self.subcode = subcode
        """ClearML's own number for a bad request."""


class RefusedError(AnswerError):
    """The answer is known to be about the item that the request carried. Only this is final."""


class StoreError(ConnectionError):
    """A file did not reach the file server, bucket or folder that it was meant for."""


class TaskLostError(ConnectionError):
    """The task was reset or deleted while it was open. The next `open` sends the run again."""


def is_untrusted(error: BaseException) -> bool:
    """The SDK passes on only the text of what `ssl` raised."""
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


class _RetryStopper(logging.Logger):
    """The logger of one session, used on that session's thread.

    The SDK retries some failures in a loop that nothing bounds, and warns at each turn. The warning
    is the only place from which the loop can be left.
    """

    def warning(self, msg: object, *args: object, **kwargs: Any) -> None:
        if "retrying" not in str(msg).lower():
            logging.getLogger("clearml.session").warning(msg, *args, **kwargs)
            return
        cause = sys.exc_info()[1]
        raise ConnectionError(re.sub(r"(?i),? retrying\.*", ":", str(msg)).rstrip(":")) from cause


class Api:
    """Owns one session with the server. The thread that made it uses it."""

    def __init__(self) -> None:
        from clearml import Task
        from clearml.backend_api import Session

        parse_settings()
        if Task.is_offline():
            raise UnavailableError("offline=False cannot apply while CLEARML_OFFLINE_MODE is set")
        logger = _RetryStopper("clearml.session", logging.WARNING)
        try:
            self._session = Session(logger=logger, http_retries_config={"total": 0})
        except Exception as error:
            if (known := _login_error(error, Session.get_api_server_host())) is None:
                raise
            raise known from error
        self.files_server = str(Session.get_files_server_host())

    def setting(self, name: str, default: object = None) -> Any:
        return self._session.config.get(name, default)

    def call(self, endpoint: str, **data: object) -> dict[str, Any]:
        return self._send(endpoint, json=_as_unicode(data))

    def add_events(self, reports: list[dict[str, Any]]) -> None:
        """Raises unless the server says that it has added each one."""
        lines = "\n".join(map(json.dumps, reports))
        if "\\ud" in lines:
            lines = "\n".join(map(json.dumps, _as_unicode(reports)))
        if len(reports) > 1 and len(lines) >= self.setting("api.http.max_req_size", sys.maxsize):
            self.add_events(reports[: len(reports) // 2])
            self.add_events(reports[len(reports) // 2 :])
            return
        headers = {"Content-Type": "application/json-lines"}
        answer = self._send("events.add_batch", data=lines, headers=headers)
        if answer.get("added") != len(reports):
            reasons = ", ".join(answer.get("errors_info") or ["it gave no reason"])
            raise AnswerError(f"the server did not add every event ({reasons})")

    def events(self, task: str, kind: str) -> Iterator[dict[str, Any]]:
        """A task's scalars, debug samples or plots. Some may come twice."""
        size = _PLOTS_A_PAGE if kind == "plot" else _PAGE
        # A page has every event of its last step. After one that ends at step 0 the server begins
        # again, so the steps beyond are then read from the other end.
        for order in ("asc", "desc"):
            query = {"task": task, "event_type": kind, "batch_size": size, "order": order}
            while True:
                page = self.call("events.get_task_events", **query)
                yield from page["events"]
                if len(page["events"]) < size:
                    return
                last = page["events"][-1]["iter"]
                if last == 0 or (order == "desc" and last < 0):
                    break
                query["scroll_id"] = page["scroll_id"]

    def console(self, task: str, first: int = 1, last: int = sys.maxsize) -> Iterator[Any]:
        """A task's console entries from the timestamp `first` to at least `last`."""
        query = {"task": task, "batch_size": 200, "navigate_earlier": False}
        after = first - 1
        while after < last:
            page = self.call("events.get_task_log", **query, from_timestamp=after)["events"]
            if not page:
                return
            yield from page
            after = page[-1]["timestamp"]

    def _send(self, endpoint: str, **request: object) -> dict[str, Any]:
        try:
            response = self._session.send_request(*endpoint.split("."), _API_VERSION, **request)
        except Exception as error:  # After a 401, and when the token expires, the SDK logs in.
            if (known := _login_error(error, self._session.host)) is None:
                raise
            raise known from error
        return _data(endpoint, response)


def _as_unicode(data: Any) -> Any:
    """The server takes no request with a lone surrogate, as a name or an argument can have."""
    return json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))


def _login_error(error: Exception, host: str) -> Exception | None:
    """By the names of the SDK's classes, since their modules are private."""
    if is_untrusted(error):
        return UnavailableError(f"the certificate of {host} is not trusted. {TRUST_IT}")
    if type(error).__name__ == "MissingConfigError":
        return UnavailableError(f"there are no credentials. {_SET_UP}")
    if type(error).__name__ != "LoginError":
        return None
    if not (answer := re.search(r"\(error (40[013]) from .*?\): (.*)", str(error))):
        return ConnectionError(f"cannot reach {host}")
    # ClearML says what is wrong with a key. A bare status is a proxy's, and may pass.
    if answer[2].lower() in ("", http.HTTPStatus(int(answer[1])).phrase.lower()):
        return ConnectionError(f"{host} answered the login with HTTP {answer[1]}")
    return UnavailableError(f"the credentials were refused. {_SET_UP}")


def _data(endpoint: str, response: Any) -> dict[str, Any]:
    status = response.status_code
    try:
        body = response.json()
        if status == 200:
            return dict(body["data"])
        reason, subcode = body["meta"]["result_msg"], body["meta"]["result_subcode"]
    except (ValueError, KeyError, TypeError):
        reason, subcode = "it is no answer of ClearML's" if status == 200 else response.reason, None
    subcode = subcode if status == 400 else None
    # A proxy's 400, 403 or 404, as during a redeployment, says nothing of the request.
    is_bad = status == 413 or subcode in _BAD_CONTENT or _BAD_EVENT.search(str(reason))
    kind = RefusedError if is_bad and endpoint in _CARRY_AN_ITEM else AnswerError
    raise kind(f"{endpoint} got HTTP {status}: {reason}", subcode)
