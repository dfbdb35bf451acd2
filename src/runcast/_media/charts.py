"""Events as plotly figures, for the trackers that draw those. It does not need plotly."""

from __future__ import annotations

import html
import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runcast.events import Cell, ConfusionMatrix, Curve, Embedding, Histogram, PRCurve, Table

Figure = dict[str, Any]

_MOST_LEGEND_ENTRIES = 30


def of_histogram(event: Histogram) -> Figure:
    bins = list(itertools.pairwise(event.edges))
    middles = [low / 2 + high / 2 for low, high in bins]
    widths = [_plain(high - low) for low, high in bins]
    bars = {"type": "bar", "x": middles, "y": event.counts, "width": widths}
    return _figure([bars], event.key, "value", "count")


def of_curve(event: Curve) -> Figure:
    if isinstance(event, PRCurve):
        # With nothing taken there is no precision.
        pairs = zip(event.true_positives, event.false_positives, strict=True)
        count = sum(true + false > 0 for true, false in pairs)
        x, y = event.recall[:count], event.precision[:count]
        area, axes = "average precision", ("recall", "precision")
    else:
        x, y = [*event.false_positive_rate, 0], [*event.recall, 0]
        area, axes = "AUC", ("false positive rate", "true positive rate")
    line = {"type": "scatter", "mode": "lines", "x": x, "y": y}
    return _figure([line], f"{event.key} ({area} {event.area:.4f})", *axes)


def of_matrix(event: ConfusionMatrix) -> Figure:
    classes = [_plain(name) for name in event.classes]
    cells = {"type": "heatmap", "x": classes, "y": classes, "z": event.counts}
    figure = _figure([cells], event.key, "predicted", "true")
    figure["layout"]["xaxis"].update(type="category")
    figure["layout"]["yaxis"].update(type="category", autorange="reversed")
    return figure


def of_table(event: Table) -> Figure:
    header = {"values": [_plain(name) for name in event.columns], "align": "left"}
    columns = [[_plain(cell) for cell in column] for column in zip(*event.rows, strict=True)]
    table = {"type": "table", "header": header, "cells": {"values": columns, "align": "left"}}
    return {"data": [table], "layout": {"title": {"text": _plain(event.key)}}}


def of_embedding(event: Embedding, vectors: NDArray[np.float32]) -> Figure:
    """The first two principal components, coloured by the first label if it has few values."""
    centred = vectors - vectors.mean(0, dtype=np.float64)
    left, scales, _ = np.linalg.svd(centred, full_matrices=False)
    points = np.pad(left * scales, ((0, 0), (0, 1)))[:, :2]
    groups = defaultdict(list)
    for index, labels in enumerate(event.labels[: len(vectors)]):
        groups[labels[0]].append(index)
    shown = groups if len(groups) <= _MOST_LEGEND_ENTRIES else {"all": list(range(len(vectors)))}
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": _plain(name),
            # ClearML would make colours of the names, and like names get like colours.
            "marker": {"color": f"hsl({round(360 * number / len(shown))}, 65%, 50%)"},
            "x": points[members, 0].tolist(),
            "y": points[members, 1].tolist(),
            "text": [_plain(", ".join(event.labels[index])) for index in members],
        }
        for number, (name, members) in enumerate(sorted(shown.items()))
    ]
    return _figure(traces, event.key, "first principal component", "second principal component")


def _figure(traces: list[dict[str, Any]], title: str, x: str, y: str) -> Figure:
    axes = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}
    return {"data": traces, "layout": {"title": {"text": _plain(title)}, **axes}}


def _plain(cell: Cell) -> Cell:
    """plotly reads some HTML in any text, and JSON has no NaN."""
    if isinstance(cell, str):
        return html.escape(cell, quote=False)
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell
