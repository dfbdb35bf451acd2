"""Histograms: binned once, so that every tracker shows the same bars."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runcast._media.pending import EncodeContext, PendingMedia, numbers_of
from runcast._values.arrays import is_shard
from runcast.events import Histogram

DEFAULT_BINS = 64
MAX_BINS = 512
SHARD = "shard_0"
"""Ends the key of what describes only rank zero's part of a tensor."""

_BAD_BINS = f"bins must be a number from 1 to {MAX_BINS}, or their edges in increasing order"

Bins = int | Sequence[float]


class Binned(NamedTuple):
    """A tensor's finite values, counted in equal bins from the lowest to the highest."""

    counts: NDArray[np.int64]
    low: float
    high: float
    total: float
    total_of_squares: float
    norm: float
    """Of all values, so one that is not finite shows here."""
    size: int


def is_count_of_bins(bins: object) -> bool:
    return isinstance(bins, numbers.Integral) and 1 <= int(bins) <= MAX_BINS


def capture(value: Any, bins: Bins) -> PendingMedia:
    if isinstance(value, Binned):
        return PendingMedia(Histogram, 0, lambda context: _fields_of_binned(value, context))
    if hasattr(type(value), "to_local") and is_shard(value):
        return dataclasses.replace(capture(value.detach().to_local(), bins), part=SHARD)
    if isinstance(bins, str):
        raise ValueError(_BAD_BINS)
    edges = None if isinstance(bins, numbers.Integral) else numbers_of(bins).astype(np.float64)
    count = int(bins) if edges is None else edges.size - 1  # type: ignore[arg-type]
    if not is_count_of_bins(count) or not (edges is None or _rise(edges)):
        raise ValueError(_BAD_BINS)
    everything = numbers_of(value).ravel()

    def encode(context: EncodeContext) -> dict[str, Any]:
        values = everything[np.isfinite(everything)].astype(np.float64)
        with np.errstate(all="ignore"):
            counts, limits = _bin(values, count) if edges is None else np.histogram(values, edges)
            moments = float(values.sum()), float(np.square(values).sum())
        return _fields(counts, limits, moments, everything.size, context)

    return PendingMedia(Histogram, everything.nbytes, encode)


def _fields_of_binned(binned: Binned, context: EncodeContext) -> dict[str, Any]:
    low, high = (binned.low, binned.high) if binned.counts.any() else (0.0, 0.0)
    edges = _edges(low, high, len(binned.counts))
    counts = binned.counts if len(edges) > 2 else binned.counts.sum(keepdims=True)
    return _fields(counts, edges, (binned.total, binned.total_of_squares), binned.size, context)


def _fields(
    counts: Any, edges: Any, moments: tuple[float, float], size: int, context: EncodeContext
) -> dict[str, Any]:
    if counts.sum() < size:
        context.notice("NaN, inf and values outside the bins are left out")
    fields = {"counts": counts.tolist(), "edges": edges.tolist()}
    return {**fields, "total": moments[0], "total_of_squares": moments[1]}


def _bin(values: NDArray[np.float64], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    if len(edges := _edges(low, high, count)) > 2:
        return np.histogram(values, count, (low, high))
    return np.array([values.size]), edges


def _edges(low: float, high: float, count: int) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        edges = np.linspace(low, high, count + 1)
        if _rise(edges) and np.isfinite(count / (edges[-1] - edges[0])):
            return edges
    # The values are as good as constant, or span more than a float does.
    margin, largest = max(0.5, abs(low) * 1e-6), np.finfo(np.float64).max
    return np.clip([low - margin, high + margin], -largest, largest)


def _rise(edges: NDArray[np.float64]) -> bool:
    return bool(edges.ndim == 1 and np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all())
