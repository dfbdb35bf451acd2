"""The calls of `Run` that say something of the whole run: goals, summaries, alerts and labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from runcast import events
from runcast._run.state import RunState, now
from runcast._store.folder import relabelling
from runcast._values.checks import check_choice
from runcast._values.scalars import to_scalars
from runcast.events import Goal, Level


class Annotations:
    """A part of `Run`. It has no state of its own, and any thread may call it."""

    _state: RunState

    def define_metric(self, key: str, *, goal: Goal | None = None, axis: str | None = None) -> None:
        """Say which value of a metric is best, or what its curve is drawn against.

        Args:
            key: A metric's key, or a glob such as "val/*". A later definition wins.
            goal: "min" or "max". The trackers' tables of runs then show the best value, its step,
                and the other metrics as of that step.
            axis: The key of another metric, such as "epoch". From now on, the curve is drawn
                against that metric's latest value. The run still records the step.
        """
        check_choice("goal", goal, (None, *get_args(Goal)))
        if not isinstance(key, str) or not isinstance(axis or "", str):
            raise TypeError(
                'Give key and axis as text, as in define_metric("val/*", axis="epoch").'
            )
        if self._state.is_primary and (goal or axis):
            self._state.define(events.MetricDefinition(now(), key, goal, axis or None))

    def log_summary(self, values: Mapping[str, Any]) -> None:
        """Log single results, such as a test score. Logging a key again replaces its value.

        Args:
            values: Numbers by their keys, as for `log_metrics`.
        """
        state = self._state
        if state.is_primary:
            numbers, rejected = to_scalars(values)
            if numbers:
                state.record(events.Summary(now(), numbers))
            for key, error in rejected.items():
                message = f"Cannot log the summary {key!r}: {error}."
                state.errors.report(message, topic=("summary", key), cause=error)

    def alert(self, title: str, text: str = "", level: Level = "warn") -> None:
        """Tell the people that `RUNCAST_NOTIFY` names. The run and its trackers keep it too.

        Args:
            title: A few words, such as "loss is flat".
            text: The details.
            level: "info", "warn" or "error".
        """
        state = self._state
        if state.is_primary:
            with state.errors.guarding(f"the alert {title!r}"):
                check_choice("level", level, get_args(Level))
                state.alert(None, str(title), str(text), level, "user")

    def add_tags(self, *tags: str) -> None:
        """Add tags, in the run's folder and in the trackers.

        Args:
            *tags: Each is one label, such as "baseline".
        """
        self._relabel("the tags", added=tags)

    def remove_tags(self, *tags: str) -> None:
        """Remove tags, in the run's folder and in the trackers. Unknown tags are ignored.

        Args:
            *tags: Each is one label, such as "debug".
        """
        self._relabel("the tags", removed=tags)

    def rename(self, name: str) -> None:
        """Change the name that the trackers show. The id and the folder stay.

        Args:
            name: The new name.
        """
        self._relabel("the name", name=name)

    def _relabel(self, what: str, **change: Any) -> None:
        state = self._state
        if state.is_primary:
            with state.errors.guarding(what):
                state.relabel(relabelling(**change))
