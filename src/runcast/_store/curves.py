"""Finds a curve's best point, and the metrics as of a step, without reading the journal through.

The journal is cut into a bounded number of segments, and each curve's extremes are kept for each.
A question about a step, or a rewind to it, reads only the segments that reach across that step.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from runcast._errors import log
from runcast._store import snapshot
from runcast._store.index import JournalIndex
from runcast._store.journal import read_batches
from runcast._store.snapshot import read_snapshot, write_snapshot
from runcast.events import Event, Goal, Rewind, Scalars

Points = dict[str, tuple[int, float]]
"""A step and a value for each key."""

_SEGMENT_BYTES = 256 << 10
_KEYS_FOR_A_PART, _MOST_PARTS = 600, 12
_MOST_SEGMENTS = 64
_MOST_EXTREMES = 20_000
# A resume rewinds to a recent step, so the newest segments stay short.
_UNMERGED_SEGMENTS = 8
_NO_POINT = (math.inf, 0, 0)
# A run with very many keys has a large snapshot, which must not be most of what it writes.
_GROWTH_OVER_SIZE = 4


class _Extremes(NamedTuple):
    """Of some points of one curve. Positions decide ties, so these merge in any order."""

    first_step: int
    last: tuple[int, int, float]
    """The step, position and value of the point with the highest step."""
    lowest: tuple[float, int, int]
    """The lowest finite value, with its position and step."""
    highest: tuple[float, int, int]
    """Likewise, with the value negated."""

    def merged(self, other: _Extremes) -> _Extremes:
        return _Extremes(
            min(self.first_step, other.first_step),
            max(self.last, other.last),
            min(self.lowest, other.lowest),
            min(self.highest, other.highest),
        )


class _Segment(NamedTuple):
    """The points between two positions that no rewind has superseded."""

    start: int
    stop: int
    curves: dict[str, _Extremes]


class CurveIndex:
    """Owns a journal's index and its segments, as far as one position. One thread uses it."""

    def __init__(self, journal: Path, stop: int | None = None, deadline: float = math.inf) -> None:
        """It reads what the snapshot lacks, up to `stop`, or as far as it gets by `deadline`."""
        self.index = JournalIndex()
        self._journal = journal
        self._segments: list[_Segment] = []
        if snapshot := read_snapshot(journal, 0, stop):
            self.index.restore(snapshot)
            for start, end, curves in snapshot.part("curves"):
                extremes = {key: _Extremes(*fields) for key, fields in curves.items()}
                self._segments.append(_Segment(start, end, extremes))
        parts = read_batches(journal, self.index.position, stop, _SEGMENT_BYTES)
        for part in parts:
            # A segment costs as much for each key as twenty rows do, so many keys get long ones.
            more = min(len(self.index.latest) // _KEYS_FOR_A_PART, _MOST_PARTS - 1)
            for later in itertools.islice(parts, more):
                part.extend(later)
            self._add(part)
            if time.monotonic() >= deadline:
                break

    def save(self) -> None:
        parts = {"index": self.index.state(), "curves": self._segments}
        write_snapshot(self._journal, self.index.position, parts)

    def best(self, key: str, goal: Goal) -> tuple[int, float] | None:
        """Its step and value. NaN and inf never win, and of equal values the first does."""
        parts = (segment.curves[key] for segment in self._segments if key in segment.curves)
        value, _, step = min(
            (part.lowest if goal == "min" else part.highest for part in parts), default=_NO_POINT
        )
        return None if value == math.inf else (step, value if goal == "min" else -value)

    def as_of(self, step: float, keys: Collection[str] | None = None) -> Points:
        """The last point at or before a step, of all curves or of those with these keys."""
        points: Points = {}
        for segment in self._segments:
            curves = _only(keys, segment.curves)
            if any(curve.first_step <= step < curve.last[0] for curve in curves.values()):
                rows = (row for row in self._rows_in(segment) if row.step <= step)
                curves = _only(keys, _extremes_of(rows))
            for key, curve in curves.items():
                at, _, value = curve.last
                if at <= step and (key not in points or at >= points[key][0]):
                    points[key] = (at, value)
        return points

    def _add(self, batch: Sequence[Event]) -> None:
        start = self.index.position
        self.index.extend(batch)
        rows = (event for event in batch if type(event) is Scalars)
        self._segments.append(_Segment(start, self.index.position, _extremes_of(rows)))
        if rewinds := [event for event in batch if type(event) is Rewind]:
            self._segments = [self._rewound(segment, rewinds) for segment in self._segments]
        while len(self._segments) > 1 and (
            len(self._segments) > _MOST_SEGMENTS
            or sum(len(segment.curves) for segment in self._segments[1:]) > _MOST_EXTREMES
        ):
            self._merge_shortest()

    def _rewound(self, segment: _Segment, rewinds: list[Rewind]) -> _Segment:
        last = max((curve.last[0] for curve in segment.curves.values()), default=-math.inf)
        if any(rewind.after < segment.stop and rewind.step < last for rewind in rewinds):
            return segment._replace(curves=_extremes_of(self._rows_in(segment)))
        return segment

    def _merge_shortest(self) -> None:
        segments = self._segments
        older = range(max(1, len(segments) - _UNMERGED_SEGMENTS))
        at = min(older, key=lambda at: segments[at + 1].stop - segments[at].start)
        second = segments.pop(at + 1)
        _merge_into(segments[at].curves, second.curves.items())
        segments[at] = segments[at]._replace(stop=second.stop)

    def _rows_in(self, segment: _Segment) -> Iterable[Scalars]:
        events = self.index.surviving_between(self._journal, segment.start, segment.stop)
        return (event for event in events if type(event) is Scalars)


def value_at(index: JournalIndex, journal: Path, key: str, step: int) -> float | None:
    """A curve's value at exactly that step. It reads little if the curve ends there or before."""
    point = index.last_point(journal, key)
    if point and point[0] > step:
        point = CurveIndex(journal).as_of(step, [key]).get(key)
    return point[1] if point and point[0] == step else None


def _only(keys: Collection[str] | None, curves: dict[str, _Extremes]) -> dict[str, _Extremes]:
    return curves if keys is None else {key: curves[key] for key in keys if key in curves}


def _merge_into(curves: dict[str, _Extremes], others: Iterable[tuple[str, _Extremes]]) -> None:
    for key, other in others:
        curves[key] = curves[key].merged(other) if key in curves else other


def _extremes_of(rows: Iterable[Scalars]) -> dict[str, _Extremes]:
    """Rows with the same keys form a table, whose columns the built-in functions search fast."""
    tables: dict[tuple[str, ...], list[Scalars]] = defaultdict(list)
    for row in rows:
        tables[tuple(row.values)].append(row)
    curves: dict[str, _Extremes] = {}
    for keys, table in tables.items():
        columns = zip(*[row.values.values() for row in table], strict=True)
        _merge_into(curves, zip(keys, _of_columns(table, columns), strict=True))
    return curves


def _of_columns(table: list[Scalars], columns: Iterable[tuple[float, ...]]) -> Iterable[_Extremes]:
    steps = [row.step for row in table]
    first_step, last_step = min(steps), max(steps)
    last = len(steps) - 1 - steps[::-1].index(last_step)
    for column in columns:
        finite = column if math.isfinite(sum(column)) else list(filter(math.isfinite, column))
        lowest = highest = _NO_POINT
        if finite:
            low, high = min(finite), max(finite)
            at_low, at_high = table[column.index(low)], table[column.index(high)]
            lowest = (low, at_low.position, at_low.step)
            highest = (-high, at_high.position, at_high.step)
        end = (last_step, table[last].position, column[last])
        yield _Extremes(first_step, end, lowest, highest)


class Indexer:
    """Owns only when the next snapshot is due, so a session's timer and closer may both use it."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._due_at = snapshot.SMALLEST_GAIN

    def update(self, deadline: float) -> None:
        """What it has not read by the deadline is left for the next call, or for readers."""
        try:
            if self._journal.stat().st_size >= self._due_at:
                curves = CurveIndex(self._journal, deadline=deadline)
                curves.save()
                size = snapshot.snapshot_path(self._journal).stat().st_size
                growth = max(snapshot.SMALLEST_GAIN, _GROWTH_OVER_SIZE * size)
                self._due_at = curves.index.position + growth
        except OSError:  # The journal's own writes report a disk that is full or gone.
            log.debug("cannot update the index of %s", self._journal, exc_info=True)
