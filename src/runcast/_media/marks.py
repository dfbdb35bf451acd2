"""Boxes and masks, in the forms that vision libraries give them, as an image's layers."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from runcast._media.pending import is_path, items_of, numbers_of
from runcast._values import arrays
from runcast.events import Box

MAX_BOXES = 10_000
MAX_CLASS_ID = 65_535
NO_CLASS = -1

Mask = NDArray[np.int32]
Classes = dict[int, str]

# After runcast's own names, which are torchvision's, come PaddleDetection's and PaddleOCR's.
_NAMES = {
    "boxes": ("boxes", "bbox", "gt_bbox", "points", "rec_polys"),
    "labels": ("labels", "label", "gt_class", "transcription", "rec_texts"),
    "scores": ("scores", "score", "rec_scores"),
    "masks": ("masks",),
}
_BOX_SHAPES = "give N x 4 as left, top, right, bottom, or N x K x 2 for polygons"


class Marks(NamedTuple):
    """One layer of one image."""

    boxes: list[Box]
    mask: Mask | None
    is_zero_an_object: bool = False


def class_names(classes: Any) -> Classes:
    if isinstance(classes, str):
        raise TypeError("classes= must be a list of names, or a mapping from ids to names")
    if not isinstance(classes, Mapping):
        return dict(enumerate(map(str, items_of(() if classes is None else classes))))
    if all(str(key).isdecimal() for key in classes) or not all(map(_is_id, classes.values())):
        return {_class_id(key): str(name) for key, name in classes.items()}
    return {_class_id(number): str(name) for name, number in classes.items()}  # `class_to_idx`.


def split(given: Any, count: int, what: str) -> list[Any]:
    """What belongs to each of `count` images. A lone image's may or may not be in a list."""
    if given is None or count == 1:
        return [given] * count
    if not isinstance(given, Mapping):
        if len(parts := _items(given)) != count:
            found = f"shape {arrays.shape_of(given)}" if arrays.is_array(given) else len(parts)
            raise ValueError(f"give {what} for each of its {count} images, not {found}")
        return parts
    if "bbox_num" in given:
        rows = np.split(numbers_of(given["bbox"]), np.cumsum(numbers_of(given["bbox_num"]))[:-1])
        return split([{"bbox": part} for part in rows], count, what)
    parts_of = {name: split(v, count, what) for name, v in (_fields(given) or given).items()}
    return [{name: parts[index] for name, parts in parts_of.items()} for index in range(count)]


def marks_of(boxes: Any, masks: Any, size: tuple[int, ...], classes: Classes) -> dict[str, Marks]:
    """Private copies of one image's layers, by their names. `size` is its height and width."""
    marks = {name: _objects(given, size, classes) for name, given in _layers(boxes).items()}
    for name, given in _layers(masks).items():
        is_objects = isinstance(given, Mapping)
        new = _objects(given, size, classes) if is_objects else _class_map(given, size)
        marks[name] = new._replace(boxes=marks[name].boxes) if name in marks else new
    return marks


def _layers(given: Any) -> dict[str, Any]:
    match given:
        case [[Mapping(), *_] as only]:
            given = only
    if isinstance(given, (list, tuple)) and given and isinstance(given[0], Mapping):
        if "transcription" in given[0]:  # PaddleOCR has a mapping for each box.
            given = {name: [box.get(name) for box in given] for name in given[0]}
        elif len(given) == 1:
            given = given[0]
        else:
            raise ValueError(f"it has one image, but boxes or masks for {len(given)}")
    if not isinstance(given, Mapping) or _fields(given):
        return {} if given is None else {"": given}
    return {
        f"{name} {inner}".strip(): layer
        for name, value in given.items()
        for inner, layer in _layers(value).items()
    }


def _fields(given: Mapping[Any, Any]) -> dict[str, Any]:
    """Those that describe objects, under runcast's names. Empty for a mapping of layers."""
    found = {
        field: given[name]
        for field, names in _NAMES.items()
        for name in reversed(names)
        if given.get(name) is not None
    }
    if "boxes" in found and "boxes" not in given and "bbox" in given:
        found["bbox"] = found.pop("boxes")  # Its columns are others.
    return found if found.keys() & {"boxes", "bbox", "masks"} else {}


def _objects(given: Any, size: tuple[int, ...], classes: Classes) -> Marks:
    fields = _fields(given) if isinstance(given, Mapping) else {"boxes": given}
    if "bbox" in fields:
        rows = numbers_of(fields["bbox"])
        if rows.size and (rows.ndim != 2 or rows.shape[1] not in (6, 10)):
            raise ValueError(f"bbox has shape {rows.shape}, not N x 6 as in PaddleDetection")
        rows = rows[rows[:, 0] >= 0] if rows.size else np.empty((0, 6))
        fields = {"labels": rows[:, 0], "scores": rows[:, 1], "boxes": rows[:, 2:]}
    outlines = _outlines(fields["boxes"]) if "boxes" in fields else None
    shapes = _planes(fields["masks"], size) if "masks" in fields else ()
    count = len(shapes if outlines is None else outlines)
    labels, scores = (_column(fields, name, count) for name in ("labels", "scores"))
    ids_by_name: dict[str | None, int] = {name: number for number, name in classes.items()}
    ids = [
        ids_by_name.get(label) if label is None or isinstance(label, str) else _class_id(label)
        for label in labels
    ]
    mask = None
    if "masks" in fields:
        if len(shapes) != count:
            raise ValueError(f"it has {count} boxes but {len(shapes)} masks")
        spare = itertools.count(max(classes, default=0) + 1)
        fills = _in_range(np.array([next(spare) if number is None else number for number in ids]))
        mask = np.full(size, NO_CLASS, np.int32)
        for index in sorted(range(count), key=lambda index: scores[index] or 0):
            mask[shapes[index] > 0.5] = fills[index]
    boxes = [
        Box(
            points=points,
            class_id=number,
            text=label if number is None else None,
            score=None if score is None else float(score),
        )
        for points, number, label, score in zip(outlines or (), ids, labels, scores, strict=False)
        # A batch is padded with these.
        if any(map(any, points)) and (number or 0) >= 0
    ]
    return Marks(boxes, mask, is_zero_an_object=True)


