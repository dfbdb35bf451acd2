"""Turns samples into lines: a median, and its spread."""

import math
import statistics

CONFIDENCE = 0.95


def interval(values):
    """For the median of independent values, by order statistics. Of a few, their whole range."""
    ordered, count = sorted(values), len(values)
    cut, chance = 0, 0.0
    while (chance := chance + math.comb(count, cut) / 2**count) <= (1 - CONFIDENCE) / 2:
        cut += 1
    cut = max(1, cut)
    return ordered[cut - 1], ordered[-cut]


def print_line(rounds, field, name, other=None):
    """One contestant's field, alone or over another's of the same round."""
    values = [
        sample[field] / (turn[other][0][field] if other else 1)
        for turn in rounds
        if turn[other or name]
        for sample in turn[name]
    ] or [math.nan]
    label = f"{field}: {name}" + (f" / {other}" if other else "")
    low, high = interval(values)
    kind = "95% interval" if len(values) > 5 else "range"
    figures = (
        f"{statistics.median(values):10.3g}  ({kind} {low:.3g} to {high:.3g}, n={len(values)})"
    )
    print(f"  {label:48}{figures}", flush=True)
