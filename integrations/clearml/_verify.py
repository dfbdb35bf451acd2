"""Compares a task with the journal. What a task has beyond the journal is no difference."""

from __future__ import annotations

import contextlib
import functools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import Context
from runcast.events import Event
from runcast.integrations._common import as_text, only, record_of
from runcast.integrations.clearml import _task
from runcast.integrations.clearml._api import Api, RefusedError
from runcast.integrations.clearml._edits import entries_in, is_same
from runcast.integrations.clearml._models import Models, entry_name, is_uploaded
from runcast.integrations.clearml._offline import REPORTS_FILE, TASK_FILE, input_key
from runcast.integrations.clearml._parameters import arguments_in, key_of, without_arguments
from runcast.integrations.clearml._plots import Surfaces, repaired, text_of
from runcast.integrations.clearml._reports import SAMPLE, SCALAR, Reports
from runcast.integrations.clearml._stores import exists
from runcast.integrations.clearml._target import SECTION, Report, Target, items_of, parameters_of

Differences = Iterator[tuple[Event | None, str]]

_MISSING = "the task lacks it"
_NO_FILE = "its file is not in the store, or the store did not answer"
_FIELDS = ("hyperparams", "configuration", "execution.artifacts", "models", "script.requirements")


def verify_task(context: Context) -> Differences:
    api, id = Api(), context.state.get("task")
    task = _task.read_task(api, id, *_FIELDS)
    if reason := _task.why_unusable(context, task):
        _task.start_over(context, f"task {id} {reason}", needs_new_task=True)
        return
    assert task is not None
    if _task.was_reset(context, task):
        _task.start_over(context, f"task {id} was reset", needs_new_task=False)
        return
    if not _task.is_published(task):
        _repair_plots(context, api, task["id"])
    # The console, source and status of an adopted task are its owner's.
    comparison = _Comparison(context, _read_server(api, task), is_ours=_task.is_marked(task))
    if not _task.is_published(task):
        yield from comparison.differences()
    elif count := sum(1 for _ in comparison.differences()):
        yield None, f"task {id} differs in {count} items. It is published, so it is left as it is"


def verify_session(context: Context) -> Differences:
    if context.state.get("adopted"):
        yield None, "the run is in an offline session of your own, which runcast cannot compare"
        return
    contents = _read_session(context.folder)
    yield from _Comparison(context, contents, is_ours=True).differences()
    if contents.damaged_lines:
        yield None, "the session has damaged lines. Upload the run with `runcast sync` instead"


def _repair_plots(context: Context, api: Api, task: str) -> None:
    """Those of earlier releases. It goes by the task, which also has the ones a resume dropped."""
    for count, plot in enumerate(filter(None, map(repaired, api.events(task, "plot"))), 1):
        api.add_events([plot])
        if count == 1:
            context.notice(f"task {task} had plots that its page cannot draw. They are repaired.")


