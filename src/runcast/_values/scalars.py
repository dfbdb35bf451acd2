"""Metrics and steps as Python numbers."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runcast._values import arrays

MAX_DEPTH = 16

_MAX_STEP = 2**63 - 1


def to_scalars(metrics: Mapping[Any, Any]) -> tuple[dict[str, float], dict[str, Exception]]:
    """Flatten nested metrics. Returns the good values, and why each other key was left out."""
    if type(metrics) is dict:
        for key, value in metrics.items():  # A loop is the fastest test, and most calls pass it.
            if type(value) is not float or type(key) is not str:
                break
        else:
            return metrics.copy(), {}
    if not isinstance(metrics, Mapping):
        kind = type(metrics).__name__
        return {}, {"": TypeError(f"metrics must be a mapping of keys to values, not {kind}")}
    leaves: dict[str, Any] = {}
    rejected: dict[str, Exception] = {}
    _collect(metrics, "", (), leaves, rejected)
    others = {key: value for key, value in leaves.items() if type(value) is not float}
    for key, value in {**others, **arrays.fetch_scalars(others)}.items():
        try:
            leaves[key] = to_float(value)
        except Exception as error:  # A user's object can raise anything.
            del leaves[key]
            rejected[key] = error
    return leaves, rejected


def to_float(value: Any) -> float:
    # The abstract class is slow to ask, and NumPy has its durations pass for integers.
    if not isinstance(value, np.timedelta64) and isinstance(value, (float, int, numbers.Real)):
        try:
            return float(value)
        except OverflowError:
            return -math.inf if value < 0 else math.inf
    if isinstance(value, (str, bytes)):
        raise TypeError("it is text; use log_text")
    array = arrays.to_numpy(value)
    if array.size != 1:
        raise ValueError(f"it has shape {array.shape}; reduce it to one number")
    item = array.item()
    if array.dtype.kind in "mM" or isinstance(item, (datetime.date, datetime.timedelta)):
        raise TypeError("it is a date or a duration; give a number, such as of seconds")
    if isinstance(item, (str, complex)) or not hasattr(item, "__float__"):
        raise TypeError(f"it is {type(item).__name__}, not a real number")
    return float(item)


def to_step(step: Any) -> int:
    if isinstance(step, (str, bytes)):
        raise TypeError(f"{step!r} is text; give a whole number")
    number = step if isinstance(step, numbers.Integral) else to_float(step)
    if not abs(float(number)) < _MAX_STEP or number != int(number):
        raise ValueError(f"{step!r} is not a whole number of at most 63 bits")
    return int(number)


def weighted_mean(parts: Sequence[tuple[Mapping[str, float], float]]) -> dict[str, float]:
    """Average each key over the parts that have it and that weigh anything."""
    totals: dict[str, float] = {}
    weights: dict[str, float] = {}
    for values, weight in parts:
        for key, value in values.items() if weight > 0 else ():
            totals[key] = totals.get(key, 0.0) + value * weight
            weights[key] = weights.get(key, 0.0) + weight
    return {key: total / weights[key] for key, total in totals.items()}


def _collect(
    metrics: Mapping[Any, Any],
    prefix: str,
    parents: tuple[int, ...],
    leaves: dict[str, Any],
    rejected: dict[str, Exception],
) -> None:
    for name, value in metrics.items():
        key = f"{prefix}{name}"
        try:
            if key in leaves:
                raise ValueError("the call has that key twice; rename one")
            if type(value) is float or not isinstance(value, Mapping):
                leaves[key] = value
            elif id(value) in (chain := (*parents, id(metrics))) or len(chain) >= MAX_DEPTH:
                raise ValueError(f"it contains itself, or is over {MAX_DEPTH} levels deep")
            else:
                _collect(value, f"{key}/", chain, leaves, rejected)
        except Exception as error:  # A user's object can raise anything.
            rejected[key] = error
