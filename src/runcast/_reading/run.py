"""Reads one run back from its folder."""

from __future__ import annotations

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from runcast import events
from runcast._delivery.cursor import urls_of
from runcast._errors import RuncastError
from runcast._mirror.copies import cached_run
from runcast._mirror.place import is_url
from runcast._status import causes_first
from runcast._store.best import Best, RunningSummary, best_of
from runcast._store.curves import CurveIndex
from runcast._store.definitions import Definitions
from runcast._store.folder import RunFolder
from runcast._store.hashing import hashed
from runcast._store.index import JournalIndex
from runcast._store.merging import unmerged, unrecorded
from runcast._store.summary import RunSummary, State, summarize
from runcast._store.writer import WriterInfo
from runcast._values.checks import check_choice, suggest
from runcast.events import (
    Artifact,
    Checkpoint,
    Console,
    Event,
    Goal,
    Image,
    InputModel,
    Media,
    Scalars,
    SystemSample,
    Text,
)

SERIES_FIELDS = ("metrics", "system", "texts", "images", "media", "console")


def read_series(folder: RunFolder, index: JournalIndex, late: Sequence[Event]) -> dict[str, Any]:
    """Those fields of `RunData`, as of the index's position, and of events in no journal yet."""
    metrics, system, texts, images, media = (defaultdict[str, list[Any]](list) for _ in range(5))
    console = []
    for event in itertools.chain(index.surviving(folder.journal, index.position), late):
        if isinstance(event, Scalars):
            step = event.step
            for key, value in event.values.items():
                metrics[key].append((step, value))
        elif isinstance(event, SystemSample):
            for key, value in event.values.items():
                system[f"{event.node}/{key}" if event.node else key].append((event.step, value))
        elif isinstance(event, Media):
            media[event.key].append(event)
            if isinstance(event, Text):
                texts[event.key].append((event.step, event.text))
            elif isinstance(event, Image):
                images[event.key].append((event.step, folder.path / event.file))
        elif isinstance(event, Console):
            console.append(f"{event.text}\n")
    series = map(dict, (metrics, system, texts, images, media))
    return dict(zip(SERIES_FIELDS, (*series, "".join(console)), strict=True))


class UnreadSeries:
    """Stands for a long run's series until one is used, and answers what its index can."""

    def __init__(self, folder: RunFolder, uid: str, curves: CurveIndex) -> None:
        self._folder, self._uid, self._curves = folder, uid, curves

    def keys(self) -> Collection[str]:
        return self._curves.as_of(math.inf)

    def best(self, key: str, goal: Goal) -> Best | None:
        self._check_folder()
        if (best := self._curves.best(key, goal)) is None:
            return None
        points = {**self._curves.as_of(best[0]), key: best}
        return Best(*best, {name: value for name, (_, value) in points.items()})

    def read(self) -> dict[str, Any]:
        self._check_folder()
        self._folder.complete()
        return read_series(self._folder, self._curves.index, ())

    def _check_folder(self) -> None:
        if not self._folder.exists() or self._folder.read_info().uid != self._uid:
            raise RuncastError(
                f"The run in {self._folder.path} was moved or deleted after read_runs, which "
                "reads a long run's series at their first use. runcast.read reads them at once."
            )


