"""PR curves, ROC curves and confusion matrices, from labels and predictions."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runcast._media.pending import EncodeContext, PendingMedia, items_of, numbers_of
from runcast._media.tables import to_cell
from runcast._values import arrays
from runcast._values.scalars import to_step
from runcast.events import ConfusionMatrix, Curve, PRCurve

DEFAULT_THRESHOLDS = 127
MAX_THRESHOLDS = 1001
MAX_CLASSES = 1000

Floats = NDArray[np.float64]


def capture_curves(
    kind: type[Curve],
    labels: Any,
    predictions: Any,
    classes: Iterable[object] | None,
    weights: Any,
    thresholds: int,
) -> list[PendingMedia]:
    """One curve for a score per sample. For a score per class, each class against the rest."""
    thresholds = to_step(thresholds)
    if not 2 <= thresholds <= MAX_THRESHOLDS:
        raise ValueError(f"thresholds={thresholds} must be from 2 to {MAX_THRESHOLDS}")
    truth, scores = numbers_of(labels), numbers_of(predictions).astype(np.float64)
    if not np.isfinite(scores).all():
        raise ValueError("its predictions hold NaN or inf")
    columns: dict[str | None, tuple[NDArray[Any], Floats]]
    if truth.size == scores.size > 0:
        if not np.isin(truth, (-1, 0, 1)).all():
            raise ValueError("its labels must be 0 or 1, unless there is a score for each class")
        columns = {None: (truth.ravel() == 1, scores.ravel())}
    elif scores.ndim == 2 and truth.size == len(scores) > 0:
        names = _names(classes, scores.shape[1], truth)
        columns = {name: (truth.ravel() == i, scores[:, i]) for i, name in enumerate(names)}
    else:
        raise ValueError(f"labels of shape {truth.shape} do not fit predictions of {scores.shape}")
    mass = np.broadcast_to(numbers_of(1.0 if weights is None else weights).ravel(), truth.size)

    def pending(part: str | None) -> PendingMedia:
        curve = functools.partial(_curve, kind, *columns[part], mass, thresholds)
        return PendingMedia(kind, columns[part][1].nbytes, lambda context: curve(), part)

    return [pending(part) for part in columns]


def capture_matrix(labels: Any, predictions: Any, classes: Iterable[object] | None) -> PendingMedia:
    truth, guess = (np.array(arrays.to_numpy(values)) for values in (labels, predictions))
    count = guess.shape[1] if guess.ndim == 2 and guess.size != truth.size else None
    truth, guess = truth.ravel(), (guess.argmax(1) if count else guess.ravel())
    if truth.shape != guess.shape:
        raise ValueError(f"it has {truth.size} labels but {guess.size} predictions")
    both = np.concatenate([truth, guess])
    if both.dtype.kind == "f":
        if not (both == np.rint(both)).all():
            raise ValueError("its predictions are fractions; give classes, or a score per class")
        both = both.astype(np.int64)
    given = None if classes is None else _texts_of(classes)
    if both.dtype.kind in "biu" and (given or count):
        names = _names(given, len(given) if given else count or 0, both)
        indices = both.astype(np.int64)
    else:
        found, indices = np.unique(both, return_inverse=True)
        names = list(dict.fromkeys([*(given or ()), *map(str, found)]))
        if len(names) > MAX_CLASSES:
            raise ValueError(f"it has over {MAX_CLASSES} classes")
        indices = np.array([names.index(str(name)) for name in found], np.int64)[indices]

    def encode(context: EncodeContext) -> dict[str, Any]:
        size = len(names)
        cells = np.bincount(indices[: truth.size] * size + indices[truth.size :], minlength=size**2)
        return {"classes": names, "counts": cells.reshape(size, size).tolist()}

    return PendingMedia(ConfusionMatrix, indices.nbytes, encode)


def _names(classes: Iterable[object] | None, count: int, labels: NDArray[Any]) -> list[str]:
    if count > MAX_CLASSES:
        raise ValueError(f"it has over {MAX_CLASSES} classes")
    names = _texts_of(range(count) if classes is None else classes)
    if not len(set(names)) == len(names) == count or not np.isin(labels, np.arange(count)).all():
        raise ValueError(f"its classes must be numbered 0 to {count - 1}, with one name for each")
    return names


def _texts_of(classes: Iterable[object]) -> list[str]:
    return [str(to_cell(name)) for name in items_of(classes)]


def _curve(
    kind: type[Curve], is_true: NDArray[Any], scores: Floats, mass: Floats, count: int
) -> dict[str, Any]:
    order = np.argsort(-scores)
    falling = scores[order]
    # Entry i counts the i highest scores.
    true = np.concatenate([[0.0], np.cumsum((mass * is_true)[order])])
    false = np.concatenate([[0.0], np.cumsum((mass * ~is_true)[order])])
    thresholds = np.linspace(min(0.0, falling[-1]), max(1.0, falling[0]), count)
    taken = np.searchsorted(-falling, -thresholds, side="right")
    distinct = np.flatnonzero(np.diff(falling, prepend=np.inf, append=-np.inf))
    return {
        "thresholds": thresholds.tolist(),
        "true_positives": true[taken].tolist(),
        "false_positives": false[taken].tolist(),
        "area": area_under(kind, true[distinct], false[distinct]),
    }


def area_under(kind: type[Curve], true: Floats, false: Floats) -> float:
    """From every distinct score, not only the thresholds. NaN if a side has no samples."""
    with np.errstate(all="ignore"):
        if kind is PRCurve:
            return float(np.nansum(np.diff(true) * (true / (true + false))[1:]) / true[-1])
        return float(np.sum(np.diff(false) * (true[1:] + true[:-1]) / 2) / (true[-1] * false[-1]))
