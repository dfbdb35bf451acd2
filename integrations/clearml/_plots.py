"""Fits a plotly figure to ClearML's Plots tab, which takes far less than plotly does.

The rules follow tasks.utils.ts and single-graph.component.ts of clearml-web 2.5.0.
"""

from __future__ import annotations

import base64
import html
import json
import re
import zlib
from typing import Any

from runcast.backend import merge
from runcast.integrations.clearml._target import Report


def for_page(figure: dict[str, Any], key: str) -> str:
    """The figure as a report's `plot_str`. It is changed in place."""
    layout = figure.setdefault("layout", {})
    # The page shows it as plain text, and one title of another type blanks the whole tab.
    text = title.get("text") if isinstance(title := layout.get("title"), dict) else title
    layout["title"] = (
        html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", str(text or ""))).strip() or key
    )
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
