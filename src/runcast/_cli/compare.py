"""The trials of a sweep, side by side."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import click

from runcast._store.curves import CurveIndex, Points
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._values.checks import suggest
from runcast._values.hparams import flatten
from runcast.events import Goal


class Comparison:
    """Owns what each of some runs' journals adds up to, on the command's main thread."""

    def __init__(self, folders: Sequence[RunFolder], keys: Sequence[str]) -> None:
        self._curves = [CurveIndex(folder.journal) for folder in folders]
        self._runs = [(f, curves.index) for f, curves in zip(folders, self._curves, strict=True)]
        known = {key for _, index in self._runs for key in (*index.latest, *index.summary)}
        for key in (key for key in keys if key not in known):
            message = f"No run has the metric {key!r}. {suggest(key, known)}"
            raise click.ClickException(message)

    def differing_hparams(self) -> list[dict[str, Any]]:
        tables = [flatten(index.hparams) for _, index in self._runs]
        names = dict.fromkeys(name for table in tables for name in table)
        differing = [name for name in names if len({json.dumps(t.get(name)) for t in tables}) > 1]
        return [{name: table.get(name) for name in differing} for table in tables]

    def goal_of(self, key: str) -> Goal:
        """A wrong guess would put the worst run first."""
        goals = {goal for _, index in self._runs if (goal := index.definitions.goal_of(key))}
        if len(goals) != 1:
            problem = "The runs disagree on" if goals else "No run has recorded"
            raise click.UsageError(f"{problem} a goal for {key!r}. Add --mode min or --mode max.")
        return goals.pop()

    def at_the_end(self, keys: Sequence[str]) -> list[dict[str, Any]]:
        """Each run's last value of each key."""
        rows = []
        for folder, index in self._runs:
            points = {key: index.last_point(folder.journal, key) for key in keys}
            values = _shown(index, keys, {key: point for key, point in points.items() if point})
            rows.append({"value": values[keys[0]], "metrics": values})
        return rows

    def at_the_best(self, key: str, goal: Goal, others: Sequence[str]) -> list[dict[str, Any]]:
        """Each run's best value of `key`, its step, and the others as of that step.

        One that begins later, as a test of the final model does, has its last value.
        """
        rows = []
        for curves in self._curves:
            best = curves.best(key, goal)
            last = curves.as_of(math.inf, others)
            points = {**last, **curves.as_of(best[0], others), key: best} if best else {}
            values = _shown(curves.index, [key, *others], points)
            at = {"value": values[key], "best_step": best and best[0]}
            rows.append({**at, "metrics": {name: values[name] for name in others}})
        return rows


def _shown(index: JournalIndex, keys: Sequence[str], points: Points) -> dict[str, float | None]:
    """A key that has no curve may be in the summary."""
    found = {k: points[k][1] if k in points else index.summary.get(k, math.nan) for k in keys}
    return {key: value if math.isfinite(value) else None for key, value in found.items()}
