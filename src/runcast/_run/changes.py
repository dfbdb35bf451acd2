"""Tells the user when what they log takes the place of something, or is redacted."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runcast._errors import ErrorReporter, say
from runcast._store.curves import CurveIndex
from runcast._store.index import JournalIndex
from runcast._values.hparams import flatten, merge
from runcast._values.secrets import EXEMPT_NAMES, REDACTED

REPEATS = "repeated steps"
"""The topic of the warning."""

_MOST_LOOKUPS = 20
_MOST_NAMED = 6
_MOST_REDACTED = 20
_LONGEST_VALUE = 40


class RepeatWatch:
    """Owns each curve's furthest row, under the run's lock."""

    def __init__(self, index: JournalIndex, journal: Path, errors: ErrorReporter) -> None:
        self._journal, self._errors = journal, errors
        rows = ((key, row) for key, row in index.latest.items() if not index.supersedes(row))
        self._rows = {key: (row.step, row.values) for key, row in rows}
        self._highest = max((step for step, _ in self._rows.values()), default=-(1 << 63))
        self._lookups_left = _MOST_LOOKUPS

    def note(self, step: int, values: Mapping[str, float]) -> None:
        """Before the row is in the journal."""
        if step > self._highest:
            self._highest = step
            self._rows.update(dict.fromkeys(values, (step, values)))
            return
        before, behind = {}, []
        for key in values:
            at, row = self._rows.get(key, (step - 1, values))
            if at > step:
                behind.append(key)
                continue
            if at == step:
                before[key] = row[key]
            self._rows[key] = (step, values)
        # A step may also come out of order. Only the journal tells, and reading it takes time.
        if behind and self._lookups_left:
            self._lookups_left -= 1
            points = CurveIndex(self._journal).as_of(step, behind)
            before.update({key: value for key, (at, value) in points.items() if at == step})
        for key in (key for key in before if repr(before[key]) != repr(values[key])):
            self._lookups_left = 0
            self._errors.notice(
                f"{key!r} is logged again at step {step}, with another value. ClearML keeps only "
                "the last, and other trackers draw both. Give each point a step of its own, and "
                "each training a run of its own. After a resume, call rewind(step).",
                topic=REPEATS,
            )


class HparamWatch:
    """Names the hyperparameters that a resume changes or that are redacted. Hold the run's lock."""

    def __init__(self) -> None:
        self._earlier: dict[str, Any] | None = None
        """The flat ones of the job before. None until the run has opened."""
        self._held: dict[str, Any] = {}
        self._redacted: dict[str, None] = {}
        self._has_told_of_redacted = False

    def note(self, id: str, values: dict[str, Any]) -> None:
        flat = flatten(values)
        self._redacted |= {key: None for key, value in flat.items() if REDACTED in str(value)}
        if self._earlier is None:
            self._held = merge(self._held, values)
        else:
            _tell_changes(id, self._earlier, flat)

    def note_opening(self, id: str, earlier: dict[str, Any]) -> None:
        if self._earlier is None:
            self._earlier = flatten(earlier)
            _tell_changes(id, self._earlier, flatten(self._held))

    def note_switch(self, carried: dict[str, Any] | None) -> None:
        """The job moves to another run. `carried` is what it takes along from an open one."""
        self._earlier, self._held = None, self._held if carried is None else carried

    def tell_of_redacted(self) -> None:
        if self._redacted and not self._has_told_of_redacted:
            self._has_told_of_redacted = True
            keys = _listed(list(self._redacted), _MOST_REDACTED)
            say(
                f"redacted what looks like a credential in {keys}. "
                f"If one is harmless, name it in {EXEMPT_NAMES}."
            )


def _tell_changes(id: str, earlier: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Each is told once, and removed from `earlier`."""
    changed = [
        f"{name} from {earlier.pop(name)!r:.{_LONGEST_VALUE}} to {value!r:.{_LONGEST_VALUE}}"
        for name, value in given.items()
        if name in earlier and value != earlier[name] and repr(value) != repr(earlier[name])
    ]
    if changed:
        say(f"continuing run {id} changes {_listed(changed, _MOST_NAMED)}.")


def _listed(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + f", and {len(items) - most} more" * (len(items) > most)
