"""Chooses the ClearML task for a run, and hands it the run's events."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runcast.backend import OFFLINE, Backend, Context, RuncastError, RunInfo, Trial
from runcast.events import Event, Status
from runcast.integrations._common import check_flag
from runcast.integrations.clearml._api import AnswerError, Api
from runcast.integrations.clearml._edits import Entries
from runcast.integrations.clearml._models import Models
from runcast.integrations.clearml._native import as_current_task, execute_remotely
from runcast.integrations.clearml._offline import AdoptedOfflineTask, OfflineTask
from runcast.integrations.clearml._online import OnlineTask
from runcast.integrations.clearml._sdk import losses, parse_settings
from runcast.integrations.clearml._sender import Sender
from runcast.integrations.clearml._stores import is_own_store
from runcast.integrations.clearml._target import Target, TaskOptions
from runcast.integrations.clearml._task import has_aborted, task_of
from runcast.integrations.clearml._verify import verify_session, verify_task

_TASK_TYPES = (
    *("training", "testing", "inference", "data_processing", "application", "monitor"),
    *("controller", "optimizer", "service", "qc", "custom"),
)

_claimed: set[str] = set()


class ClearMLBackend(Backend):
    """One ClearML task per run.

    Args:
        offline: Write an offline session in the run's folder. By default `CLEARML_OFFLINE_MODE`.
        task_type: Such as "training" or "testing".
        output_uri: Where checkpoints go. By default the task's or the project's output
            destination, else the SDK's `default_output_uri`, else its file server.
        adopt: Report into the task that the user opened with `Task.init`, if there is one.
        trial: Set by runcast under an agent.

    Example::

        run = runcast.Run({"clearml": {"output_uri": "s3://models"}}, project="digits")
    """

    name = "clearml"
    requires = ("clearml",)
    uploads_checkpoints = True
    shows_console = True
    overrides_everything = True
    reruns_jobs = True
    process_options = ("offline", "adopt")
    identity_options = ("trial",)
    delivered_files = ("*",)

    def __init__(
        self,
        *,
        offline: bool | None = None,
        task_type: str = "training",
        output_uri: str | os.PathLike[str] | bool | None = None,
        adopt: bool = True,
        trial: Mapping[str, Any] | None = None,
    ) -> None:
        check_flag(self.name, "offline", offline)
        check_flag(self.name, "adopt", adopt)
        self._options = TaskOptions(task_type, _store_named(output_uri))
        if task_type not in _TASK_TYPES:
            choices = ", ".join(_TASK_TYPES)
            raise ValueError(f"clearml: task_type={task_type!r} must be one of {choices}.")
        self._offline = offline
        self._adopt = adopt
        self._adopted: Any = None
        self._trial = trial or {}
        self._target: Target | None = None
        self._wait_for_delivery: Callable[[], None] = lambda: None
        self._is_to_release = False

    def claim_trial(self) -> Trial | None:
        """The first run of an agent's process is its task. Later ones, such as folds, are new."""
        if not (task := os.environ.get("CLEARML_TASK_ID") or os.environ.get("TRAINS_TASK_ID")):
            return None
        is_main = self._adopt and task not in _claimed
        _claimed.update([task] if is_main else [])
        return Trial(options={"trial": {"task": task, "is_main": is_main}}, suffix=task[:8])

    def overrides(self) -> Mapping[str, Any]:
        return Entries(Api(), self._trial["task"]).overrides() if self._trial else {}

    def attach(self, flush: Callable[[], None]) -> bool:
        self._wait_for_delivery = flush
        # `Task.current_task()` would call `Task.init` in any child of a process that has a task.
        task_class = getattr(sys.modules.get("clearml"), "Task", None)
        self._adopted = getattr(task_class, "_Task__main_task", None) if self._adopt else None
        return self._adopted is not None

    def as_current(self, native: Callable[[], Any]) -> contextlib.AbstractContextManager[object]:
        return as_current_task(native)

    def works_in_another_process(self) -> bool:
        """A program that has imported the SDK may have given it credentials, in memory only."""
        return not (self._trial or "clearml" in sys.modules)

    def destination(self) -> str:
        from clearml.backend_api import Session

        return OFFLINE if self._is_offline() else str(Session.get_api_server_host())

    def places(self) -> list[str]:
        return [self._options.output_uri] if self._options.output_uri else []

    def is_own_place(self, place: str) -> bool:
        return is_own_store(place)

    def open(self, context: Context) -> str:
        self._context = context
        for loss in losses():
            context.notice(loss)
        target: Target
        if not self._is_offline():
            agents = self._trial["task"] if self._trial.get("is_main") else None
            target = OnlineTask(context, self._options, self._adopted, agents)
        elif self._adopted:
            target = AdoptedOfflineTask(context, self._adopted)
        else:
            target = OfflineTask(context, self._options)
        self._target = target
        self._sender = Sender(context, target)
        if target.is_theirs or self._is_offline():
            # A run that is resumed may have another task now. Each `Hparams` event has its own
            # record of whether it is stored.
            with contextlib.suppress(AnswerError):
                target.set_parameters(context.hparams)
        return target.place

    def write(self, batch: Sequence[Event]) -> None:
        self._sender.write(batch)

    def write_summary(self, values: Mapping[str, float]) -> None:
        self._sender.write_summary(values)

    def resend(self, batch: Sequence[Event]) -> None:
        self._sender.resend(batch)

    def verify(self, context: Context) -> Iterator[tuple[Event | None, str]]:
        return verify_session(context) if self._is_offline() else verify_task(context)

    def flush(self) -> None:
        assert self._target is not None
        self._target.keep_alive()
        if not self._is_offline():  # An offline session would keep every version of each.
            self._sender.send_surfaces()
        self._note_sent(self._target)
        if self._is_to_release and isinstance(self._target, OnlineTask):
            self._target.release()
            self._is_to_release = False

    def close(self, status: Status | None) -> None:
        target, self._target = self._target, None
        if target is not None and status is not None:
            self._sender.send_surfaces()
            self._note_sent(target)
            target.end(status)

    def download(self, run: RunInfo, state: Mapping[str, Any], alias: str, folder: Path) -> None:
        if self._is_offline():
            raise LookupError("it is in offline mode")
        api = Api()
        if (task := state.get("task") or task_of(api, run)) is None:
            raise LookupError("it has no task for that project and id")
        Models(api, str(task)).download(alias, folder)

    def stop_probe(self) -> Callable[[], bool] | None:
        """A task of the user's `Task.init` has the SDK's own watch."""
        if self._adopted or self._is_offline():
            return None
        api, state = functools.cache(Api), self._context.state
        # An Abort of the agent's task also stops the further runs of its job.
        return lambda: has_aborted(api(), state["task"], self._trial.get("task"))

    def native(self) -> Any:
        assert self._target is not None
        task = self._target.native()
        if task is not self._adopted:
            task.execute_remotely = functools.partial(
                execute_remotely, task, self._wait_for_delivery, self._release
            )
        return task

    def _note_sent(self, target: Target) -> None:
        if isinstance(target, OnlineTask):
            target.note_sent(self._sender.written)

    def _release(self) -> None:
        """On the user's thread. The backend's own does it, since that one changes the status."""
        self._is_to_release = True
        self._wait_for_delivery()
        if self._is_to_release:
            self._is_to_release = False
            raise RuncastError("The task is not enqueued, since ClearML did not answer in time.")

    def _is_offline(self) -> bool:
        from clearml import Task

        parse_settings()
        follows_sdk = self._offline is None or self._adopted is not None
        return bool(Task.is_offline() if follows_sdk else self._offline)


def _store_named(output_uri: object) -> str | None:
    """As for `Task.init`, True stands for the default store."""
    if output_uri is None or output_uri is True:
        return None
    text = os.fspath(output_uri) if isinstance(output_uri, os.PathLike) else output_uri
    if not isinstance(text, str) or not text or re.match(r"\w{2,}:(?!//)", text):
        raise ValueError(
            f'clearml: output_uri={output_uri!r} must be a folder, a URL such as "s3://bucket", or '
            "True for the default. To upload no checkpoints, give log_model=False."
        )
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))
