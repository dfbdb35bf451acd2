"""What a journal adds up to, in memory that does not grow with the number of steps."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runcast import events
from runcast._status import causes_first
from runcast._store.definitions import Definitions
from runcast._store.journal import read_batches, read_events
from runcast._store.snapshot import Snapshot, read_snapshot
from runcast._values.hparams import merge
from runcast.events import Event, Media, Point, Scalars, Status

Series = tuple[type[Point], str]

_BATCH_BYTES = 64 << 10
_MOST_ALERTS = 100
_PLAIN_FIELDS = (
    "status",
    "last_ending",
    "backends",
    "hparams",
    "_pinned",
    "summary",
    "finished_at",
    "merged",
    "starts",
    "seconds",
    "_last_time",
)
_ANY_KEY = None
"""After a rewind it is not known which keys the last step has."""
_EVENT_LISTS = ("uploads", "rewinds", "relabels", "failures", "alerts")


def series_in(event: Event) -> list[Series]:
    """The kind and key of each curve or gallery that an event adds to."""
    if isinstance(event, Scalars):
        return [(Scalars, key) for key in event.values]
    if isinstance(event, Media):
        return [(type(event), event.key)]
    return []


class StepAxis:
    """The one axis of a run's scalars and media. It is guarded as its index is."""

    def __init__(self) -> None:
        self.last: int | None = None
        self._at_last: set[object] = set()

    def place(self, step: int | None, keys: Iterable[object]) -> int:
        """Note a point. With no step it joins the last one, unless a key of its own is there."""
        if step is None:
            is_taken = _ANY_KEY in self._at_last or not self._at_last.isdisjoint(keys)
            step = (self.last or 0) + is_taken
        if self.last is None or step > self.last:
            self.last = step
            self._at_last = set(keys)
        elif step == self.last:
            self._at_last.update(keys)
        return step

    def rewind(self, step: int) -> None:
        if self.last is not None and step < self.last:
            self.last, self._at_last = step, {_ANY_KEY}

    def state(self) -> tuple[int | None, list[object]]:
        """The arguments with which `place` brings another axis to this point."""
        return self.last, list(self._at_last)


