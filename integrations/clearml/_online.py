"""A task on a ClearML server."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runcast.backend import Context, RunInfo, UnavailableError
from runcast.events import Artifact, Checkpoint, Status, Upload
from runcast.integrations.clearml._api import Api, RefusedError
from runcast.integrations.clearml._models import Models
from runcast.integrations.clearml._target import (
    Report,
    Target,
    TaskOptions,
    artifact_entry,
    as_one_file,
    location_uri,
    parameters_of,
)

_ID_FIELD = "runcast_id"
_ENDINGS = {"finished": "tasks.completed", "failed": "tasks.failed"}


def task_of(api: Api, run: RunInfo) -> str | None:
    query = {"fields": [f"runtime.{_ID_FIELD}"], "pattern": f"^{re.escape(_mark(run))}$"}
    tasks = api.call("tasks.get_all", _all_=query, only_fields=["id"])["tasks"]
    return str(tasks[0]["id"]) if tasks else None


def _mark(run: RunInfo) -> str:
    return f"{run.project}/{run.id}"


class OnlineTask(Target):
    def __init__(self, context: Context, options: TaskOptions, adopted: Any) -> None:
        super().__init__(context, options)
        self._api = Api()
        self._is_ours = adopted is None
        self._task = adopted or self._find() or self._create()
        self.id = context.state["task"] = self._task.id
        context.save_state()
        self.place = self._task.get_output_log_web_page()
        if self._is_ours:
            self._start()

    def set_parameters(self, hparams: Mapping[str, Any]) -> None:
        if parameters := parameters_of(hparams):
            with self._unless_refused("the hyperparameters"):
                self._call("tasks.edit_hyper_params", hyperparams=parameters, force=True)

    def send(self, reports: list[Report]) -> None:
        with self._unless_refused("some points"):
            if reasons := self._api.add_events(reports):
                raise RefusedError(", ".join(reasons))

    def upload(self, file: Path, key: str) -> str | None:
        with self._unless_refused("a media file"):
            return self._api.upload(file, f"{self._api.files_server}/{key}")
        return None

    def add_model(self, checkpoint: Checkpoint) -> None:
        models = Models(self._api, self.id)
        with self._unless_refused("a checkpoint"):
            models.add(checkpoint, self._task.project, lambda: self._store(checkpoint, "models"))
            with self._unless_refused("the deletion of an old checkpoint"):
                models.remove(self._context.surplus(checkpoint))

    def add_artifact(self, artifact: Artifact) -> None:
        with self._unless_refused("an artifact"):
            entry = artifact_entry(artifact, *self._store(artifact, "artifacts"))
            self._call("tasks.add_or_update_artifacts", artifacts=[entry], force=True)

    def keep_alive(self) -> None:
        # The server aborts a task that it has not heard from in two hours.
        self._call("tasks.ping")

    def end(self, status: Status) -> None:
        if self._is_ours:
            with self._unless_refused("the status"):
                self._call(_ENDINGS.get(status, "tasks.stopped"), status_reason=status, force=True)

    def native(self) -> Any:
        self._task.reload()
        return self._task

    def _find(self) -> Any:
        """The run's task, also where the run's folder is not the one that it began in."""
        from clearml import Task

        if known := self._context.state.get("task"):
            if not self._api.call("tasks.get_all", id=[known], only_fields=["id"])["tasks"]:
                raise UnavailableError(
                    f"task {known} is no longer on the server. To send the whole run to a new "
                    "task, delete delivery/clearml in the run's folder"
                )
            return Task.get_task(task_id=known)
        found = task_of(self._api, self._context.run)
        return Task.get_task(task_id=found) if found else None

    def _create(self) -> Any:
        from clearml import Task

        return Task.create(
            project_name=self.project_name,
            task_name=self.task_name,
            task_type=self._options.task_type,
        )

    def _start(self) -> None:
        data = self._task.data
        try:
            self._call("tasks.started", force=True)
            self._call(
                "tasks.edit",
                runtime={**(data.runtime or {}), _ID_FIELD: _mark(self._context.run)},
                tags=list(dict.fromkeys([*(data.tags or []), *self.tags])),
                force=True,
            )
        except RefusedError as error:
            raise UnavailableError(f"task {self.id} cannot be continued ({error})") from None

    def _store(self, upload: Upload, kind: str) -> tuple[str, bool]:
        """Returns where the upload is, and whether it is a package of several files."""
        if not (files := self._context.upload_files(upload)):
            return location_uri(upload), False
        store = self._options.output_uri or self._task.output_uri or self._api.files_server
        with tempfile.TemporaryDirectory(dir=self._context.run_dir) as scratch:
            file, is_package = as_one_file(files, Path(scratch), upload.name)
            key = self.key_for(f"{kind}/{upload.id}", file.name)
            return self._api.upload(file, f"{store.rstrip('/')}/{key}"), is_package

    def _call(self, endpoint: str, **data: object) -> dict[str, Any]:
        return self._api.call(endpoint, task=self.id, **data)

    @contextlib.contextmanager
    def _unless_refused(self, what: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self._context.refused(what, str(error))
