"""The results that a tracker has from a part of the run which this journal lacks.

A job that resumes on an empty disk must not replace them with worse ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from runcast._store.best import is_better
from runcast._store.ranking import holders_of, says_best
from runcast.events import Checkpoint, Goal

TOPIC = "earlier part"


def notice_of(id: str) -> str:
    return (
        f"The earlier part of run {id} is not on this disk, so its folder has only what follows. "
        "W&B and ClearML go on with their run. To take the whole run along, set RUNCAST_MIRROR."
    )


def to_json(summary: Mapping[str, Any], checkpoints: Iterable[Checkpoint]) -> dict[str, Any]:
    is_of_best = ("best/", "best_step/", "at_best/")
    return {
        "summary": {
            name: value
            for name, value in summary.items()
            if name.startswith(is_of_best) and isinstance(value, (int, float))
        },
        "checkpoints": [[c.id, c.step, c.aliases, c.monitor, c.score] for c in checkpoints],
    }


class EarlierPart:
    """It reads what `to_json` has given, and never changes."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._summary: Mapping[str, float] = data.get("summary", {})
        self._checkpoints = [
            Checkpoint(0, step, id, id, "", [], aliases, {"monitor": monitor, "score": score}, True)
            for id, step, aliases, monitor, score in data.get("checkpoints", ())
        ]

    def in_summary(
        self, values: Mapping[str, float], goal_of: Callable[[str], Goal | None]
    ) -> dict[str, float]:
        """Each best point that this journal has not beaten stays."""
        merged = dict(values)
        for name in (name for name in self._summary if name.startswith("best/") and name in values):
            goal = goal_of(key := name.removeprefix("best/"))
            if goal and not is_better(values[name], self._summary[name], goal):
                merged = {k: v for k, v in merged.items() if not _is_about(k, key)}
                merged.update({k: v for k, v in self._summary.items() if _is_about(k, key)})
        return merged

    def in_aliases(self, new: Checkpoint) -> Checkpoint:
        """Less each alias of the best whose earlier holder it has not beaten."""
        if not (self._checkpoints and new.goal and new.score is not None):
            return new
        kept = {
            alias
            for alias, old in holders_of(self._checkpoints).items()
            if says_best(alias) and old.monitor == new.monitor
            if not is_better(new.score, old.score, new.goal)
        }
        return replace(new, aliases=[alias for alias in new.aliases if alias not in kept])

    def in_checkpoints(self, own: list[Checkpoint]) -> list[Checkpoint]:
        goals = {checkpoint.monitor: checkpoint.goal for checkpoint in own}
        before = [replace(old, goal=goals.get(old.monitor)) for old in self._checkpoints]
        return [*before, *map(self.in_aliases, own)]


def _is_about(name: str, key: str) -> bool:
    return name in (f"best/{key}", f"best_step/{key}") or name.startswith(f"at_best/{key}/")
