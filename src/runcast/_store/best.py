"""The best point of each curve that has a goal, and the run's other metrics as of that step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runcast._store.curves import CurveIndex, Points
from runcast._store.index import JournalIndex
from runcast.events import Event, Goal, MetricDefinition, Rewind, Scalars

# A glob can give a hundred keys a goal, and a table of runs has no use for their square.
MOST_GOALS_IN_FULL = 5
MOST_OTHER_METRICS = 100
# A longer batch is part of a backlog, at whose end a `CurveIndex` answers for far less.
_MOST_FOLLOWED_EVENTS = 1000


@dataclass(frozen=True)
class Best:
    """The best point of one curve. It never changes.

    Example::

        best = runcast.read(run.dir).best("train/loss", goal="min")
        print(best.step, best.value, best.metrics)
    """

    step: int
    value: float
    metrics: dict[str, float]
    """Each metric's last value at or before that step."""


def is_better(value: float, than: float | None, goal: Goal) -> bool:
    """NaN and inf never win, and of equal values the first does."""
    if not math.isfinite(value):
        return False
    return than is None or (value < than if goal == "min" else value > than)


def best_of(metrics: Mapping[str, list[tuple[int, float]]], key: str, goal: Goal) -> Best | None:
    at, best = 0, None
    for step, value in metrics[key]:
        if is_better(value, best, goal):
            at, best = step, value
    if best is None:
        return None
    earlier = {name: [p for p in points if p[0] <= at] for name, points in metrics.items()}
    as_of = {name: max(reversed(p), key=lambda p: p[0])[1] for name, p in earlier.items() if p}
    return Best(at, best, {**as_of, key: best})


class RunningSummary:
    """Owns the best points of a journal that is being followed. One thread uses it.

    It keeps up event by event, and asks a `CurveIndex` only after a resume, a backlog, a rewind,
    a new goal, or a best point that lies before the latest point of another curve.
    """

    def __init__(self, index: JournalIndex, journal: Path) -> None:
        self._index, self._journal = index, journal
        self._position = index.position
        self._is_stale = bool(index.latest)
        self._best: Points = {}
        self._latest: Points = {}
        self._as_of: dict[str, Points] = {}
        """For the first few keys that have a goal."""
        self._highest_step = -math.inf

    def note(self, events: Sequence[Event]) -> None:
        """Give it each batch once the index has it."""
        if self._index.definitions.has_goals and len(events) <= _MOST_FOLLOWED_EVENTS:
            for event in events:
                if event.position <= self._position or self._is_stale:
                    continue
                if isinstance(event, Scalars):
                    self._note_row(event)
                elif isinstance(event, (Rewind, MetricDefinition)) and self._latest:
                    self._is_stale = True
        elif self._index.latest:
            self._is_stale = True
        self._position = self._index.position

    @property
    def is_in_use(self) -> bool:
        return bool(self._index.definitions.has_goals or self._index.summary)

    @property
    def needs_reading(self) -> bool:
        return self._index.definitions.has_goals and self._is_stale

    def values(self, curves: CurveIndex | None = None) -> dict[str, float]:
        """What a table of runs shows: the best points, and what `log_summary` was given.

        A caller that has `curves` at the index's position saves building them again.
        """
        if not self._index.definitions.has_goals:
            return dict(self._index.summary)
        if self.needs_reading:
            self._start_from(curves or CurveIndex(self._journal, self._position))
        summary: dict[str, float] = {}
        for key, (step, value) in self._best.items():
            summary.update({f"best/{key}": value, f"best_step/{key}": step})
            points = self._as_of.get(key, {})
            # An evaluator's result at another step is that of other weights.
            others = (
                name
                for name in self._latest
                if name != key and name in points
                if points[name][0] == step or not self._index.latest[name].attached
            )
            for name in itertools.islice(others, MOST_OTHER_METRICS):
                summary[f"at_best/{key}/{name}"] = points[name][1]
        return {**summary, **self._index.summary}

    def _note_row(self, event: Scalars) -> None:
        _keep_latest(self._latest, event)
        for key, points in self._as_of.items():
            if key in self._best and event.step <= self._best[key][0]:
                _keep_latest(points, event)
        self._highest_step = max(self._highest_step, event.step)
        for key, value in event.values.items():
            if goal := self._index.definitions.goal_of(key):
                if len(self._as_of) < MOST_GOALS_IN_FULL:
                    self._as_of.setdefault(key, {})
                if is_better(value, self._best[key][1] if key in self._best else None, goal):
                    self._best[key] = (event.step, value)
                    if key in self._as_of:
                        self._as_of[key] = dict(self._latest)
                        self._is_stale |= event.step < self._highest_step

    def _start_from(self, curves: CurveIndex) -> None:
        self._latest = curves.as_of(math.inf)
        self._highest_step = max((step for step, _ in self._latest.values()), default=-math.inf)
        goals = {
            key: goal for key in self._latest if (goal := self._index.definitions.goal_of(key))
        }
        self._best = {key: best for key in goals if (best := curves.best(key, goals[key]))}
        self._as_of = {
            key: curves.as_of(self._best[key][0]) if key in self._best else {}
            for key in itertools.islice(goals, MOST_GOALS_IN_FULL)
        }
        self._is_stale = False


def _keep_latest(points: Points, event: Scalars) -> None:
    step = event.step
    for key, value in event.values.items():
        if key not in points or step >= points[key][0]:
            points[key] = (step, value)
