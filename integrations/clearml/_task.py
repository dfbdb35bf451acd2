"""Finds a run's task on the server, and follows what others do to it meanwhile.

The server takes events unless a task is published, but models, artifacts and hyperparameters only
while it is a draft, queued or running. A reset makes it a draft, and empties even its `runtime`.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, get_args

from runcast.backend import Context, RunInfo, UnavailableError
from runcast.events import Relabel, Status
from runcast.integrations.clearml._api import AnswerError, Api, TaskLostError
from runcast.integrations.clearml._script import runtime_of
from runcast.integrations.clearml._target import long_enough

ENDED_AS = {"finished": "completed", "failed": "failed"}
"""Any other status is "stopped"."""

_ID_FIELD, _JOURNAL_FIELD = "runcast_id", "runcast_journal"
_SENT_FIELD = "runcast_sent"
_FIELDS = [
    *("status", "status_changed", "status_reason", "status_message", "started"),
    *("name", "project", "tags", "runtime"),
]
_ENDED = ("stopped", "completed", "failed", "closed")
_INVALID_STATUS = 110
AGENT_WAITS = {"_abort_callback_timeout": "90", "_abort_poll_freq": "5"}
"""With these in a task's `runtime`, an agent gives the job that many seconds before it kills it."""
AGENT_NOTICES_SECONDS = 7.0
"""An agent looks every five seconds. A job that ends before it has looked counts as completed."""

_STATUS_FIELDS = ["status", "status_reason", "status_message"]
_WATCHDOG = "non-responsive"


def _is_left_to_agent(task: Mapping[str, Any]) -> bool:
    """The server only marks a task that an agent runs, and the agent stops it."""
    return task["status"] == "in_progress" and task.get("status_message") == "stopping"


def _is_aborted(task: Mapping[str, Any]) -> bool:
    reason = task.get("status_reason") or ""
    is_by_person = _WATCHDOG not in reason and reason not in get_args(Status)
    return _is_left_to_agent(task) or (task["status"] == "stopped" and is_by_person)


def has_aborted(api: Api, *tasks: str | None) -> bool:
    """Whether a person has aborted any of them."""
    found = api.call("tasks.get_all", id=list({*tasks} - {None}), only_fields=_STATUS_FIELDS)
    return any(map(_is_aborted, found["tasks"]))


def task_of(api: Api, run: RunInfo) -> str | None:
    query = {"fields": [f"runtime.{_ID_FIELD}"], "pattern": f"^{re.escape(_mark(run))}$"}
    tasks = api.call("tasks.get_all", _all_=query, only_fields=["id"])["tasks"]
    return str(tasks[0]["id"]) if tasks else None


def mark_of(run: RunInfo) -> dict[str, str]:
    """What `runtime` holds in a task that runcast made for this run."""
    return {_ID_FIELD: _mark(run), _JOURNAL_FIELD: run.uid}


def _mark(run: RunInfo) -> str:
    return f"{run.project}/{run.id}"


def read_task(api: Api, task: object, *fields: str) -> dict[str, Any] | None:
    found = api.call("tasks.get_all", id=[str(task)], only_fields=["id", *_FIELDS, *fields])
    return next(iter(found["tasks"]), None)


def is_marked(task: Mapping[str, Any]) -> bool:
    return _ID_FIELD in task.get("runtime", {})


def is_published(task: Mapping[str, Any]) -> bool:
    return task["status"] in ("published", "publishing")


def why_unusable(context: Context, task: Mapping[str, Any] | None) -> str | None:
    """Why the run needs another task than the one that its state names, if it does."""
    if task is None:
        return "is no longer on the server"
    if context.state.get("released", context.job) != context.job:
        return "was handed to an agent"
    if is_marked(task):
        return None if task["runtime"][_ID_FIELD] == _mark(context.run) else "is another run's"
    if context.state.get("marked") and task["status"] != "created":
        return "was reset and then enqueued or started again"
    return None


def was_reset(context: Context, task: Mapping[str, Any]) -> bool:
    """The draft of a user or an agent stays one, so the time tells one reset from the next."""
    is_draft = task["status"] == "created" and not is_marked(task)
    return is_draft and task.get("status_changed", "") != context.state.get("draft_since")


def start_over(context: Context, reason: str, *, needs_new_task: bool) -> None:
    state = context.state
    if context.position:
        context.start_over(reason)
    # The server deletes the files of a task that was reset some time later, so ours get new paths.
    state["resets"] = int(state.get("resets", 0)) + 1
    for key in ("marked", "reopened", *(("task", "adopted", "released") if needs_new_task else ())):
        state.pop(key, None)