class _Comparison:
    """Owns what one pass over the journal has found. Only the backend's thread uses it."""

    def __init__(self, context: Context, contents: _Contents, *, is_ours: bool) -> None:
        self._context, self._contents, self._task = context, contents, contents.task
        self._is_ours = is_ours
        self._reports = Reports(context, Target(context))
        self._has_file = functools.cache(contents.has_file)
        self._wrong: dict[int, tuple[int, str]] = {}
        """By a report's identity: the position of the last event to give it, and what is wrong."""
        self._suspects: list[tuple[Event, set[int]]] = []
        self._suspected: set[int] = set()

    def differences(self) -> Differences:
        last: dict[type[Event], Event] = {}
        recorded: list[Event] = []
        surfaces, doubled = Surfaces(), 0
        for event in self._context.history(self._context.position):
            last[type(event)] = event
            if isinstance(event, events.Histogram):
                surfaces.add(event)
            elif isinstance(event, events.Point):
                self._compare_point(event, self._reports.of(event))
            elif isinstance(event, (events.Arguments, events.Upload, events.Hparams)):
                recorded.append(event)
            elif isinstance(event, events.Start):
                last.pop(events.End, None)
            elif isinstance(event, (events.Console, events.Failure)) and self._is_ours:
                for report in self._reports.of(event):
                    count = self._contents.console[_identity_of(report)]
                    doubled += count > 1
                    if not count:
                        yield event, _MISSING
        for rows in surfaces.changed():
            self._compare_point(rows[-1], self._reports.of_histograms(rows))
        yield from self._wrong_points()
        if self._is_ours:
            yield from self._wrong_arguments(only(events.Arguments, recorded))
        yield from self._wrong_checkpoints(only(events.Checkpoint, recorded))
        yield from self._wrong_artifacts(recorded)
        yield from self._wrong_hparams(only(events.Hparams, recorded))
        if self._is_ours:
            yield from self._wrong_fields(last)
        if doubled:
            yield None, f"{doubled} pieces of the console are there more than once"

    def _compare_point(self, event: events.Point, expected: Iterator[Report]) -> None:
        try:
            reports = {_identity_of(report): report for report in expected}
        except RefusedError:
            # The cursor has it as given up, unless it is older than that record.
            reports = {-event.position: {"type": "plot"}}
        for identity, report in reports.items():
            found = self._contents.reports.get(identity)
            if found is None:
                self._wrong[identity] = event.position, _MISSING
            elif report["type"] == SAMPLE and not self._has_file(found):
                self._wrong[identity] = event.position, _NO_FILE
            elif report["type"] != SAMPLE and found != _content_of(report):
                self._wrong[identity] = event.position, "the task has another value"
            elif self._wrong:
                self._wrong.pop(identity, None)
        if any(identity in self._wrong or identity in self._suspected for identity in reports):
            self._suspects.append((event, set(reports)))
            self._suspected.update(reports)

    def _wrong_points(self) -> Differences:
        """A row goes whole, so any later one that had overwritten a part of it must follow it."""
        reasons = dict(self._wrong.values())
        sent: set[int] = set()
        for event, identities in self._suspects:
            if event.position in reasons or not sent.isdisjoint(identities):
                sent |= identities
                yield event, reasons.get(event.position, "it replaces a value that is sent again")

    def _wrong_checkpoints(self, checkpoints: list[events.Checkpoint]) -> Differences:
        models = self._contents.models
        stored = [c for c in checkpoints if c.id in models and (models[c.id].url or not c.upload)]
        removed = {old.id for new in stored for old in self._context.surplus(new)}
        holders = {alias: c.id for c in checkpoints for alias in c.aliases}
        for checkpoint in (c for c in checkpoints if c.id not in removed):
            model = models.get(checkpoint.id)
            held = {alias for alias, id in holders.items() if id == checkpoint.id}
            if reason := self._fault_of(checkpoint, model):
                yield checkpoint, reason
            elif model and not held <= set(model.tags):
                yield checkpoint, "its model lacks an alias"

    def _wrong_artifacts(self, recorded: list[Event]) -> Differences:
        stored = self._contents.artifacts
        for name, artifact in {a.name: a for a in only(events.Artifact, recorded)}.items():
            found = stored.get(name)
            if found and found.record != as_text(record_of(artifact)):
                yield artifact, "the task has another of that name"
            elif reason := self._fault_of(artifact, found):
                yield artifact, reason
        inputs = {entry["name"] for entry in self._task.get("models", {}).get("input", [])}
        for loaded in only(events.InputModel, recorded):
            if entry_name(loaded) not in inputs and input_key(loaded) not in stored:
                yield loaded, _MISSING

    def _fault_of(self, upload: events.Upload, stored: _StoredFile | None) -> str | None:
        if stored is None:
            return _MISSING
        if not (upload.upload and upload.files):
            return None
        if stored.url is None:
            return "the task has only its location"
        return None if self._has_file(stored.url) else _NO_FILE

    def _wrong_hparams(self, configs: list[events.Hparams]) -> Differences:
        section = self._task.get("hyperparams", {}).get(SECTION, {})
        shown = {p["name"]: p.get("value", "") for p in section.values()}
        hparams = without_arguments(self._context.hparams, arguments_in(self._task))
        wrong = {
            p["name"]
            for p in parameters_of(hparams)
            if not is_same(shown.get(p["name"], "\0"), p["value"])
        }
        for config in reversed(configs):
            if given := wrong & {parameter["name"] for parameter in parameters_of(config.values)}:
                wrong -= given
                yield config, "the task lacks a hyperparameter, or has another value"

    def _wrong_arguments(self, recorded: list[events.Arguments]) -> Differences:
        shown = {key: entry.text for key, entry in entries_in(self._task)}
        latest = {key_of(item): (event, item) for event in recorded for item in items_of(event)}
        wrong = [event for key, (event, item) in latest.items() if shown.get(key) != item["value"]]
        # A later one may overwrite a part of it, and so must follow it.
        for event in recorded:
            if wrong and event.position >= min(one.position for one in wrong):
                yield event, "the task lacks an argument, or has another value"

    def _wrong_fields(self, last: Mapping[type[Event], Event]) -> Differences:
        task = self._task
        if events.Source in last and not task.get("script", {}).get("requirements"):
            yield last[events.Source], _MISSING
        if not isinstance(end := last.get(events.End), events.End):
            return
        summary = self._reports.of_summary(self._context.summary())
        if any(self._contents.reports.get(_identity_of(r)) != _content_of(r) for r in summary):
            yield end, "the task has another summary"
        if "status" not in task:  # An offline session has any but "finished" as a tag.
            if "name" not in task or end.status not in ("finished", *task["tags"]):
                yield end, "the session lacks it"
        elif task["status"] not in (_task.ENDED_AS.get(end.status, "stopped"), "published"):
            yield end, f"the task is {task['status']}"


