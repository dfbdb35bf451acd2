"""A task on a ClearML server."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runcast.backend import Context, UnavailableError
from runcast.events import Checkpoint, Status
from runcast.integrations._common import as_text, record_of
from runcast.integrations.clearml._api import Api, RefusedError
from runcast.integrations.clearml._target import (
    PACKAGE_TAG,
    Report,
    Target,
    TaskOptions,
    as_one_file,
    location_uri,
    long_enough,
    parameters_of,
)

_ID_FIELD = "runcast_id"
_ENDINGS = {"finished": "tasks.completed", "failed": "tasks.failed"}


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

    def add_model(self, checkpoint: Checkpoint, files: Mapping[str, Path] | None) -> None:
        with self._unless_refused("a checkpoint"):
            models = self._models()
            # A replay finds the model that it made before.
            model = next((m["id"] for m in models if checkpoint.id in m.get("comment", "")), None)
            model = model or self._create_model(checkpoint, files)
            name = f"{checkpoint.name}-{checkpoint.id[:6]}"
            self._call("tasks.add_or_update_model", name=name, model=model, type="output")
            # An alias names one model, as it does in W&B.
            for other in models:
                tags = [tag for tag in other.get("tags", []) if tag not in checkpoint.aliases]
                if other["id"] != model and tags != other.get("tags", []):
                    self._api.call("models.edit", model=other["id"], tags=tags)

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
        query = {"fields": [f"runtime.{_ID_FIELD}"], "pattern": f"^{re.escape(self._mark)}$"}
        tasks = self._api.call("tasks.get_all", _all_=query, only_fields=["id"])["tasks"]
        return Task.get_task(task_id=tasks[0]["id"]) if tasks else None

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
                runtime={**(data.runtime or {}), _ID_FIELD: self._mark},
                tags=list(dict.fromkeys([*(data.tags or []), *self.tags])),
                force=True,
            )
        except RefusedError as error:
            raise UnavailableError(f"task {self.id} cannot be continued ({error})") from None

    @property
    def _mark(self) -> str:
        return f"{self._context.run.project}/{self._context.run.id}"

    def _models(self) -> list[dict[str, Any]]:
        fields = ["id", "tags", "comment"]
        models = self._api.call("models.get_all", task=[self.id], only_fields=fields)["models"]
        return [model for model in models if model.get("comment", "").startswith("runcast ")]

    def _create_model(self, checkpoint: Checkpoint, files: Mapping[str, Path] | None) -> str:
        # `OutputModel` registers a model before its upload, and hides a failure of that upload.
        uri, is_package = location_uri(checkpoint), False
        if files:
            store = self._options.output_uri or self._task.output_uri or self._api.files_server
            with tempfile.TemporaryDirectory(dir=self._context.run_dir) as scratch:
                file, is_package = as_one_file(files, Path(scratch), checkpoint.name)
                key = self.key_for(f"models/{checkpoint.id}", file.name)
                uri = self._api.upload(file, f"{store.rstrip('/')}/{key}")
        metadata = {"step": checkpoint.step, **checkpoint.metadata}
        created = self._call(
            "models.create",
            name=long_enough(checkpoint.name),
            uri=uri,
            project=self._task.project,
            comment=f"runcast {checkpoint.id}\n{as_text(record_of(checkpoint))}",
            tags=checkpoint.aliases,
            system_tags=[PACKAGE_TAG] if is_package else [],
            labels={},
            ready=False,
            metadata={
                key: {"key": key, "type": type(value).__name__, "value": as_text(value)}
                for key, value in metadata.items()
            },
        )
        return str(created["id"])

    def _call(self, endpoint: str, **data: object) -> dict[str, Any]:
        return self._api.call(endpoint, task=self.id, **data)

    @contextlib.contextmanager
    def _unless_refused(self, what: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self._context.refused(what, str(error))
