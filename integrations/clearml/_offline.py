"""A ClearML offline session, in the files that `Task.import_offline_session` reads.

The SDK's own offline mode is process-wide, allows one task and cannot continue one, so it is left
alone and the files are written here.
"""

from __future__ import annotations

import json
import mmap
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import Context, flatten
from runcast.integrations._common import TO_UPLOAD, as_text, record_of, write_json
from runcast.integrations.clearml._edits import description_of
from runcast.integrations.clearml._models import (
    artifact_entry,
    as_one_file,
    framework_of,
    location_uri,
    model_name,
)
from runcast.integrations.clearml._parameters import SECTION_OF_ARGUMENTS, key_of, without_arguments
from runcast.integrations.clearml._script import runtime_of, script_of
from runcast.integrations.clearml._stores import configured_store
from runcast.integrations.clearml._target import (
    SECTION,
    Report,
    Target,
    TaskOptions,
    items_of,
    long_enough,
    parameters_of,
)

REPORTS_FILE = "metrics.jsonl"
TASK_FILE = "task.json"


class _Session(Target):
    """Owns the reports file of an offline session. Only the backend's thread uses it."""

    _folder: Path

    def send(self, reports: list[Report]) -> None:
        with (self._folder / REPORTS_FILE).open("ab") as file:
            file.write(json.dumps(reports, check_circular=False).encode() + b"\n")
            self._context.state["size"] = file.tell()

    def upload(self, file: Path, key: str) -> str:
        (target := self._folder / "data" / key).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
        # The import cuts off exactly this start, also on Windows, and makes a URL of the rest.
        return os.path.join(self._folder, "data/") + key

    def _keep(self, upload: events.Upload) -> tuple[Path | None, bool]:
        """One lasting file with the upload's bytes, and whether it is a package of several."""
        files = self._context.upload_files(upload, keep=True)
        return as_one_file(files, self._packages(upload), upload.name) if files else (None, False)

    def _packages(self, upload: events.Upload) -> Path:
        return self._folder / "packages" / Path(upload.id).name

    def _weights(self, checkpoint: events.Checkpoint) -> dict[str, Any]:
        """Arguments for `OutputModel.update_weights`."""
        file, is_package = self._keep(checkpoint)
        if file is None:
            return {"register_uri": location_uri(checkpoint), "iteration": checkpoint.step}
        return {
            "weights_filename": str(file),
            # Models with one file name would share one file on the server.
            "target_filename": f"{checkpoint.id}-{file.name}",
            "iteration": checkpoint.step,
            "is_package": is_package,
            "async_enable": False,
        }


class OfflineTask(_Session):
    """Owns a whole offline session, in the run's folder. Only the backend's thread uses it."""

    def __init__(self, context: Context, options: TaskOptions) -> None:
        super().__init__(context)
        self.id = f"offline-{context.run.uid}"
        self._options, self._folder = options, context.folder
        self._folder.mkdir(exist_ok=True)
        self._models: dict[str, Any] = context.state.setdefault("models", {})
        self._artifacts: dict[str, Any] = context.state.setdefault("artifacts", {})
        self._status_tags: list[str] = []
        self.place = f"offline, in {self._folder}{TO_UPLOAD}"
        reports = self._folder / REPORTS_FILE
        reports.touch()
        _cut_to_whole_lines(reports, context.state.get("size", 0))

    def set_parameters(self, hparams: Mapping[str, Any]) -> None:
        self._save()

    def add_model(self, checkpoint: events.Checkpoint) -> None:
        weights = self._models.get(checkpoint.id, {}).get("weights", {})
        # If only its entry was lost, the session's copy may be the last one of its bytes.
        if not os.path.isfile(weights.get("weights_filename", "")):
            weights = self._weights(checkpoint)
        for init in (model["init"] for model in self._models.values()):
            init["tags"] = [tag for tag in init["tags"] if tag not in checkpoint.aliases]
        self._models[checkpoint.id] = {
            "id": f"offline-{checkpoint.id}",
            "init": _description(self.task_name, checkpoint),
            "weights": weights,
            "output_uri": self._options.output_uri or configured_store(),
        }
        surplus = self._context.surplus(checkpoint)
        for old in surplus:
            self._models.pop(old.id, None)
        self._save()
        for old in surplus:
            shutil.rmtree(self._context.kept_folder(old), ignore_errors=True)
            shutil.rmtree(self._packages(old), ignore_errors=True)

    def add_input_model(self, loaded: events.InputModel) -> None:
        """A session has no input models, so it is an input artifact."""
        key = input_key(loaded)
        entry = artifact_entry(
            events.Artifact(**asdict(loaded)), location_uri(loaded), is_package=False
        )
        self._artifacts[key] = {**entry, "key": key, "mode": "input"}
        self._save()

    def add_artifact(self, artifact: events.Artifact) -> None:
        known = self._artifacts.get(artifact.name, {}).get("uri", "")
        if Path(known).parent.name == artifact.id and os.path.isfile(known):
            self._save()
            return
        file, is_package = self._keep(artifact)
        uri = location_uri(artifact)
        if file is not None:
            uri = self.upload(file, self.key_for("artifacts", artifact.id, file.name))
        self._artifacts[artifact.name] = artifact_entry(artifact, uri, is_package)
        self._save()

    def relabel(self, change: events.Relabel) -> None:
        self._save()

    def set_source(self, source: events.Source) -> None:
        self._context.state["script"] = script_of(source, self._context.origin)
        self.add_details(source.hardware)

    def add_details(self, details: Mapping[str, str]) -> None:
        self._context.state.setdefault("hardware", {}).update(details)
        self._save()

    def set_arguments(self, arguments: events.Arguments) -> None:
        items = self._context.state.setdefault("arguments", {})
        items.update({key_of(item): item for item in items_of(arguments)})
        self._save()

    def end(self, status: events.Status) -> None:
        # The import always marks the task completed, so any other status goes in a tag.
        self._status_tags = [] if status == "finished" else [status]
        self._save()

    def _save(self) -> None:
        state = self._context.state
        sections: dict[str, dict[str, Any]] = {}
        for item in (*parameters_of(self._context.hparams), *state.get("arguments", {}).values()):
            described = {**item, "description": description_of(item["value"])}
            sections.setdefault(item.get("section", ""), {})[item["name"]] = described
        task = {
            "id": self.id,
            "name": self.task_name,
            "project_name": self.project_name,
            "type": self._options.task_type,
            "tags": [*self.tags, *self._status_tags],
            "hyperparams": {name: items for name, items in sections.items() if name},
            "configuration": sections.get("", {}),
            "execution": {"artifacts": list(self._artifacts.values())},
            "script": state.get("script", {}),
            "runtime": {**runtime_of(self._context.origin), **state.get("hardware", {})},
            "offline_folder": str(self._folder),
            "offline_output_models": list(self._models.values()),
        }
        write_json(self._folder / TASK_FILE, task)


