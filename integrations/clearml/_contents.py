"""Reads back what a task has, from the server or from an offline session, and changes nothing."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runcast.integrations.clearml._api import Api
from runcast.integrations.clearml._models import Models, is_uploaded
from runcast.integrations.clearml._offline import REPORTS_FILE, TASK_FILE
from runcast.integrations.clearml._plots import text_of
from runcast.integrations.clearml._stores import exists
from runcast.integrations.clearml._target import Report

SAMPLE = "training_debug_image"


@dataclass(frozen=True)
class StoredFile:
    """A model or an artifact as the task lists it. It never changes."""

    url: str | None
    """None if only the user's location is recorded."""
    tags: list[str] = field(default_factory=list)
    record: str = ""


@dataclass
class Contents:
    """Owns what one task was seen to have. Only the backend's thread uses it."""

    task: Mapping[str, Any]
    has_file: Callable[[str], bool]
    reports: dict[int, Any] = field(default_factory=dict)
    """The content of each, by its identity."""
    console: Counter[int] = field(default_factory=Counter)
    models: dict[str, StoredFile] = field(default_factory=dict)
    """By the id of their checkpoint."""
    damaged_lines: int = 0

    @property
    def artifacts(self) -> dict[str, StoredFile]:
        return {
            entry["key"]: StoredFile(
                entry["uri"] if f".{self.task['id']}/artifacts/" in entry["uri"] else None,
                record=entry.get("type_data", {}).get("preview", ""),
            )
            for entry in self.task.get("execution", {}).get("artifacts", [])
            if "uri" in entry
        }

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            if report["type"] == "log":
                self.console[identity_of(report)] += 1
            else:
                self.reports[identity_of(report)] = content_of(report)


def identity_of(report: Report) -> int:
    """A later report with the same one overwrites it. It is a hash, since a run has millions."""
    if report["type"] == "log":
        return hash((report["timestamp"], report.get("msg")))
    file = report.get("key", "").rpartition("/")[2]
    # As text, since -1 and -2 have one hash.
    return hash((report["type"], report["metric"], report["variant"], str(report["iter"]), file))


def content_of(report: Report) -> Any:
    if report["type"] == "plot":
        return hash(text_of(report))
    return report.get("url" if report["type"] == SAMPLE else "value")


def read_server(api: Api, task: Mapping[str, Any]) -> Contents:
    contents = Contents(task, exists)
    for kind in ("training_stats_scalar", SAMPLE, "plot"):
        contents.add(api.events(task["id"], kind))
    contents.add(api.console(task["id"]))
    listed = {entry["model"] for entry in task.get("models", {}).get("output", [])}
    for id, model in Models(api, task["id"]).ours().items():
        if model["id"] in listed:
            url = model["uri"] if is_uploaded(model["uri"], task["id"], id) else None
            contents.models[id] = StoredFile(url, model["tags"])
    return contents


def read_session(folder: Path) -> Contents:
    task: dict[str, Any] = {"id": ""}
    with contextlib.suppress(FileNotFoundError, ValueError):
        task = json.loads((folder / TASK_FILE).read_bytes())
    contents = Contents(task, lambda path: Path(path).is_file())
    with contextlib.suppress(FileNotFoundError), (folder / REPORTS_FILE).open("rb") as lines:
        for line in lines:
            try:
                contents.add(json.loads(line) if line.endswith(b"\n") else [])
            except ValueError:
                contents.damaged_lines += 1
    for model in task.get("offline_output_models", []):
        stored = StoredFile(model["weights"].get("weights_filename"), model["init"]["tags"])
        contents.models[model["id"].removeprefix("offline-")] = stored
    return contents
