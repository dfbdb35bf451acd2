"""A task's checkpoints, as output models on a server, and what it loaded, as input models.

`OutputModel` is not used: it registers a model before its upload, and hides a failed upload.
"""

from __future__ import annotations

import functools
import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runcast.backend import NotUploadedError
from runcast.events import Checkpoint, InputModel, Upload
from runcast.integrations._common import as_text, record_of
from runcast.integrations.clearml._api import Api
from runcast.integrations.clearml._stores import delete, download, exists
from runcast.integrations.clearml._target import PACKAGE_TAG, location_uri, long_enough

_MARK = "runcast "
_INPUT_MARK = "Loaded by a runcast run"


class Models:
    """One task's models on the server. It keeps nothing, and runs on its caller's thread."""

    def __init__(self, api: Api, task: str, change: Callable[..., object] | None = None) -> None:
        """`change` makes the calls that need the task to be open."""
        self._api = api
        self._task = task
        self._change = change or functools.partial(api.call, task=task)

    def add(
        self, checkpoint: Checkpoint, project: str | None, store: Callable[[], tuple[str, bool]]
    ) -> None:
        """A replay finds the model that it made before, and calls `store` only if that is empty."""
        ours = self.ours()
        known = ours.pop(checkpoint.id, None)
        uri, is_package = (known["uri"], False) if known else store()
        if known and checkpoint.upload and not self._has_file(known, checkpoint):
            uri, is_package = store()
            if is_uploaded(uri, self._task, checkpoint.id):
                tags = [PACKAGE_TAG] if is_package else []
                self._api.call("models.edit", model=known["id"], uri=uri, system_tags=tags)
        model = known["id"] if known else self._create(checkpoint, project, uri, is_package)
        entry = {"name": entry_name(checkpoint), "model": model, "type": "output"}
        self._change("tasks.add_or_update_model", **entry)
        # An alias names one model, as it does in W&B.
        for other in ours.values():
            self._retag(other, [tag for tag in other["tags"] if tag not in checkpoint.aliases])
        if known:
            self._retag(known, list(dict.fromkeys([*known["tags"], *checkpoint.aliases])))

    def add_input(self, loaded: InputModel, project: str | None) -> None:
        """Link the project's model that has these very files, or else register their location."""
        name = long_enough(loaded.name)
        query = {"name": f"^{re.escape(name)}$", "project": [project]}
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
            entry = {"name": entry_name(checkpoint), "type": "output"}
            self._change("tasks.delete_models", models=[entry])
            self._api.call("models.delete", model=model["id"], force=True)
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

    def _has_file(self, model: dict[str, Any], checkpoint: Checkpoint) -> bool:
        return is_uploaded(model["uri"], self._task, checkpoint.id) and exists(model["uri"])

    def _retag(self, model: dict[str, Any], tags: list[str]) -> None:
        if tags != model["tags"]:
            self._api.call("models.edit", model=model["id"], tags=tags)

    def _create(
        self, checkpoint: Checkpoint, project: str | None, uri: str, is_package: bool
    ) -> str:
        metadata = {
            key or "_": v for key, v in {"step": checkpoint.step, **checkpoint.metadata}.items()
        }
        created = self._api.call(
            "models.create",
            task=self._task,
            name=long_enough(checkpoint.name),
            uri=uri,
            project=project,
            comment=f"{_MARK}{checkpoint.id}\n{json.dumps(record_of(checkpoint))}",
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


def is_uploaded(uri: str, task: str, checkpoint: str) -> bool:
    """Whether runcast put the file there. Any other is the user's own, and is never deleted."""
    pattern = rf"\.{re.escape(task)}/models/{re.escape(checkpoint)}/[\w.=%-]+$"
    return bool(re.search(pattern, uri)) and ".." not in uri.partition(f".{task}/")[2].split("/")


def entry_name(upload: Upload) -> str:
    return f"{upload.name}-{upload.id[:6]}"