def _outlines(given: Any) -> list[list[list[float]]]:
    """Two corners for a rectangle, and more for a polygon."""
    items = _items(given)
    first = arrays.shape_of(items[0]) if items else (0,)
    if first == () or (len(first) == 1 and first[0] == 2):
        items = [given]
    elif len(items) == 1 and (len(first) == 3 or (len(first) == 2 and first[1] == 4)):
        items = _items(items[0])
    if len(items) > MAX_BOXES:
        raise ValueError(f"it has {len(items)} boxes; keep the best {MAX_BOXES} at most")
    form = getattr(getattr(given, "format", None), "name", "XYXY")  # Of torchvision's class.
    outlines = []
    for box in map(numbers_of, items):
        is_polygon = box.shape == (8,) or (box.ndim == 2 and box.shape[1] == 2 and len(box) > 1)
        if box.size == 0:
            continue
        if not (is_polygon or box.shape == (4,)):
            raise ValueError(f"its boxes have shape {(len(items), *box.shape)}; {_BOX_SHAPES}")
        points = box.reshape(-1, 2).astype(np.float64)
        if form in ("XYWH", "CXCYWH"):
            points = points[0] + np.outer((0, 1) if form == "XYWH" else (-0.5, 0.5), points[1])
        outlines.append(points.tolist())
    return outlines


def _column(fields: Mapping[str, Any], name: str, count: int) -> list[Any]:
    if (given := fields.get(name)) is None:
        return [None] * count
    values = [given] if isinstance(given, str) or not _has_items(given) else _items(given)
    flat = [
        item.item() if isinstance(item, np.generic) else item
        for value in values
        for item in (arrays.to_numpy(value).flat if _has_items(value) else [value])
    ]
    if len(flat) != count:
        raise ValueError(f"it has {count} boxes or masks but {len(flat)} {name}")
    return flat


def _planes(given: Any, size: tuple[int, ...]) -> NDArray[Any]:
    """With the axes K, H, W."""
    if is_path(given):
        with PIL.Image.open(os.path.expanduser(given)) as image:
            return _planes(image, size)
    if isinstance(given, (list, tuple)) and len(given) == 1 and is_path(given[0]):
        return _planes(given[0], size)
    array = numbers_of(given)
    outer = [side for side in array.shape[:-2] if side != 1]
    if array.size and array.shape != (*size, 1) and (array.shape[-2:] != size or len(outer) > 1):
        raise ValueError(
            f"its masks have shape {array.shape}, but the image's height and width are {size}; "
            "give a class id for each pixel"
        )
    return array.reshape(-1, *size)


def _class_map(given: Any, size: tuple[int, ...]) -> Marks:
    planes = _planes(given, size)
    is_fraction = 0 <= planes.min(initial=0) <= planes.max(initial=0) <= 1
    if len(planes) != 1:
        if planes.dtype.kind != "f" and not is_fraction:
            raise ValueError(f"it has one image, but masks of class ids of shape {planes.shape}")
        ids = np.where(planes.any(0), planes.argmax(0) if len(planes) else 0, NO_CLASS)
        return Marks([], _in_range(ids), is_zero_an_object=NO_CLASS in ids)
    ids = planes[0]
    if ids.dtype.kind == "f" and (ids != np.rint(ids)).any():
        if not is_fraction:
            raise ValueError("its mask holds neither class ids nor probabilities; try mask > 0")
        ids = ids > 0.5
    return Marks([], _in_range(ids))


def _in_range(ids: NDArray[Any]) -> Mask:
    if float(ids.max(initial=0)) >= MAX_CLASS_ID:
        raise ValueError(f"its mask has the class id {ids.max()}; keep ids below {MAX_CLASS_ID}")
    return np.maximum(ids.astype(np.int32), NO_CLASS)


def _items(given: Any) -> list[Any]:
    if isinstance(given, (list, tuple)):
        return list(given)
    if not _has_items(given):
        raise TypeError(f"its boxes or masks must be arrays or lists, not {type(given).__name__}")
    return list(arrays.to_numpy(given))


def _has_items(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or arrays.is_array(value)


def _is_id(value: Any) -> bool:
    return isinstance(value, (int, np.integer))


def _class_id(label: Any) -> int:
    if not (math.isfinite(number := float(label)) and number.is_integer() and abs(number) < 2**31):
        raise ValueError(f"{label!r} is no class id; give a whole number or text")
    return int(number)
