"""Tells the user when what they log takes the place of something, or is redacted."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runcast._errors import ErrorReporter, say
from runcast._store.curves import CurveIndex
from runcast._store.index import JournalIndex
from runcast._values.hparams import flatten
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


class RedactedKeys:
    """Gathers the hyperparameters that were redacted, so that one line names them all."""

    def __init__(self) -> None:
        self._keys: dict[str, None] = {}
        self._has_told = False

    def note(self, values: Mapping[str, Any]) -> None:
        self._keys |= {
            key: None for key, value in flatten(values).items() if REDACTED in str(value)
        }

    def tell(self) -> None:
        if self._keys and not self._has_told:
            self._has_told = True
            keys = _listed(list(self._keys), _MOST_REDACTED)
            say(
                f"redacted what looks like a credential in {keys}. "
                f"If one is harmless, name it in {EXEMPT_NAMES}."
            )


def tell_changes(id: str, earlier: dict[str, Any], given: Mapping[str, Any]) -> None:
    """`earlier` has the flat hyperparameters of the job before. Each is told once, and removed."""
    changed = [
        f"{name} from {earlier.pop(name)!r:.{_LONGEST_VALUE}} to {value!r:.{_LONGEST_VALUE}}"
        for name, value in flatten(given).items()
        if name in earlier and value != earlier[name] and repr(value) != repr(earlier[name])
    ]
    if changed:
        say(f"continuing run {id} changes {_listed(changed, _MOST_NAMED)}.")


def _listed(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + f", and {len(items) - most} more" * (len(items) > most)
