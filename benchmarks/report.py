"""Turns samples into the rows of a table: a median, and its spread."""

import math
import statistics
from pathlib import Path

CONFIDENCE = 0.95
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

_PER_UNIT = {"ms": 1e3, "µs": 1e6}


def interval(values):
    """For the median of independent values, by order statistics. Of a few, their whole range."""
    ordered, count = sorted(values), len(values)
    cut, chance = 0, 0.0
    while (chance := chance + math.comb(count, cut) / 2**count) <= (1 - CONFIDENCE) / 2:
        cut += 1
    cut = max(1, cut)
    return ordered[cut - 1], ordered[-cut]


def line_of(row, rounds):
    """A figure alone, or over another of the same round."""
    values = [
        value / below * _PER_UNIT.get(row.unit, 1)
        for samples in rounds
        for below in (_values(samples, row.over)[:1] if row.over else [1])
        for value in _values(samples, row.figure)
    ]
    if not values:
        return f"| {row.label} | not measured |"
    figure = f"{_rounded(statistics.median(values))} {row.unit}"
    spread = " to ".join(map(_rounded, interval(values)))
    return f"| {row.label} | {figure}{f' ({spread})' * (len(values) > 1)} |"


def record(label, line):
    """Put a line in the place of the page's row with that label."""
    lines = PAGE.read_text("utf-8").splitlines()
    [at] = [at for at, old in enumerate(lines) if old.startswith(f"| {label} |")]
    lines[at] = line
    PAGE.write_text("\n".join(lines) + "\n", "utf-8")


def _values(samples, figure):
    field, _, name = figure.rpartition(" of ")
    return [sample[field] for sample in samples[name]]


def _rounded(value):
    return f"{float(f'{value:.3g}'):,.10g}"