@dataclass(frozen=True, kw_only=True)
class RunData:
    """What a run holds. Each series is a list of `(step, value)`, in the order of logging.

    Example::

        data = runcast.read(run.dir)
        last_step, last_loss = data.metrics["train/loss"][-1]
    """

    dir: Path
    """The run's folder. For a mirrored run, its copy in the user's cache."""
    id: str
    project: str
    name: str | None
    tags: tuple[str, ...]
    group: str | None
    status: State
    """How it ended. If it has not: "running", or "crashed" if its process is gone."""
    last_step: int | None
    """The highest step, or None if the run has none."""
    hparams: dict[str, Any]
    """Nested as they were logged, and as JSON data."""
    metrics: dict[str, list[tuple[int, float]]]
    """Each curve by its key, such as "train/loss"."""
    texts: dict[str, list[tuple[int, str]]]
    """What `log_text` was given, by its key."""
    images: dict[str, list[tuple[int, Path]]]
    """The PNG files of images, by their key."""
    media: dict[str, list[Media]]
    """Every media event, text and images included, by its key."""
    checkpoints: list[Checkpoint]
    artifacts: list[Artifact]
    input_models: list[InputModel]
    """The models that automatic capture saw the run load."""
    summary: dict[str, float] = field(default_factory=dict)
    """What `log_summary` was given, and the best points under the names that the trackers show."""
    system: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """The machine's load, as series like `metrics`. Another node's keys begin with its name."""
    console: str = field(default_factory=str, repr=False)
    """What the run printed."""
    error: events.Failure | None = None
    """The exception or the death that the run last ended with, on whichever rank."""
    errors: list[events.Failure] = field(default_factory=list)
    """That one, then those that came of it, and then those of attached processes."""
    alerts: list[events.Alert] = field(default_factory=list)
    """The first 99, and the last."""
    urls: dict[str, str] = field(default_factory=dict)
    """The run's page in each tracker that has a server."""
    parent: events.Fork | None = None
    """For a fork: the `id` of the run whose history it begins with, and the last `step` of that."""
    last_values: dict[str, float] = field(default_factory=dict)
    """Each metric's value at its highest step."""
    _definitions: Definitions = field(default_factory=Definitions, repr=False, compare=False)

    def best(self, key: str, goal: Goal | None = None) -> Best | None:
        """A curve's best point, with the other metrics as of that step. None if none is finite.

        Args:
            key: The metric.
            goal: "min" or "max". By default the goal that the run has recorded for it.
        """
        check_choice("goal", goal, (None, *get_args(Goal)))
        unread: UnreadSeries | None = vars(self).get("_unread")
        if key not in (keys := unread.keys() if unread else self.metrics):
            raise KeyError(f"The run has no metric {key!r}. {suggest(key, keys)}")
        if (goal := goal or self._definitions.goal_of(key)) is None:
            raise ValueError(f'The run has no goal for {key!r}. Give goal="min" or goal="max".')
        return unread.best(key, goal) if unread else best_of(self.metrics, key, goal)

    def to_pandas(self) -> Any:
        """The metrics as a table. It needs pandas.

        Returns:
            A DataFrame of shape (steps, keys), indexed by step. It has NaN where a step lacks a
            key. Of two values at one step, it has the later.
        """
        pandas = import_pandas()
        columns = {key: pandas.Series(dict(p), dtype=float) for key, p in self.metrics.items()}
        return pandas.DataFrame(columns).sort_index().rename_axis("step")

    if not TYPE_CHECKING:  # Else a checker would take any misspelt name for an attribute.

        def __getattr__(self, name: str) -> Any:
            if name in SERIES_FIELDS and (unread := vars(self).get("_unread")):
                vars(self).update(unread.read(), _unread=None)
            return object.__getattribute__(self, name)


def read(run_dir: str | os.PathLike[str]) -> RunData:
    """Read a run, finished or not. Points that a resume has dropped are left out.

    Args:
        run_dir: The run's own folder, `<dir>/<project>/<id>`, or its URL in a mirror.

    Raises:
        RuncastError: If the folder holds no run that can be read.

    Example::

        data = runcast.read("runs/digits/my-id")
        steps, losses = zip(*data.metrics["train/loss"])
    """
    folder = cached_run(str(run_dir)) if is_url(run_dir) else RunFolder(Path(run_dir).expanduser())
    folder.complete()
    return read_folder(folder, summarize(folder), is_lazy=False)


def read_folder(
    folder: RunFolder, summary: RunSummary, curves: CurveIndex | None = None, *, is_lazy: bool
) -> RunData:
    """With `is_lazy`, the series are read when one of them is first used."""
    curves = curves or CurveIndex(folder.journal)
    info, index = summary.info, curves.index
    late = list(unmerged(folder, index))
    if summary.state == "crashed":
        late += unrecorded(folder, WriterInfo.read(folder), index)
    is_lazy = is_lazy and not late
    uploads = [hashed(folder, e) for e in (*index.uploads, *late) if isinstance(e, events.Upload)]
    failures = causes_first(e for e in (*index.failures, *late) if isinstance(e, events.Failure))
    data = RunData(
        dir=folder.path,
        id=info.id,
        project=info.project,
        name=info.name,
        tags=info.tags,
        group=info.group,
        status=next((e.status for e in late if isinstance(e, events.End)), summary.state),
        last_step=index.steps.last,
        hparams=index.hparams,
        checkpoints=[upload for upload in uploads if isinstance(upload, Checkpoint)],
        artifacts=[upload for upload in uploads if isinstance(upload, Artifact)],
        input_models=[upload for upload in uploads if isinstance(upload, InputModel)],
        summary=RunningSummary(index, folder.journal).values(curves)
        | _values_of(late, events.Summary),
        error=next((failure for failure in failures if not failure.attached), None),
        errors=failures,
        alerts=[event for event in (*index.alerts, *late) if isinstance(event, events.Alert)],
        urls=urls_of(folder),
        parent=index.parent,
        last_values={key: value for key, (_, value) in curves.as_of(math.inf).items()}
        | _values_of(late, Scalars),
        _definitions=index.definitions,
        **(dict.fromkeys(SERIES_FIELDS) if is_lazy else read_series(folder, index, late)),
    )
    if is_lazy:
        for name in SERIES_FIELDS:
            del vars(data)[name]
        vars(data)["_unread"] = UnreadSeries(folder, info.uid, curves)
    return data


def _values_of(found: Sequence[Event], kind: type[Scalars | events.Summary]) -> dict[str, float]:
    return {key: v for event in found if isinstance(event, kind) for key, v in event.values.items()}


def import_pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_pandas needs pandas. Run: pip install pandas") from error
    return pandas
