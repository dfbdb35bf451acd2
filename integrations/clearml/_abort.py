"""Tells a person's Abort from the other ways in which a task comes to be stopped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from runcast.events import Status
from runcast.integrations.clearml._api import Api

AGENT_WAITS = {"_abort_callback_timeout": "90", "_abort_poll_freq": "5"}
"""With these in a task's `runtime`, an agent gives the job that many seconds before it kills it."""
AGENT_NOTICES_SECONDS = 7.0
"""An agent looks every five seconds. A job that ends before it has looked counts as completed."""

_FIELDS = ["status", "status_reason", "status_message"]
_WATCHDOG = "non-responsive"


def is_left_to_agent(task: Mapping[str, Any]) -> bool:
    """The server only marks a task that an agent runs, and the agent stops it."""
    return task["status"] == "in_progress" and task.get("status_message") == "stopping"


def is_aborted(task: Mapping[str, Any]) -> bool:
    reason = task.get("status_reason") or ""
    is_by_person = _WATCHDOG not in reason and reason not in get_args(Status)
    return is_left_to_agent(task) or (task["status"] == "stopped" and is_by_person)


class AbortProbe:
    """Owns a session of its own, for the thread that watches for a stop."""

    def __init__(self, state: Mapping[str, Any], agents_task: str | None) -> None:
        """An Abort of the agent's task also stops the further runs of its job."""
        self._state, self._agents_task = state, agents_task
        self._api: Api | None = None

    def __call__(self) -> bool:
        self._api = self._api or Api()
        ids = {self._state["task"], self._agents_task} - {None}
        query = {"id": list(ids), "only_fields": _FIELDS}
        return any(map(is_aborted, self._api.call("tasks.get_all", **query)["tasks"]))
