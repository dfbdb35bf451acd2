"""A task on a ClearML server."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import Context, UnavailableError
from runcast.integrations._common import have_changed
from runcast.integrations.clearml._api import AnswerError, Api, StoreError, TaskLostError
from runcast.integrations.clearml._models import Models, artifact_entry, as_one_file, location_uri
from runcast.integrations.clearml._parameters import (
    EditedParameters,
    Parameters,
    arguments_in,
    without_arguments,
)
from runcast.integrations.clearml._plots import as_report
from runcast.integrations.clearml._reports import SCALAR, SUMMARY
from runcast.integrations.clearml._script import runtime_of, script_of, times_of
from runcast.integrations.clearml._stores import Store, default_output_uri, delete, exists
from runcast.integrations.clearml._target import Report, Target, TaskOptions, parameters_of
from runcast.integrations.clearml._task import AGENT_WAITS, RemoteTask, mark_of, read_task

# From the server's apierrors/errors.conf: a name is not valid, or the project lies too deep.
_BAD_NAME = (12, 407, 409, 800)
_PROJECTS_STORE = "default_output_destination"
_ATTEMPTS = "runcast_attempts"
"""In a task's `runtime`, which a reset empties and a clone does not get."""

_COPY = re.compile(r" \(attempt \d+\)$")
_REPORTS_A_CALL = 5000


