"""The alerts that a run raises by itself: for its first NaN, and for a long silence."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from runcast._store.curves import CurveIndex
from runcast._store.definitions import Definitions

VARIABLE = "RUNCAST_SILENCE_MINUTES"
KEY = "alerts"
"""The series of texts in which trackers show alerts."""

# Not the norm of a layer's gradient, as in Lightning's "grad_2.0_norm/loss_head.weight".
_LOSS = re.compile(r"(?!.*grad[^/]*norm[^/]*/).*loss", re.IGNORECASE | re.DOTALL)
_OF_EVALUATION = re.compile(r"(?<![a-z])(eval|val(?![a-z])|valid|test)", re.IGNORECASE)
_SHORTEST_SILENCE = 30.0
_TIMES_THE_LONGEST = 5


def nan_keys(values: Mapping[str, float], definitions: Definitions) -> list[str]:
    """Other metrics, such as a gradient's norm under loss scaling, may be NaN at times."""
    keys = (key for key, value in values.items() if not math.isfinite(value))
    return [key for key in keys if _LOSS.match(key) or definitions.goal_of(key)]


def unless_skipped(keys: list[str], step: int, journal: Path) -> list[str]:
    """A loss scaler skips a step whose loss is NaN. Only a second in a row shows a divergence."""
    before = CurveIndex(journal).as_of(step - 1, keys)
    again = {key for key, (_, value) in before.items() if not math.isfinite(value)}
    return [key for key in keys if key in again or _OF_EVALUATION.search(key)]


def shortest_silence() -> float:
    """In seconds."""
    text = os.environ.get(VARIABLE, "").strip()
    try:
        return 60 * float(text or _SHORTEST_SILENCE) or math.inf
    except ValueError:
        raise ValueError(f"{VARIABLE} is {text!r}. Give a number, or 0 for never.") from None


class SilenceWatch:
    """Owns the pace of one session's steps. The timer looks, so a log call has nothing to note."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._moved_at, self._longest = time.monotonic(), 0.0
        self._has_told = False

    @property
    def seconds(self) -> float:
        """Since the step last moved."""
        return time.monotonic() - self._moved_at

    def look(self, step: int | None) -> float | None:
        """For how many seconds the step has stood, if that has just become unusual."""
        silence = self.seconds
        if step != self._step:
            self._longest = max(self._longest, silence)
            self._step, self._moved_at, self._has_told = step, time.monotonic(), False
        elif not self._has_told and step is not None:
            self._has_told = silence > max(shortest_silence(), _TIMES_THE_LONGEST * self._longest)
            return silence if self._has_told else None
        return None
