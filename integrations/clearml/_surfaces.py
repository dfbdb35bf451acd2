"""A series of histograms as one surface over the steps, as ClearML shows TensorBoard's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from runcast.events import Event, Histogram

_MOST_ROWS = 50
_BINS = 48


class Surfaces:
    """Owns an even sample of each series' histograms. Only the backend's thread uses it."""

    def __init__(self, history: Iterable[Event] = ()) -> None:
        self._series: dict[str, _Series] = {}
        self._changed: set[str] = set()
        for event in history:
            if isinstance(event, Histogram):
                self.add(event)

    def add(self, histogram: Histogram) -> None:
        self._series.setdefault(histogram.key, _Series()).add(histogram)
        self._changed.add(histogram.key)

    def changed(self) -> Iterator[list[Histogram]]:
        """The sample of each series that has changed, in the order of its steps."""
        return (self._series[key].rows() for key in sorted(self._changed))

    def mark_sent(self) -> None:
        self._changed.clear()


class _Series:
    """Keeps the first histogram, every `stride`th, and the last."""

    def __init__(self) -> None:
        self._kept: list[Histogram] = []
        self._count, self._stride = 0, 1

    def add(self, histogram: Histogram) -> None:
        if self._count % self._stride == 0:
            self._kept.append(histogram)
        if len(self._kept) == _MOST_ROWS:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._count += 1
        self._last = histogram

    def rows(self) -> list[Histogram]:
        by_step = {histogram.step: histogram for histogram in (*self._kept, self._last)}
        return [by_step[step] for step in sorted(by_step)]


def surface_of(rows: list[Histogram]) -> dict[str, Any]:
    """A plotly figure. Each row's counts are spread over bins that all rows share."""
    low, high = min(row.edges[0] for row in rows), max(row.edges[-1] for row in rows)
    shares = np.linspace(0, 1, _BINS + 1)
    edges = low * (1 - shares) + high * shares  # `high - low` may overflow.
    counts = [np.diff(np.interp(edges, row.edges, np.cumsum([0, *row.counts]))) for row in rows]
    surface = {
        "type": "surface",
        "x": (edges[:-1] / 2 + edges[1:] / 2).tolist(),
        "y": [row.step for row in rows],
        "z": np.nan_to_num(counts).round(2).tolist(),
        "colorscale": "Viridis",
        "showscale": False,
    }
    axes = zip("xyz", ("value", "iteration", "count"), strict=True)
    scene = {f"{axis}axis": {"title": {"text": title}} for axis, title in axes}
    return {"data": [surface], "layout": {"scene": scene}}