class AdoptedOfflineTask(_Session):
    """The user's own offline task. It keeps `task.json`, and its reports file takes ours too."""

    def __init__(self, context: Context, task: Any) -> None:
        super().__init__(context)
        self._task, self.is_theirs, self.has_monitor = task, True, True
        self.id = task.id
        context.state["adopted"] = True
        self._folder = Path(task.get_offline_mode_folder())
        self.place = f"offline, in {self._folder}"

    def set_parameters(self, hparams: Mapping[str, Any]) -> None:
        arguments = self._task.get_parameters_as_dict().get(SECTION_OF_ARGUMENTS, {})
        hparams = without_arguments(hparams, arguments)
        self._task.update_parameters({f"{SECTION}/{k}": v for k, v in flatten(hparams).items()})

    def add_model(self, checkpoint: events.Checkpoint) -> None:
        from clearml import OutputModel

        # Offline, the SDK's own `published` asks a server that is not there, and crashes.
        model_class = type("OfflineModel", (OutputModel,), {"published": False})
        model = model_class(task=self._task, **_description(self._task.name, checkpoint))
        weights = self._weights(checkpoint)
        with tempfile.TemporaryDirectory(dir=self._context.run_dir) as scratch:
            if file := weights.get("weights_filename"):
                # The SDK keeps its copy under the base name, so a later save would overwrite it.
                unique = Path(scratch, weights["target_filename"])
                weights["weights_filename"] = shutil.copyfile(file, str(unique))
            model.update_weights(auto_delete_file=False, **weights)
        self._task.update_parameters({})  # This is what writes the models to `task.json`.
        if checkpoint.keep:
            self._context.notice("keep= cannot delete checkpoints from an adopted offline task.")

    def add_artifact(self, artifact: events.Artifact) -> None:
        file = self._keep(artifact)[0] or location_uri(artifact)
        metadata = dict(artifact.metadata)
        self._task.upload_artifact(artifact.name, file, metadata, wait_on_upload=True)

    def add_input_model(self, loaded: events.InputModel) -> None:
        self._task.upload_artifact(input_key(loaded), record_of(loaded), wait_on_upload=True)

    def relabel(self, change: events.Relabel) -> None:
        if change.name:
            self._task.set_name(long_enough(change.name))
        self._task.set_tags(change.applied_to(self._task.get_tags()))

    def native(self) -> Any:
        return self._task


def input_key(loaded: events.InputModel) -> str:
    return f"input-{loaded.name}-{loaded.id[:6]}"


def _description(task: str, checkpoint: events.Checkpoint) -> dict[str, Any]:
    return {
        "name": model_name(task, checkpoint),
        "framework": framework_of(checkpoint),
        "tags": checkpoint.aliases,
        "comment": as_text(record_of(checkpoint)),
    }


def _cut_to_whole_lines(reports: Path, size: int) -> None:
    """What lies beyond `size` is sent again, and the import fails on a torn line."""
    with reports.open("r+b") as file:
        if size := min(size, reports.stat().st_size):
            with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
                size = content.rfind(b"\n") + 1
        file.truncate(size)
