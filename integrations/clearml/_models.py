"""A task's uploads: checkpoints as output models, what it loaded as input models, and artifacts.

`OutputModel` is not used: it registers a model before its upload, and hides a failed upload.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runcast.backend import NotUploadedError
from runcast.events import Artifact, Checkpoint, InputModel, Upload
from runcast.integrations._common import as_text, recalled, record_of
from runcast.integrations.clearml._api import AnswerError, Api
from runcast.integrations.clearml._stores import delete, download, exists
from runcast.integrations.clearml._target import long_enough, slug

PACKAGE_TAG = "package"

_FRAMEWORKS = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "PyTorch"),
    **dict.fromkeys((".pdparams", ".pdiparams", ".pdmodel"), "PaddlePaddle"),
    **dict.fromkeys((".h5", ".keras"), "Keras"),
    ".onnx": "ONNX",
    ".params": "MXNet",
}
_MARK = "runcast "
_INPUT_MARK = "Loaded by a runcast run"
_IN_USE = 205
_STEP = r"-at-\d+"
"""It follows the name of a file that a suite saves again and again."""


class _Saved(NamedTuple):
    """What one of our models says of itself in its comment."""

    name: str
    entry: str
    position: int

    @classmethod
    def of(cls, model: dict[str, Any]) -> _Saved:
        head, _, record = model["comment"].partition("\n")
        _, id, *position = head.split()
        name = id
        with contextlib.suppress(ValueError, LookupError):  # Someone may have edited it.
            name = json.loads(record)["name"]
        order = int(position[0]) if position else 0
        return cls(re.sub(f"{_STEP}$", "", name), f"{name}-{id[:6]}", order)


class Models:
    """One task's models on the server. It keeps nothing, and runs on its caller's thread."""

    def __init__(self, api: Api, task: str, change: Callable[..., object] | None = None) -> None:
        """`change` makes the calls that need the task to be open."""
        self._api = api
        self._task = task
        self._change = change or functools.partial(api.call, task=task)

    def add(
        self,
        checkpoint: Checkpoint,
        project: str | None,
        task_name: str,
        store: Callable[[], tuple[str, bool]],
    ) -> None:
        """A replay finds the model that it made before, and calls `store` only if that is empty."""
        ours = self.ours()
        if (known := ours.pop(checkpoint.id, None)) is None:
            model = self._create(checkpoint, project, task_name, *store())
        else:
            model = known["id"]
            if checkpoint.upload and not self._has_file(known, checkpoint):
                uri, is_package = store()
                if is_uploaded(uri, self._task, checkpoint.id):
                    tags = [PACKAGE_TAG] if is_package else []
                    self._api.call("models.edit", model=model, uri=uri, system_tags=tags)
        entry = {"name": entry_name(checkpoint), "model": model, "type": "output"}
        self._change("tasks.add_or_update_model", **entry)
        self._arrange()
        # An alias names one model, as it does in W&B.
        for other in ours.values():
            self._retag(other, [tag for tag in other["tags"] if tag not in checkpoint.aliases])
        if known:
            self._retag(known, list(dict.fromkeys([*known["tags"], *checkpoint.aliases])))

    def add_input(self, loaded: InputModel, project: str | None) -> None:
        """Link the project's model that has these very files, or else register their location."""
        name = long_enough(loaded.name)
        query = {"name": f"(^| - ){re.escape(loaded.name)}({_STEP})?_*$", "project": [project]}
        namesakes = self._api.call("models.get_all", **query, only_fields=["id", "comment"])
        hashes = [file["sha256"] for file in loaded.files]
        for model in namesakes["models"]:
            if hashes and all(digest in model.get("comment", "") for digest in hashes):
                break
        else:
            model = self._api.call(
                "models.create",
                name=name,
                uri=location_uri(loaded),
                framework=framework_of(loaded),
                project=project,
                comment=f"{_INPUT_MARK}\n{json.dumps(record_of(loaded))}",
                labels={},
                ready=False,
            )
        entry = {"name": entry_name(loaded), "model": model["id"], "type": "input"}
        self._change("tasks.add_or_update_model", **entry)

    def remove(self, checkpoints: list[Checkpoint]) -> None:
        ours = self.ours() if checkpoints else {}
        for checkpoint in checkpoints:
            model = ours.get(checkpoint.id)
            # Someone may have tagged or published it by hand.
            if model is None or model["tags"] or model.get("ready"):
                continue
            try:
                self._api.call("models.delete", model=model["id"])
            except AnswerError as error:
                if error.subcode == _IN_USE:  # Another task has it as its input.
                    continue
                raise
            if checkpoint.upload and is_uploaded(model["uri"], self._task, checkpoint.id):
                delete(model["uri"])

    def download(self, alias: str, folder: Path) -> None:
        found = [(id, model) for id, model in self.ours().items() if alias in model["tags"]]
        if not found:
            raise LookupError("no model of the task has that tag")
        id, model = found[-1]
        record = json.loads(model["comment"].splitlines()[1])
        if not is_uploaded(model["uri"], self._task, id):
            raise NotUploadedError(record["location"])
        is_package = PACKAGE_TAG in model.get("system_tags", [])
        file = folder / (f"{id}.zip" if is_package else Path(record["files"][0]["name"]).name)
        download(model["uri"], file)
        if is_package:
            with zipfile.ZipFile(file) as archive:
                archive.extractall(folder)
            file.unlink()

    def ours(self) -> dict[str, dict[str, Any]]:
        """By the id of their checkpoint."""
        fields = ["id", "tags", "system_tags", "comment", "uri", "ready"]
        models = self._api.call("models.get_all", task=[self._task], only_fields=fields)["models"]
        marked = (model for model in models if model.get("comment", "").startswith(_MARK))
        return {model["comment"].split()[1]: {"tags": [], **model} for model in marked}

    def checkpoints(self) -> list[Checkpoint]:
        """What ours say of themselves, the oldest first."""
        found = []
        for id, model in self.ours().items():
            with contextlib.suppress(ValueError, LookupError):  # Someone may have edited it.
                record = json.loads(model["comment"].partition("\n")[2])
                found.append(
                    recalled(
                        id,
                        _Saved.of(model).position,
                        record["step"],
                        model["tags"],
                        record["metadata"],
                    )
                )
        return sorted(found, key=lambda checkpoint: checkpoint.position)

    def _arrange(self) -> None:
        """List ours in the order of their saves, and the newest of a name under that name."""
        [task] = self._api.call("tasks.get_all", id=[self._task], only_fields=["models"])["tasks"]
        ours = {model["id"]: _Saved.of(model) for model in self.ours().values()}
        listed = task["models"]["output"]
        others = [entry for entry in listed if entry["model"] not in ours]
        entries = {entry["model"]: entry for entry in listed if entry["model"] in ours}
        order = sorted(entries, key=lambda model: ours[model].position)
        taken = {entry["name"] for entry in others}
        newest = {ours[model].name: model for model in order if ours[model].name not in taken}
        names = {model: name for name, model in newest.items()}
        output = [*others, *({**entries[m], "name": names.get(m, ours[m].entry)} for m in order)]
        if output != listed:
            models = {**task["models"], "output": output}
            self._api.call("tasks.edit", task=self._task, models=models, force=True)

    def _has_file(self, model: dict[str, Any], checkpoint: Checkpoint) -> bool:
        return is_uploaded(model["uri"], self._task, checkpoint.id) and exists(model["uri"])

    def _retag(self, model: dict[str, Any], tags: list[str]) -> None:
        if tags != model["tags"]:
            self._api.call("models.edit", model=model["id"], tags=tags)

    def _create(
        self,
        checkpoint: Checkpoint,
        project: str | None,
        task_name: str,
        uri: str,
        is_package: bool,
    ) -> str:
        metadata = {
            key or "_": v for key, v in {"step": checkpoint.step, **checkpoint.metadata}.items()
        }
        record = json.dumps(record_of(checkpoint))
        created = self._api.call(
            "models.create",
            task=self._task,
            name=model_name(task_name, checkpoint),
            framework=framework_of(checkpoint),
            uri=uri,
            project=project,
            comment=f"{_MARK}{checkpoint.id} {checkpoint.position}\n{record}",
            tags=checkpoint.aliases,
            system_tags=[PACKAGE_TAG] if is_package else [],
            labels=labels_of(checkpoint),
            ready=False,
            metadata={
                key: {"key": key, "type": type(value).__name__, "value": as_text(value)}
                for key, value in metadata.items()
            },
        )
        return str(created["id"])