class RemoteTask:
    """Owns the status of one task, and the notes on it in the state. Only the backend's thread."""

    def __init__(
        self, api: Api, context: Context, adopted: str | None, create: Callable[[], str]
    ) -> None:
        self._api, self._context, self._state = api, context, context.state
        self.is_adopted = adopted is not None
        self.sdk_task: Any = None
        """The SDK's object for this task, if the user's code has one."""
        self.id = adopted or self._known() or task_of(api, context.run) or create()
        if not (is_known := self._state.get("task") == self.id):
            for key in ("marked", "reopened", "adopted", "released"):
                self._state.pop(key, None)
        self._state.update(task=self.id, **({"adopted": True} if adopted else {}))
        task = self._read()
        if was_reset(context, task):
            if is_known:
                start_over(context, f"task {self.id} was reset", needs_new_task=False)
            self._state["draft_since"] = task.get("status_changed", "")
        elif self._state.get("adopted") and (context.is_sync or self._state.get("released")):
            self.is_adopted = True  # It adds what is missing, and leaves the status alone.
        context.save_state()
        if sent := is_known and re.fullmatch(
            r"([\d.]+) (\d+)", task.get("runtime", {}).get(_SENT_FIELD, "")
        ):
            context.check_is_latest(float(sent[1]), int(sent[2]))
        journal = task.get("runtime", {}).get(_JOURNAL_FIELD)
        self.has_earlier_part = (
            not context.position and is_marked(task) and journal != context.run.uid
        )
        """Whether another disk's journal was the last to go to it."""
        self.project: str | None = task.get("project")
        self.name: str = task["name"]
        self._opened, self._noted = task, context.position
        unsent = context.events(context.position)
        self._stays_ended = (
            task["status"] in _ENDED
            and context.is_sync
            and not any(context.waiting())
            and isinstance(next(unsent, None), Relabel)
            and all(isinstance(event, Relabel) for event in unsent)
        )
        """Starting it for a new name or tag would change its times."""
        if self.is_adopted:
            self._end_again()

    def start(self, tags: list[str], output_uri: str | None) -> None:
        """Take up a task that runcast owns."""
        if self._stays_ended:
            return
        task = self._opened
        # Several runs can share a task of the user's, so it gets no mark.
        is_ours = is_marked(task) or (task["status"] == "created" and "adopted" not in self._state)
        mark = mark_of(self._context.run) if is_ours else {}
        runtime = {**task.get("runtime", {}), **runtime_of(self._context.origin), **mark}
        tags = list(dict.fromkeys([*task.get("tags", []), *tags]))
        store = {"output_dest": output_uri} if output_uri else {}
        self._call("tasks.edit", runtime=runtime, tags=tags, **store, force=True)
        if not self._stays_aborted(task):
            self._take_up(task)
        self._state.pop("reopened", None)
        self._state.update(store, marked=is_ours, job=self._context.job)

    def note(self, runtime: Mapping[str, Any]) -> None:
        """Add to the details that the task's Info tab shows."""
        with self._between_sdk_edits():
            whole = {**self._checked().get("runtime", {}), **runtime}
            self._call("tasks.edit", runtime=whole, force=True)

    def note_sent(self, position: int) -> None:
        """So that `sync` of a shorter copy of the folder can tell that it is one."""
        if position != self._noted and not (self.is_adopted or self._stays_ended):
            opened = max(self._context.openings, default=(0, 0))[1]
            self.note({_SENT_FIELD: f"{opened:.6f} {position}"})
            self._noted = position

    def check(self) -> None:
        """Raises unless the server answers and the task can still take the run."""
        self._end_again()
        task = self._checked()
        is_left = self.is_adopted or self._stays_ended or self._stays_aborted(task)
        if task["status"] in _ENDED and not is_left:
            self._take_up(task)

    def change(self, endpoint: str, **data: object) -> None:
        """Make a call that the server takes only for a task that has not ended."""
        try:
            self._call(endpoint, **data)
            return
        except AnswerError as error:
            if error.subcode != _INVALID_STATUS:
                raise
        status = (task := self._checked())["status"]
        if status in _ENDED and (self.is_adopted or self._stays_aborted(task)):
            # Saved first, so that a kill does not leave the user's task running.
            self._state["reopened"] = status
            self._context.save_state()
            # Unlike `tasks.started`, this keeps the task's times and the reason for its status.
            self._call("tasks.edit", status="in_progress", force=True)
        elif status in _ENDED:
            self._take_up(task)
        try:
            self._call(endpoint, **data)
        finally:
            self._end_again()

    def relabel(self, change: Relabel) -> None:
        """Tags that were added by hand stay."""
        name = {"name": long_enough(change.name)} if change.name else {}
        self.name = name.get("name", self.name)
        self._call("tasks.update", tags=change.applied_to(self._read().get("tags", [])), **name)

    def set_tag(self, tag: str, *, is_on: bool) -> None:
        tags = self._read().get("tags", [])
        if (tag in tags) != is_on:
            self.relabel(Relabel(0, None, [tag] * is_on, [tag] * (not is_on)))

    def release(self) -> None:
        """Make it a draft for an agent, with all that it has. From now on it counts as adopted."""
        task = self._checked()
        runtime = {
            k: v
            for k, v in task.get("runtime", {}).items()
            if k not in (_ID_FIELD, _JOURNAL_FIELD, _SENT_FIELD)
        }
        self._state.update(adopted=True, marked=False, released=self._context.job)
        self._state["draft_since"] = task.get("status_changed", "")
        self._context.save_state()
        self.is_adopted = True
        self._call("tasks.edit", status="created", runtime=runtime, force=True)

    def ping(self) -> None:
        """The server stops a task that it has not heard from in two hours."""
        self._call("tasks.ping")

    def end(self, status: Status, runtime: Mapping[str, str]) -> None:
        self._end_again()
        task = self._checked()
        if runtime and not self._stays_ended:
            self.note(runtime)
        if self.is_adopted and _is_left_to_agent(task) and not self._context.is_sync:
            time.sleep(AGENT_NOTICES_SECONDS)
        is_aborted = status == "interrupted" and self._stays_aborted(task)
        if self.is_adopted or self._stays_ended or is_aborted:
            return
        failure = self._context.failure if status == "failed" else None
        reason = failure.headline if failure else status
        ended_as = ENDED_AS.get(status, "stopped")
        is_as_before = (self._opened["status"], task.get("status_reason")) == (ended_as, reason)
        if is_as_before and self._context.is_sync:
            self._call("tasks.edit", status=ended_as, force=True)  # It keeps the time of its end.
        else:
            words = {"status_reason": reason, "status_message": failure.headline if failure else ""}
            self._call(f"tasks.{ended_as}", **words, force=True)

    def _take_up(self, task: Mapping[str, Any]) -> None:
        """Only a new job moves the time at which the task started."""
        is_same_job = self._context.is_sync or self._state.get("job") == self._context.job
        if is_same_job and task.get("started"):
            self._call("tasks.edit", status="in_progress", force=True)
        else:
            self._call("tasks.started", force=True)

    def _stays_aborted(self, task: Mapping[str, Any]) -> bool:
        """Until another job resumes the run."""
        is_same_job = self._state.get("job") == self._context.job
        return is_same_job and self._context.allows_stop and _is_aborted(task)

    def _end_again(self) -> None:
        """Give a task back the status that its owner, or an Abort, gave it."""
        if (status := self._state.get("reopened")) in _ENDED:
            if self._read()["status"] == "in_progress":
                self._call("tasks.edit", status=status, force=True)
            del self._state["reopened"]
            self._context.save_state()

    def _known(self) -> str | None:
        if not (known := self._state.get("task")):
            return None
        if reason := why_unusable(self._context, read_task(self._api, known)):
            start_over(self._context, f"task {known} {reason}", needs_new_task=True)
            return None
        return str(known)

    def _checked(self) -> dict[str, Any]:
        task = self._read()
        if was_reset(self._context, task) or (self._state.get("marked") and not is_marked(task)):
            raise TaskLostError(f"task {self.id} was reset")
        return task

    def _read(self) -> dict[str, Any]:
        task = read_task(self._api, self.id)
        if task is None and self.is_adopted:
            raise UnavailableError(
                f"your task {self.id} was deleted. `runcast sync` sends the run to a new one"
            )
        if task is None:
            raise TaskLostError(f"task {self.id} was deleted")
        if is_published(task):
            raise UnavailableError(
                f"task {self.id} is published, so it is left as it is. If it is reset or deleted, "
                "`runcast sync` sends the whole run again"
            )
        return task

    def _between_sdk_edits(self) -> contextlib.AbstractContextManager[object]:
        """The SDK edits by reading the task and writing it back, which undoes a change between."""
        return getattr(self.sdk_task, "_edit_lock", contextlib.nullcontext())

    def _call(self, endpoint: str, **data: object) -> None:
        with self._between_sdk_edits():
            self._api.call(endpoint, task=self.id, **data)
