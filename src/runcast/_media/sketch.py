"""Still pictures: of a plotly figure's lines, points and bars, and of a small table.

plotly's own export starts a browser, and matplotlib must not draw beside the user's thread.
"""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw

from runcast._media.charts import Figure
from runcast._media.images import Pixels
from runcast._media.lettering import Lettering

_SIZE = (640, 440)
_LEFT, _TOP, _RIGHT, _BOTTOM = 70, 45, 530, 390
_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf")
_TICKS = 5
_ROW_HEIGHT = 24

Points = list[tuple[float, float]]


def sketch(figure: Figure) -> Pixels | None:
    """None unless every trace is a plain series of numbers."""
    traces, layout = figure.get("data", []), figure.get("layout", {})
    series = [_points(trace) for trace in traces]
    if not series or not all(series):
        return None
    xs, ys = zip(*(point for points in series for point in points), strict=True)
    if any(trace.get("type") == "bar" for trace in traces):
        xs, ys = (*xs, min(xs) - 0.5, max(xs) + 0.5), (*ys, 0.0)
    x_span, y_span = (
        (min(v), max(v)) if min(v) < max(v) else (v[0] - 1, v[0] + 1) for v in (xs, ys)
    )

    def place(x: float, y: float) -> tuple[float, float]:
        across = float(np.interp(x, x_span, (_LEFT, _RIGHT)))
        return across, float(np.interp(y, y_span, (_BOTTOM, _TOP)))

    image = PIL.Image.new("RGB", _SIZE, "white")
    pen = PIL.ImageDraw.Draw(image)
    for x, y in np.linspace((x_span[0], y_span[0]), (x_span[1], y_span[1]), _TICKS + 1):
        across, down = place(x, y)
        pen.line([(across, _TOP), (across, _BOTTOM)], "#ddd")
        pen.line([(_LEFT, down), (_RIGHT, down)], "#ddd")
        pen.text((across, _BOTTOM + 6), f"{x:.4g}", "black", anchor="ma")
        pen.text((_LEFT - 6, down), f"{y:.4g}", "black", anchor="rm")
    pen.text((_SIZE[0] / 2, 8), _title(layout), "black", anchor="ma", font_size=14)
    x_title, y_title = _title(layout.get("xaxis")), _title(layout.get("yaxis"))
    pen.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 26), x_title, "black", anchor="ma")
    pen.text((8, _TOP - 20), y_title, "black")
    for index, (trace, points) in enumerate(zip(traces, series, strict=True)):
        colour = _COLOURS[index % len(_COLOURS)]
        _draw(pen, trace, [place(*point) for point in points], place(0, 0)[1], colour)
        name = html.unescape(str(trace.get("name", "")))
        pen.text((_RIGHT + 10, _TOP + 14 * index), name, colour)
    return np.asarray(image)


def sketch_table(
    rows: list[list[str]], pictures: Mapping[tuple[int, int], PIL.Image.Image]
) -> tuple[PIL.Image.Image, str]:
    """The first row is the header. A picture goes over its cell's text. Also returns a caption."""
    lettering = Lettering(14)
    rows = [[lettering.legible(cell) for cell in row] for row in rows]
    widths = [max(map(lettering.width, column)) for column in zip(*rows, strict=True)]
    heights = [_ROW_HEIGHT] * len(rows)
    for (row, column), picture in pictures.items():
        widths[column] = max(widths[column], picture.width)
        heights[row] = max(heights[row], picture.height + (_ROW_HEIGHT if rows[row][column] else 8))
    lefts = list(itertools.accumulate((width + 16 for width in widths), initial=8))
    tops = list(itertools.accumulate(heights, initial=0))
    image = PIL.Image.new("RGB", (lefts[-1] - 8, tops[-1]), "white")
    pen = PIL.ImageDraw.Draw(image)
    for index, (cells, top) in enumerate(zip(rows, tops, strict=False)):
        if index % 2 == 0:
            pen.rectangle((0, top, image.width, tops[index + 1]), "#f2f2f2" if index else "#ddd")
        for column, (left, cell) in enumerate(zip(lefts, cells, strict=False)):
            if shown := pictures.get((index, column)):
                image.paste(shown, (left, top + 4))
            lettering.write(pen, left, top + 3 + (shown.height if shown else 0), cell)
    return image, lettering.caption


def _draw(pen: Any, trace: dict[str, Any], points: Points, ground: float, colour: str) -> None:
    style = "bar" if trace.get("type") == "bar" else trace.get("mode", "lines")
    if "lines" in style:
        pen.line(points, colour, width=2)
    for x, y in points:
        if style == "bar":
            pen.line([(x, ground), (x, y)], colour, width=max(1, 200 // len(points)))
        elif "markers" in style:
            pen.ellipse([(x - 2, y - 2), (x + 2, y + 2)], colour)


def _points(trace: dict[str, Any]) -> Points:
    is_plain = trace.get("type", "scatter") in ("scatter", "scattergl", "bar")
    if not is_plain or trace.get("xaxis", "x") != "x" or trace.get("yaxis", "y") != "y":
        return []
    ys = trace.get("y") or []
    try:
        pairs = zip(trace.get("x") or range(len(ys)), ys, strict=False)
        return [(x, y) for x, y in pairs if None not in (x, y) and math.isfinite(x + y)]
    except TypeError:
        return []


def _title(part: dict[str, Any] | None) -> str:
    title = (part or {}).get("title") or ""
    return html.unescape(str(title.get("text", "") if isinstance(title, dict) else title))