def labels_of(checkpoint: Checkpoint) -> dict[str, int]:
    """The ids of the metadata's `classes`. The server keeps the names as keys in MongoDB."""
    names = checkpoint.metadata.get("classes")
    numbered = enumerate(names if isinstance(names, list) else ())
    return {n: id for id, n in numbered if isinstance(n, str) and re.fullmatch(r"[^$\0][^\0]*", n)}


def is_uploaded(uri: str, task: str, checkpoint: str) -> bool:
    """Whether runcast put the file there. Any other is the user's own, and is never deleted."""
    pattern = rf"\.{re.escape(task)}/models/{re.escape(checkpoint)}/[\w.=%-]+$"
    return bool(re.search(pattern, uri)) and ".." not in uri.partition(f".{task}/")[2].split("/")


def entry_name(upload: Upload) -> str:
    return f"{upload.name}-{upload.id[:6]}"


def model_name(task: str, checkpoint: Upload) -> str:
    """As the SDK names the models that it captures."""
    return f"{task} - {checkpoint.name}"


def framework_of(upload: Upload) -> str | None:
    """Under the SDK's name for it, by the first file whose suffix tells."""
    names = [file["name"] for file in upload.files] or [upload.location]
    return next(filter(None, (_FRAMEWORKS.get(Path(name).suffix.lower()) for name in names)), None)


def as_one_file(files: Mapping[str, Path], scratch: Path, name: str) -> tuple[Path, bool]:
    """A model is one file, so several make a package. Also says whether they did."""
    if len(files) == 1:
        return next(iter(files.values())), False
    scratch.mkdir(parents=True, exist_ok=True)
    package = scratch / f"{slug(name)}.zip"
    with zipfile.ZipFile(package, "w", strict_timestamps=False) as archive:
        for member, path in files.items():
            archive.write(path, member)
    return package, True


def artifact_entry(artifact: Artifact, uri: str, is_package: bool) -> dict[str, Any]:
    return {
        "key": artifact.name,
        "type": "archive" if is_package else "custom",
        "mode": "output",
        "uri": uri,
        "content_size": sum(file["size"] for file in artifact.files),
        "timestamp": round(artifact.time),
        "type_data": {"preview": as_text(record_of(artifact))},
    }


def location_uri(upload: Upload) -> str:
    location = upload.location
    return location if "://" in location else f"file://{location}"
