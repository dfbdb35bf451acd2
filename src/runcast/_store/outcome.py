"""What a person wants to know of a run first."""

from __future__ import annotations

import math
from typing import NamedTuple

from runcast._store.curves import CurveIndex
from runcast._store.index import JournalIndex
from runcast._store.ranking import holders_of
from runcast.events import Checkpoint

COUNTERS = ("epoch", "step")
"""Curves that only say where training stands."""


class Result(NamedTuple):
    """One point of a run's main metric."""

    key: str
    value: float
    step: int | None
    is_best: bool

    def __str__(self) -> str:
        at = "" if self.step is None else f" at step {self.step}"
        return f"{'best' if self.is_best else 'last'} {self.key} {self.value:.4g}{at}"


def best_checkpoint(index: JournalIndex) -> Checkpoint | None:
    return holders_of(index.checkpoints).get("best")


def main_result(curves: CurveIndex) -> Result | None:
    """The best value of what ranks the checkpoints or has a goal, else the last of some loss."""
    index = curves.index
    monitor = (best := best_checkpoint(index)) and best.monitor
    for key in sorted(index.latest, key=lambda key: key != monitor):
        goal = index.definitions.goal_of(key) or (best.goal if best and key == monitor else None)
        if goal and (point := curves.best(key, goal)):
            return Result(key, point[1], point[0], True)
    last = curves.as_of(math.inf)
    for key in sorted(last, key=lambda key: ("loss" not in key.lower(), key in COUNTERS)):
        return Result(key, last[key][1], last[key][0], False)
    return next((Result(key, value, None, False) for key, value in index.summary.items()), None)


class Glance(NamedTuple):
    """What a listing shows beside a run's status."""

    began: float = 0.0
    metric: str = ""
    value: float = math.nan

    @classmethod
    def of(cls, curves: CurveIndex) -> Glance:
        result, began = main_result(curves), next(iter(curves.index.starts), (0, 0))[1]
        return (
            cls(began, f"{'best ' * result.is_best}{result.key}", result.value)
            if result
            else cls(began)
        )
