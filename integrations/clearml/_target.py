"""What a ClearML task must take, whether it is on a server or in an offline session."""

from __future__ import annotations

import os
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runcast.backend import Context, RuncastError, flatten
from runcast.events import (
    Arguments,
    Artifact,
    Checkpoint,
    InputModel,
    Relabel,
    Source,
    Status,
    Upload,
)
from runcast.integrations._common import as_text, record_of
from runcast.integrations.clearml._sdk import setting

SECTION = "General"
PACKAGE_TAG = "package"

_TASK_TYPES = (
    *("training", "testing", "inference", "data_processing", "application", "monitor"),
    *("controller", "optimizer", "service", "qc", "custom"),
)
_SHORTEST_NAME = 3
_FRAMEWORKS = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "PyTorch"),
    **dict.fromkeys((".pdparams", ".pdiparams", ".pdmodel"), "PaddlePaddle"),
    **dict.fromkeys((".h5", ".keras"), "Keras"),
    ".onnx": "ONNX",
    ".params": "MXNet",
}

Report = dict[str, Any]
Item = dict[str, str]
"""A hyperparameter as the API takes it, or with no `section` a configuration object."""


@dataclass(frozen=True)
class TaskOptions:
    """The backend's options that a task needs."""

    task_type: str
    output_uri: str | None

    def __post_init__(self) -> None:
        if self.task_type not in _TASK_TYPES:
            raise ValueError(
                f"clearml: task_type={self.task_type!r} must be one of {', '.join(_TASK_TYPES)}."
            )


class Target(ABC):
    """One task, as the backend's thread fills it."""

    id: str
    place: str
    """Where the user can look at the task."""
    is_theirs = False
    """Whether the user or an agent opened it, and so looks after its console and status."""
    has_monitor = False
    """Whether the SDK reports its machine, as it does after `Task.init`."""

    def __init__(self, context: Context, options: TaskOptions) -> None:
        self._context = context
        self._options = options

    @abstractmethod
    def set_parameters(self, hparams: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def send(self, reports: list[Report]) -> None: ...

    @abstractmethod
    def upload(self, file: Path, key: str) -> str:
        """Store a debug sample. Returns its URL."""

    @abstractmethod
    def add_model(self, checkpoint: Checkpoint) -> None: ...

    @abstractmethod
    def add_input_model(self, loaded: InputModel) -> None: ...

    @abstractmethod
    def add_artifact(self, artifact: Artifact) -> None: ...

    @abstractmethod
    def relabel(self, change: Relabel) -> None: ...

    def add_details(self, details: Mapping[str, str]) -> None:  # noqa: B027
        """To those that the task's Info tab shows."""

    def send_summary(self, reports: list[Report]) -> None:
        self.send(reports)

    def set_source(self, source: Source) -> None:  # noqa: B027
        """A task that the user or an agent opened has its own."""

    def set_arguments(self, arguments: Arguments) -> None:  # noqa: B027
        """`Task.init` records them itself."""

    def note_training(self) -> None:  # noqa: B027
        """The script has got as far as logging scalars."""

    def check(self) -> None:  # noqa: B027
        """Raises if the task as a whole can take nothing now."""

    def console(self, first: int, last: int) -> set[tuple[int, str]]:
        """The timestamp and text of what the task has between two timestamps, and may get twice."""
        return set()

    def resume_uploads(self) -> None:  # noqa: B027
        """Try the stores that were paused for failing slowly."""

    def setting(self, name: str, default: object = None) -> Any:
        return setting(name, default)

    def keep_alive(self) -> None:  # noqa: B027
        pass

    def end(self, status: Status) -> None:  # noqa: B027
        pass

    def native(self) -> Any:
        raise RuncastError("An offline ClearML session has no Task. Use native() when online.")

    def key_for(self, *parts: str) -> str:
        """A path on the file server. The import of a session looks for `.<task id>/` in it."""
        run = self._context.run
        resets = int(self._context.state.get("resets", 0))
        task = f"{_slug(run.id)}{f'-{resets}' if resets else ''}.{_slug(self.id)}"
        return "/".join([_slug(run.project), task, *map(_slug, parts)])

    @property
    def project_name(self) -> str:
        return long_enough(self._context.run.project)

    @property
    def task_name(self) -> str:
        return long_enough(self._context.run.name or self._context.run.id)

    @property
    def tags(self) -> list[str]:
        run = self._context.run
        return [*run.tags, *([f"group:{run.group}"] if run.group else [])]


def long_enough(name: str) -> str:
    return name.ljust(_SHORTEST_NAME, "_")


def parameters_of(hparams: Mapping[str, Any]) -> list[Item]:
    return [_parameter(f"{SECTION}/{name}", value) for name, value in flatten(hparams).items()]


def items_of(arguments: Arguments) -> list[Item]:
    """Its hyperparameters and its configuration objects."""
    return [
        *(_parameter(key, value) for key, value in arguments.values.items()),
        *(
            {"name": name, "value": text, "type": Path(name).suffix[1:] or "OmegaConf YAML"}
            for name, text in arguments.configs.items()
        ),
    ]


def _parameter(key: str, value: object) -> Item:
    """Spelled as the SDK does, so that an agent casts it back to its type."""
    section, _, name = key.partition("/")
    return {
        "section": section,
        "name": name.strip() or "_",
        "value": "" if value is None else as_text(value),
        "type": "" if value is None else type(value).__name__,
    }


def default_output_uri(setting: Callable[[str], Any]) -> str | None:
    default = os.environ.get("CLEARML_DEFAULT_OUTPUT_URI")
    default = default or setting("sdk.development.default_output_uri")
    return default if isinstance(default, str) and "/" in default else None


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
    package = scratch / f"{_slug(name)}.zip"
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


def _slug(text: str) -> str:
    return re.sub(r"[^\w.=-]|^\.", "_", text[-100:], flags=re.ASCII)
