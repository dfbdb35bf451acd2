"""Images as W&B's, with their boxes and masks as its interactive overlays."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from runcast.backend import Context
from runcast.events import Box, Image, Layer

_NO_CLASS = 65_535  # W&B needs a class for each box, and no class of runcast's has this id.
_UNNAMED_LAYER = "predictions"


class _Unsigned(np.ndarray):  # type: ignore[type-arg,unused-ignore]
    """A mask that stays as it is. Earlier SDKs make it int8, which a recent Pillow refuses."""

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return np.asarray(self)


def file_of(context: Context, name: str) -> Path:
    if (file := context.media_file(name)) is None:
        raise LookupError("its file is gone")
    return file


def has_many_classes(context: Context, image: Image) -> bool:
    """W&B's masks hold ids up to 255."""
    masks = (_mask(context, layer["mask"]) for layer in image.layers if layer["mask"])
    return any(mask.dtype != np.uint8 for mask in masks)


def image_of(context: Context, image: Image) -> Any:
    import wandb

    classes = {int(id): name for id, name in image.classes.items()}
    boxes, masks = {}, {}
    for layer in image.layers:
        name = layer["name"] or _UNNAMED_LAYER
        if data := [_box(box, classes) for box in layer["boxes"]]:
            labels = _labels([box["class_id"] for box in data], classes, layer)
            boxes[name] = {"box_data": data, "class_labels": labels}
        if layer["mask"]:
            mask = _mask(context, layer["mask"])
            labels = _labels(np.unique(mask).tolist(), classes, layer)
            masks[name] = {"mask_data": mask.view(_Unsigned), "class_labels": labels}
    file = str(file_of(context, image.file))
    return wandb.Image(file, caption=image.caption, boxes=boxes or None, masks=masks or None)


def _labels(ids: list[int], classes: dict[int, str], layer: Layer) -> dict[int, str]:
    """W&B keeps one set of names for all steps of a key, so it gets every class each time."""
    unnamed = {_NO_CLASS: "object", **dict.fromkeys(layer["background"], "background")}
    return {**{id: unnamed.get(id, str(id)) for id in ids}, **classes}


def _box(box: Box, classes: dict[int, str]) -> dict[str, Any]:
    """W&B has no polygons, so one becomes the rectangle around it."""
    (xs, ys), id, score = zip(*box["points"], strict=True), box["class_id"], box["score"]
    name = "" if id is None else classes.get(id, str(id))
    scores = {} if score is None or not np.isfinite(score) else {"score": score}
    return {
        "position": {"minX": min(xs), "minY": min(ys), "maxX": max(xs), "maxY": max(ys)},
        "domain": "pixel",
        "class_id": _NO_CLASS if id is None else id,
        "box_caption": box["text"] or (f"{name} {score:.2f}".strip() if scores else name),
        "scores": scores,
    }


def _mask(context: Context, name: str) -> Any:
    with PIL.Image.open(file_of(context, name)) as mask:
        return np.asarray(mask)
