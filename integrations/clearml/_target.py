"""What a ClearML task must take, whether it is on a server or in an offline session."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runcast import events
from runcast.backend import Context, RuncastError, flatten
from runcast.integrations._common import as_text
from runcast.integrations.clearml._sdk import setting

SECTION = "General"

_SHORTEST_NAME = 3

Report = dict[str, Any]
Item = dict[str, str]
"""A hyperparameter as the API takes it, or with no `section` a configuration object."""


class TaskOptions(NamedTuple):
    """The backend's options that a task needs."""

    task_type: str
    output_uri: str | None


class Target:
    """One task, as the backend's thread fills it. This base takes nothing, as `verify` needs."""

    id = ""
    place: str
    """Where the user can look at the task."""
    is_theirs = False
    """Whether the user or an agent opened it, and so looks after its console and status."""
    has_monitor = False
    """Whether the SDK reports its machine, as it does after `Task.init`."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def set_parameters(self, hparams: Mapping[str, Any]) -> None: ...

    def send(self, reports: list[Report]) -> None: ...

    def upload(self, file: Path, key: str) -> str:
        """Store a debug sample. Returns its URL."""
        return ""

    def add_model(self, checkpoint: events.Checkpoint) -> None: ...

    def add_input_model(self, loaded: events.InputModel) -> None: ...

    def add_artifact(self, artifact: events.Artifact) -> None: ...

    def relabel(self, change: events.Relabel) -> None: ...

    def add_details(self, details: Mapping[str, str]) -> None:
        """To those that the task's Info tab shows."""

    def send_summary(self, reports: list[Report]) -> None:
        self.send(reports)

    def set_source(self, source: events.Source) -> None:
        """A task that the user or an agent opened has its own."""

    def set_arguments(self, arguments: events.Arguments) -> None:
        """`Task.init` records them itself."""

    def note_training(self) -> None:
        """The script has got as far as logging scalars."""

    def check(self) -> None:
        """Raises if the task as a whole can take nothing now."""

    def console(self, first: int, last: int) -> set[tuple[int, str]]:
        """The timestamp and text of what the task has between two timestamps, and may get twice."""
        return set()

    def resume_uploads(self) -> None:
        """Try the stores that were paused for failing slowly."""

    def setting(self, name: str, default: object = None) -> Any:
        return setting(name, default)

    def keep_alive(self) -> None: ...

    def end(self, status: events.Status) -> None: ...

    def native(self) -> Any:
        raise RuncastError("An offline ClearML session has no Task. Use native() when online.")

    def key_for(self, *parts: str) -> str:
        """A path on the file server. The import of a session looks for `.<task id>/` in it."""
        run = self._context.run
        resets = int(self._context.state.get("resets", 0))
        task = f"{slug(run.id)}{f'-{resets}' if resets else ''}.{slug(self.id)}"
        return "/".join([slug(run.project), task, *map(slug, parts)])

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


def items_of(arguments: events.Arguments) -> list[Item]:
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


def slug(text: str) -> str:
    return re.sub(r"[^\w.=-]|^\.", "_", text[-100:], flags=re.ASCII)