class OnlineTask(Target):
    """Owns the connection to one task, and its stores. Only the backend's thread uses it."""

    def __init__(
        self, context: Context, options: TaskOptions, adopted: Any, agents: str | None
    ) -> None:
        """`adopted` is the user's own `Task`, and `agents` the id of one that an agent runs."""
        from clearml import Task

        super().__init__(context)
        self._api, self._options, self._adopted = Api(), options, adopted
        self._stores: dict[str, Store] = {}
        self._has_column: dict[str, bool] = {}
        self._task = RemoteTask(self._api, context, adopted.id if adopted else agents, self._create)
        self._task.sdk_task = adopted if isinstance(adopted, Task) else None
        self.id = self._task.id
        self.place = Task.get_task_output_log_web_page(self.id, self._task.project)
        self._models = Models(self._api, self.id, self._task.change)
        if self._task.has_earlier_part:
            checkpoints = self._models.checkpoints()
            context.recall(self._summary(), checkpoints)
            context.state["last_model"] = checkpoints[-1].position if checkpoints else 0
            context.save_state()
        self.is_theirs = self._task.is_adopted
        if adopted or agents:
            context.state["is_agents"] = not adopted
        self._is_agents = self.is_theirs and bool(context.state.get("is_agents"))
        self.has_monitor = self.is_theirs and not self._is_agents
        self._parameters = Parameters(self._task)
        if not self.is_theirs:
            self._task.start(self.tags, options.output_uri)
        elif self._is_agents:
            self._parameters = EditedParameters(self._task, self._api, context)
            waits = AGENT_WAITS if context.allows_stop and not context.is_sync else {}
            self._task.note({**runtime_of(context.origin), **waits, **self._count_attempt()})

    def check(self) -> None:
        self._task.check()

    def set_parameters(self, hparams: Mapping[str, Any]) -> None:
        if not self.has_monitor:
            self._parameters.record(parameters_of(hparams))
        elif hparams:
            task = read_task(self._api, self.id, "hyperparams") or {}
            if parameters := parameters_of(without_arguments(hparams, arguments_in(task))):
                self._task.change("tasks.edit_hyper_params", hyperparams=parameters, force=True)

    def set_arguments(self, arguments: events.Arguments) -> None:
        if not self.has_monitor:
            self._parameters.record_arguments(arguments)

    def note_training(self) -> None:
        with contextlib.suppress(AnswerError):  # The next scalars, and the end, try again.
            self._parameters.settle(is_last=False)

    def release(self) -> None:
        self._task.release()
        self.is_theirs = self.has_monitor = True

    def send(self, reports: list[Report]) -> None:
        self._api.add_events(reports)

    def send_summary(self, reports: list[Report]) -> None:
        """The table of tasks has columns for a task's first 2,000 series, and for properties."""
        self.send(reports)
        if names := {report["variant"] for report in reports} - self._has_column.keys():
            shown = self._summary()
            self._has_column.update({name: name in shown for name in names})
        if properties := [
            {"section": "properties", "name": report["variant"], "value": str(report["value"])}
            for report in reports
            if not self._has_column[report["variant"]]
        ]:
            self._task.change("tasks.edit_hyper_params", hyperparams=properties, force=True)
            self._context.notice(
                "the task has more series than the server keeps last values for. To have the "
                "summary in the table of tasks, add its columns from the user properties."
            )

    def console(self, first: int, last: int) -> set[tuple[int, str]]:
        return {(e["timestamp"], e["msg"]) for e in self._api.console(self.id, first, last)}

    def upload(self, file: Path, key: str) -> str:
        return self._store_at(self._api.files_server).upload(file, key)

    def resume_uploads(self) -> None:
        for store in self._stores.values():
            store.resume()

    def add_model(self, checkpoint: events.Checkpoint) -> None:
        store = functools.partial(self._store, checkpoint, "models")
        order = checkpoint.position + self._context.state.get("last_model", 0)
        self._models.add(
            replace(checkpoint, position=order), self._task.project, self._task.name, store
        )
        try:
            self._models.remove(self._context.surplus(checkpoint))
        except TaskLostError:
            raise
        except OSError as error:  # The checkpoint itself is stored.
            message = f"keep= could not delete an old checkpoint ({error}). The next one tries too."
            self._context.notice(message, topic="keep")

    def add_input_model(self, loaded: events.InputModel) -> None:
        self._models.add_input(loaded, self._task.project)

    def add_artifact(self, artifact: events.Artifact) -> None:
        task = read_task(self._api, self.id, "execution.artifacts") or {}
        listed = (entry.get("uri", "") for entry in task.get("execution", {}).get("artifacts", []))
        known = next((uri for uri in listed if f"/artifacts/{artifact.id}/" in uri), None)
        if known and exists(known):
            return
        uri, is_package = self._store(artifact, "artifacts")
        if known and uri == location_uri(artifact):
            return  # A bucket may only have failed to answer, and the bytes are nowhere else.
        entry = artifact_entry(artifact, uri, is_package)
        self._task.change("tasks.add_or_update_artifacts", artifacts=[entry], force=True)

    def set_source(self, source: events.Source) -> None:
        if not self.is_theirs:
            script = script_of(source, self._context.origin)
            self._task.change("tasks.edit", script=script, force=True)
        if source.hardware and not self.has_monitor:
            self._task.note(source.hardware)

    def add_details(self, details: Mapping[str, str]) -> None:
        self._task.note(details)

    def relabel(self, change: events.Relabel) -> None:
        self._task.relabel(change)

    def keep_alive(self) -> None:
        self._task.check()
        with contextlib.suppress(AnswerError):  # It carries nothing, and the next may get through.
            self._task.ping()

    def note_sent(self, position: int) -> None:
        with contextlib.suppress(AnswerError):
            self._task.note_sent(position)

    def end(self, status: events.Status) -> None:
        self._parameters.settle(is_last=True)
        if self._task.sdk_task and not self.has_monitor:
            self._task.sdk_task.flush(wait_for_uploads=True)  # What was reported through it.
        runtime = {"progress": "100"} if status == "finished" else {}
        self._task.end(status, {} if self.has_monitor else {**runtime, **self._times()})

    def native(self) -> Any:
        from clearml import Task

        if self._task.sdk_task is None:
            self._task.sdk_task = Task.get_task(task_id=self.id)
        return self._task.sdk_task

    def setting(self, name: str, default: object = None) -> Any:
        return self._api.setting(name, default)

    def _summary(self) -> dict[str, float]:
        title = hashlib.md5(SUMMARY.encode(), usedforsecurity=False).hexdigest()
        task = read_task(self._api, self.id, f"last_metrics.{title}") or {}
        return {
            s["variant"]: s["value"] for s in task.get("last_metrics", {}).get(title, {}).values()
        }

    def _count_attempt(self) -> dict[str, str]:
        state = self._context.state
        if "attempt" not in state:  # A run that is resumed goes on with its own curves.
            runtime = (read_task(self._api, self.id) or {}).get("runtime", {})
            if earlier := int(runtime.get(_ATTEMPTS, 0)):
                self._keep_attempt(earlier)
            state["attempt"] = earlier + 1
            self._context.save_state()
        return {_ATTEMPTS: str(state["attempt"])}

    def _keep_attempt(self, attempt: int) -> None:
        """Copy the curves and plots of a task that was enqueued again with no reset.

        The server has one point for a series and step, so the new job would overwrite them.
        """
        copies = (
            {**as_report(event), "variant": f"{event['variant']} (attempt {attempt})"}
            for kind in (SCALAR, "plot")
            for event in self._api.events(self.id, kind)
            if not (event["metric"].startswith(":monitor:") or _COPY.search(event["variant"]))
        )
        while batch := list(itertools.islice(copies, _REPORTS_A_CALL)):
            self._api.add_events(batch)
        self._context.notice(
            f"this task has run before, and was not reset. Its earlier curves and plots are kept "
            f'as series that end in "(attempt {attempt})". To keep attempts apart, enqueue a clone.'
        )

    def _create(self) -> str:
        """`Task.create` retries for ever, and a kill could part the task from its mark."""
        try:
            created = self._api.call(
                "tasks.create",
                name=self.task_name,
                type=self._options.task_type,
                project=self._project(),
                runtime=mark_of(self._context.run),
            )
        except AnswerError as error:
            if error.subcode in _BAD_NAME:
                raise UnavailableError(f"the task cannot be created ({error})") from error
            raise
        return str(created["id"])

    def _project(self) -> str:
        query = {"name": f"^{re.escape(self.project_name.strip('/'))}$", "only_fields": ["id"]}
        if not (found := self._api.call("projects.get_all", **query)["projects"]):
            try:
                found = [self._api.call("projects.create", name=self.project_name, description="")]
            except AnswerError:
                # Another run may have created it just now.
                if not (found := self._api.call("projects.get_all", **query)["projects"]):
                    raise
        return str(found[0]["id"])

    def _store(self, upload: events.Upload, kind: str) -> tuple[str, bool]:
        """Returns where the upload is, and whether it is a package of several files."""
        if not (files := self._context.upload_files(upload)):
            return location_uri(upload), False
        store = self._store_at(self._output_uri())
        with contextlib.ExitStack() as stack:
            try:
                scratch = stack.enter_context(
                    tempfile.TemporaryDirectory(dir=self._context.run_dir)
                )
                file, is_package = as_one_file(files, Path(scratch), upload.name)
            except OSError as error:
                raise StoreError(f"its files cannot be packed: {error}") from error
            url = store.upload(file, self.key_for(kind, upload.id, file.name))
        if have_changed(self._context, upload, files):
            with contextlib.suppress(StoreError):
                delete(url)
            return self._store(upload, kind)
        return url, is_package

    def _output_uri(self) -> str:
        """In the SDK's order. Under an agent, the clone's own comes before the script's."""
        task = read_task(self._api, self.id, "output.destination") or {}
        query = {"id": [task.get("project") or self.id], "only_fields": [_PROJECTS_STORE]}
        own, given = task.get("output", {}).get("destination"), self._options.output_uri
        if own == self._context.state.get("output_dest"):  # An earlier job's option, maybe wrong.
            own = None
        projects = self._api.call("projects.get_all", **query)["projects"]
        stores = (
            *((own, given) if self._is_agents else (given, own)),
            getattr(self._adopted, "output_uri", None),
            *(project.get(_PROJECTS_STORE) for project in projects),
            default_output_uri(self.setting),
        )
        return next(filter(None, stores), self._api.files_server)

    def _times(self) -> dict[str, str]:
        began = next(self._context.events(0), None)
        ended = self._context.state.get("last_time")
        return times_of(began.time, ended) if began and ended else {}

    def _store_at(self, root: str) -> Store:
        return self._stores.setdefault(root, Store(root))
