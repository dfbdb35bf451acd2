"""Fits a plotly figure to ClearML's Plots tab, which takes far less than plotly does.

The rules follow tasks.utils.ts and single-graph.component.ts of clearml-web 2.5.0.
"""

from __future__ import annotations

import base64
import html
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from runcast.backend import merge
from runcast.events import Event, Histogram
from runcast.integrations.clearml._target import Report

_MOST_ROWS = 50
_BINS = 48


def for_page(figure: dict[str, Any], key: str) -> str:
    """The figure as a report's `plot_str`. It is changed in place."""
    layout = figure.setdefault("layout", {})
    # The page shows it as plain text, and one title of another type blanks the whole tab.
    text = title.get("text") if isinstance(title := layout.get("title"), dict) else title
    untagged = re.sub(r"</?[a-zA-Z][^<>]*>", " ", str(text or ""))
    layout["title"] = html.unescape(untagged).strip() or key
    # The page replaces the axes of a 3D scene, but leaves the template that they fall back on.
    if axes := {name: axis for name, axis in layout.get("scene", {}).items() if "axis" in name}:
        layout["template"] = merge(layout.get("template", {}), {"layout": {"scene": axes}})
    for trace in figure.setdefault("data", []):
        # Plots of one title and step are merged, unless they have a field that the SDK's lack.
        trace.setdefault("visible", True)
        # A "scatter" gets a linear y axis, whatever it asks for. Without a type it is one too.
        if trace.get("type") == "scatter" and not _has_linear_y(trace, layout):
            del trace["type"]
    return json.dumps(figure)


def repaired(plot: Report) -> Report | None:
    """For a plot as the server gives it: the report that replaces it, if its title is no text."""
    try:
        figure = json.loads(text_of(plot))
        if isinstance(figure.get("layout", {}).get("title"), str):
            return None
        name = "/".join(dict.fromkeys([plot["metric"], plot["variant"]]))
        return {**as_report(plot), "plot_str": for_page(figure, name)}
    except (ValueError, AttributeError):  # It is no figure, and so none of ours.
        return None


def as_report(event: Report) -> Report:
    """A scalar or a plot as the server gives it, less what the server has added."""
    place = {field: event[field] for field in ("type", "task", "timestamp", "iter")}
    content = {"plot_str": text_of(event)} if event["type"] == "plot" else {"value": event["value"]}
    return {**place, "metric": event["metric"], "variant": event["variant"], **content}


def text_of(plot: Report) -> str:
    """The server gives a large one compressed."""
    if packed := plot.get("plot_data"):
        return zlib.decompress(base64.b64decode(packed)).decode()
    return str(plot.get("plot_str", ""))


def _has_linear_y(trace: dict[str, Any], layout: dict[str, Any]) -> bool:
    is_asked = layout.get("yaxis", {}).get("type", "linear") == "linear"
    return is_asked and not any(isinstance(y, (str, list)) for y in trace.get("y") or ())


class Surfaces:
    """Owns an even sample of each series' histograms, for `surface_of`, on the backend's thread."""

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
    """A plotly figure, as ClearML shows TensorBoard's histograms. All rows share their bins."""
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
