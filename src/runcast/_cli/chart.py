"""One curve as a small chart of text."""

from __future__ import annotations

import math
import sys

import numpy as np

from runcast._cli.output import terminal_width

_HEIGHT, _WIDEST, _ROOM_FOR_LABELS = 8, 60, 24


def chart_of(points: list[tuple[int, float]]) -> str:
    """The points must be finite. It is drawn in Braille dots, or in stars where there are none."""
    import plotille

    figure = plotille.Figure()
    figure.width = max(10, min(_WIDEST, (terminal_width() or 100) - _ROOM_FOR_LABELS)) // 10 * 10
    figure.height, figure.with_colors, figure.origin, figure.x_label = _HEIGHT, False, False, "step"
    figure.x_ticks_fkt = lambda step, _: f"{step:.0f}"
    figure.y_ticks_fkt = lambda value, _: f"{value:.4g}"
    steps, values = _thinned(sorted(points), 4 * figure.width)
    if steps[0] < steps[-1]:
        figure.set_x_limits(steps[0], steps[-1])
    # plotille's own margins would give a positive loss a negative label.
    low, high = min(values), max(values)
    if low < high < (top := high + (high - low) / (4 * _HEIGHT - 1)) < math.inf:
        figure.set_y_limits(low, top)
    figure.plot(steps, values)
    # The first line would name the vertical axis.
    lines = figure.show().replace("\N{BRAILLE PATTERN BLANK}", " ").splitlines()[1:]
    chart = "\n".join(line.rstrip() for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    return chart.encode(encoding, "replace").decode(encoding).replace("?", "*")


def _thinned(points: list[tuple[int, float]], parts: int) -> tuple[list[float], list[float]]:
    """The lowest and the highest point of each part, so that no spike is lost."""
    table = np.array(points, float)
    pieces = np.array_split(table, min(parts, len(table)))
    ends = [piece[sorted({piece[:, 1].argmin(), piece[:, 1].argmax()})] for piece in pieces]
    steps, values = np.concatenate(ends).T.tolist()
    return steps, values