class JournalIndex:
    """What the events up to `position` add up to.

    A run's own is guarded by the run's lock. Each delivery worker has others, for its thread alone.
    """

    def __init__(self) -> None:
        self.position = 0
        self.status: Status | None = None
        self.last_ending: Status | None = None
        self.finished_at = 0
        """The position at which the run last finished. What lies before it is a result."""
        self.parent: events.Fork | None = None
        self.backends: dict[str, dict[str, Any]] = {}
        self.hparams: dict[str, Any] = {}
        self._pinned: dict[str, Any] = {}
        self.series: dict[Series, None] = {}
        self.steps = StepAxis()
        self.latest: dict[str, Scalars] = {}
        """The last event with each key, even if a rewind has superseded it."""
        self.bookmarks: dict[str, events.Bookmark] = {}
        self.uploads: list[events.Upload] = []
        self.rewinds: list[events.Rewind] = []
        self.relabels: list[events.Relabel] = []
        self.definitions = Definitions()
        self.summary: dict[str, float] = {}
        self.failures: list[events.Failure] = []
        """Those of the latest opening, and all of attached processes."""
        self.alerts: list[events.Alert] = []
        self.merged: dict[str, int] = {}
        """How much of each attached process's journal this one has."""
        self.starts: list[Sequence[float]] = []
        """The position and the time of each opening."""
        self.seconds = self._last_time = 0.0
        """For how long its jobs have run."""

    @property
    def opened(self) -> float:
        """When the run last was."""
        return self.starts[-1][1] if self.starts else 0.0

    @property
    def failure(self) -> events.Failure | None:
        """The one that the others came of."""
        return next((f for f in causes_first(self.failures) if not f.attached), None)

    @property
    def has_nan(self) -> bool:
        """In the training itself."""
        return any(alert.cause == "nan" and not alert.attached for alert in self.alerts)

    @property
    def checkpoints(self) -> list[events.Checkpoint]:
        return [upload for upload in self.uploads if isinstance(upload, events.Checkpoint)]

    def catch_up(self, journal: Path, stop: int | None = None) -> JournalIndex:
        if snapshot := read_snapshot(journal, self.position, stop):
            self.restore(snapshot)
        for batch in read_batches(journal, self.position, stop, _BATCH_BYTES):
            self.extend(batch)
        return self

    def extend(self, batch: Sequence[Event]) -> None:
        """As `apply` for each. A row that the next one replaces in every way is passed over."""
        for event, following in zip(batch, [*batch[1:], None], strict=True):
            if not (
                type(event) is Scalars
                and type(following) is Scalars
                and event.step <= following.step
                and event.attached is following.attached is None
                and list(event.values) == list(following.values)
            ):
                self.apply(event)

    def apply(self, event: Event) -> None:
        if event.position <= self.position:
            return
        self.position = event.position
        if event.attached:
            self.merged.update([event.attached])
        elif type(event) is events.Start:
            self._last_time = event.time
        elif self.starts and not self.status and event.time > self._last_time:
            self.seconds, self._last_time = self.seconds + event.time - self._last_time, event.time
        match event:
            case Scalars():
                if not event.values.keys() <= self.latest.keys():
                    self.series.update(dict.fromkeys(series_in(event)))
                self.latest.update(dict.fromkeys(event.values, event))
                if not event.attached:  # A resume goes on from the training's own last step.
                    self.steps.place(event.step, event.values)
            case Media():
                self.series.update(dict.fromkeys(series_in(event)))
                if not event.attached:
                    self.steps.place(event.step, series_in(event))
            case events.Start():
                self.starts.append([event.position, event.time])
                self.status, self.failures = None, [f for f in self.failures if f.attached]
                self.backends.update({name: dict(o) for name, o in event.backends.items()})
            case events.End():
                self.status = self.last_ending = event.status
                if event.status == "finished":
                    self.finished_at = event.position
                    self.failures = [f for f in self.failures if f.attached]
            case events.Fork():
                self.parent = event
                self.steps.place(event.step, ())
            case events.Hparams():
                self._pinned = merge(self._pinned, event.values if event.pinned else {})
                self.hparams = merge(merge(self.hparams, event.values), self._pinned)
            case events.Upload():
                self.uploads.append(event)
            case events.Bookmark():
                self.bookmarks[event.fingerprint] = event
            case events.Rewind():
                self.rewinds.append(event)
                self.steps.rewind(event.step)
                self.alerts = [a for a in self.alerts if a.cause != "nan" or a.step <= event.step]
            case events.MetricDefinition():
                self.definitions.add(event)
            case events.Summary():
                self.summary.update(event.values)
            case events.Relabel():
                self.relabels.append(event)
            case events.Failure():
                self.failures.append(event)
            case events.Alert():
                self.alerts = [*self.alerts[: _MOST_ALERTS - 1], event]

    def state(self) -> dict[str, Any]:
        """What a snapshot keeps, for `restore`."""
        rows = {row.position: row for row in self.latest.values()}
        return {
            "json": json.dumps({name: getattr(self, name) for name in _PLAIN_FIELDS}),
            "series": list(self.series),
            "steps": self.steps.state(),
            "rows": [rows[position] for position in sorted(rows)],
            "lists": {name: getattr(self, name) for name in _EVENT_LISTS},
            "bookmarks": self.bookmarks,
            "definitions": self.definitions.all,
            "parent": self.parent,
        }

    def restore(self, snapshot: Snapshot) -> None:
        """Skip ahead. The run's own index keeps the steps and definitions that it was told of."""
        state = snapshot.part("index")
        plain = json.loads(state["json"])
        vars(self).update({name: plain[name] for name in _PLAIN_FIELDS})
        vars(self).update({name: list(state["lists"][name]) for name in _EVENT_LISTS})
        self.series = dict.fromkeys(state["series"])
        self.latest = {key: row for row in state["rows"] for key in row.values}
        self.bookmarks, self.parent = state["bookmarks"], state["parent"]
        for definition in state["definitions"]:
            self.definitions.add(definition)
        for rewind in (rewind for rewind in self.rewinds if rewind.position > self.position):
            self.steps.rewind(rewind.step)
        if state["steps"][0] is not None:
            self.steps.place(*state["steps"])
        self.position = snapshot.position

    def last_point(self, journal: Path, key: str) -> tuple[int, float] | None:
        """The step and value that a curve ends with. If that was superseded, it reads backwards."""
        last = self.latest.get(key)
        if last and self.supersedes(last):
            stop, size, last = last.position, _BATCH_BYTES, None
            while last is None and size < 4 * max(stop, _BATCH_BYTES):
                for event in self.surviving_between(journal, max(0, stop - size), stop):
                    if isinstance(event, Scalars) and key in event.values:
                        last = event
                size *= 4
        return (last.step, last.values[key]) if last else None

    def supersedes(self, event: Event) -> bool:
        return isinstance(event, Point) and any(
            rewind.after < event.position <= rewind.position and event.step > rewind.step
            for rewind in self.rewinds
        )

    def surviving(self, journal: Path, stop: int) -> Iterator[Event]:
        """The events up to `stop`, less the points that a rewind up to there superseded."""
        rewinds = [rewind for rewind in self.rewinds if rewind.position <= stop]
        found = read_events(journal, stop=stop)
        return _without_superseded(found, rewinds) if rewinds else found

    def surviving_between(self, journal: Path, start: int, stop: int) -> Iterator[Event]:
        """The events between two positions, less the points that any known rewind superseded."""
        return _without_superseded(read_events(journal, start, stop), self.rewinds)


def _without_superseded(found: Iterator[Event], rewinds: list[events.Rewind]) -> Iterator[Event]:
    bounds = sorted({*(r.after for r in rewinds), *(r.position for r in rewinds)})
    limit, holds_until = math.inf, 0.0
    for event in found:
        if (at := event.position) > holds_until:
            steps = (rewind.step for rewind in rewinds if rewind.after < at <= rewind.position)
            limit = min(steps, default=math.inf)
            holds_until = next((bound for bound in bounds if bound >= at), math.inf)
        if not isinstance(event, Point) or event.step <= limit:
            yield event