@dataclass(frozen=True)
class _StoredFile:
    """A model or an artifact as the task lists it. It never changes."""

    url: str | None
    """None if only the user's location is recorded."""
    tags: list[str] = field(default_factory=list)
    record: str = ""


@dataclass
class _Contents:
    """Owns what one task was seen to have. Only the backend's thread uses it."""

    task: Mapping[str, Any]
    has_file: Callable[[str], bool]
    reports: dict[int, Any] = field(default_factory=dict)
    """The content of each, by its identity."""
    console: Counter[int] = field(default_factory=Counter)
    models: dict[str, _StoredFile] = field(default_factory=dict)
    """By the id of their checkpoint."""
    damaged_lines: int = 0

    @property
    def artifacts(self) -> dict[str, _StoredFile]:
        return {
            entry["key"]: _StoredFile(
                entry["uri"] if f".{self.task['id']}/artifacts/" in entry["uri"] else None,
                record=entry.get("type_data", {}).get("preview", ""),
            )
            for entry in self.task.get("execution", {}).get("artifacts", [])
            if "uri" in entry
        }

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            if report["type"] == "log":
                self.console[_identity_of(report)] += 1
            else:
                self.reports[_identity_of(report)] = _content_of(report)


def _identity_of(report: Report) -> int:
    """A later report with the same one overwrites it. It is a hash, since a run has millions."""
    if report["type"] == "log":
        return hash((report["timestamp"], report.get("msg")))
    file = report.get("key", "").rpartition("/")[2]
    # As text, since -1 and -2 have one hash.
    return hash((report["type"], report["metric"], report["variant"], str(report["iter"]), file))


def _content_of(report: Report) -> Any:
    if report["type"] == "plot":
        return hash(text_of(report))
    return report.get("url" if report["type"] == SAMPLE else "value")


def _read_server(api: Api, task: Mapping[str, Any]) -> _Contents:
    contents = _Contents(task, exists)
    for kind in (SCALAR, SAMPLE, "plot"):
        contents.add(api.events(task["id"], kind))
    contents.add(api.console(task["id"]))
    listed = {entry["model"] for entry in task.get("models", {}).get("output", [])}
    for id, model in Models(api, task["id"]).ours().items():
        if model["id"] in listed:
            url = model["uri"] if is_uploaded(model["uri"], task["id"], id) else None
            contents.models[id] = _StoredFile(url, model["tags"])
    return contents


def _read_session(folder: Path) -> _Contents:
    task: dict[str, Any] = {"id": ""}
    with contextlib.suppress(FileNotFoundError, ValueError):
        task = json.loads((folder / TASK_FILE).read_bytes())
    contents = _Contents(task, lambda path: Path(path).is_file())
    with contextlib.suppress(FileNotFoundError), (folder / REPORTS_FILE).open("rb") as lines:
        for line in lines:
            try:
                contents.add(json.loads(line) if line.endswith(b"\n") else [])
            except ValueError:
                contents.damaged_lines += 1
    for model in task.get("offline_output_models", []):
        stored = _StoredFile(model["weights"].get("weights_filename"), model["init"]["tags"])
        contents.models[model["id"].removeprefix("offline-")] = stored
    return contents
