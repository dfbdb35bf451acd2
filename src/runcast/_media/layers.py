"""Images with boxes and masks, which are stored beside the pixels and not in them."""

from __future__ import annotations

import io
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import PIL.Image

from runcast._media import images, marks
from runcast._media.marks import MAX_CLASS_ID, NO_CLASS, Classes, Marks, Mask
from runcast._media.pending import Captions, EncodeContext, PendingMedia, each, is_path, parts_of
from runcast.events import Box, Image, Layer

Guarding = Callable[[], AbstractContextManager[None]]

_OPTIONS = {"image", "caption", "layout", "value_range", "boxes", "masks", "classes"}
_BYTES_PER_BOX = 500


def is_annotated(value: Any) -> bool:
    """Whether it is a mapping of an "image" and options of `log_image`, with boxes or masks."""
    is_call = isinstance(value, Mapping) and "image" in value and value.keys() <= _OPTIONS
    return is_call and ("boxes" in value or "masks" in value)


def is_described(value: Any) -> bool:
    """As `is_annotated`, or with neither. A file must exist then, or it may be mere text."""
    if not (isinstance(value, Mapping) and is_annotated({**value, "boxes": None})):
        return False
    image = value["image"]
    return is_annotated(value) or not is_path(image) or os.path.isfile(os.path.expanduser(image))


def capture_each(
    guarding: Guarding,
    image: Any,
    caption: Captions = None,
    boxes: Any = None,
    masks: Any = None,
    **options: Any,
) -> list[PendingMedia]:
    """If the boxes or masks are wrong, `guarding` says so, and the image is logged without them."""
    shares: Iterator[tuple[Any, Any]] = itertools.repeat((None, None))
    if boxes is not None or masks is not None:
        with guarding():
            shares = _shares(boxes, masks, len(parts_of(image)))

    def capture(item: Any, text: str | None) -> PendingMedia:
        return _capture(guarding, item, text, *next(shares), **options)

    return each(image, caption, capture)


def _shares(boxes: Any, masks: Any, count: int) -> Iterator[tuple[Any, Any]]:
    return zip(marks.split(boxes, count, "boxes"), marks.split(masks, count, "masks"), strict=True)


def _capture(
    guarding: Guarding,
    value: Any,
    caption: str | None,
    boxes: Any,
    masks: Any,
    classes: Any = None,
    layout: str | None = None,
    value_range: images.ValueRange = None,
) -> PendingMedia:
    if boxes is None and masks is None:
        return images.capture(value, caption, layout, value_range)
    value_range, batch = images.check_range(value_range), images.snapshot(value, layout)
    size = batch.shape[1:3]
    names: Classes = {}
    tiles: list[dict[str, Marks]] = []
    with guarding():
        names = marks.class_names(classes)
        tiles = [marks.marks_of(*share, size, names) for share in _shares(boxes, masks, len(batch))]

    def encode(context: EncodeContext) -> dict[str, Any]:
        pixels = images.grid(images.to_pixels(batch, value_range, context))
        layers = [
            _layer(name, [tile.get(name, Marks([], None)) for tile in tiles], size, names, context)
            for name in dict.fromkeys(name for tile in tiles for name in tile)
        ]
        known = {str(number): name for number, name in names.items()}
        fields = {"caption": caption, "layers": layers, "classes": known}
        return {**images.stored(pixels, context), **fields}

    held = sum(
        len(layer.boxes) * _BYTES_PER_BOX + (0 if layer.mask is None else layer.mask.nbytes)
        for tile in tiles
        for layer in tile.values()
    )
    return PendingMedia(Image, batch.nbytes + held, encode)


def _layer(
    name: str, tiles: list[Marks], size: tuple[int, ...], classes: Classes, context: EncodeContext
) -> Layer:
    """One layer for the whole grid."""
    (height, width), columns = size, images.grid_columns(len(tiles))
    layer = Layer(name=name, boxes=[], mask=None, background=[])
    mask: Mask | None = None
    for index, tile in enumerate(tiles):
        top, left = index // columns * height, index % columns * width
        for box in _checked(tile.boxes, context):
            points = np.array(box["points"])
            if len(tiles) > 1:  # It must not reach into the next image.
                points = points.clip(0, (width, height)) + np.array((left, top))
            layer["boxes"].append({**box, "points": points.tolist()})
        if tile.mask is not None:
            if mask is None:
                rows = math.ceil(len(tiles) / columns)
                mask = np.full((rows * height, columns * width), NO_CLASS, np.int32)
            mask[top : top + height, left : left + width] = tile.mask
    if mask is not None:
        if any(tile.is_zero_an_object for tile in tiles):
            classes = {0: "0"} | classes
        layer["mask"], layer["background"] = _stored_mask(mask, classes, context)
    return layer


def _checked(boxes: list[Box], context: EncodeContext) -> list[Box]:
    """A model that has only begun to learn gives such boxes too, so they cost only a warning."""
    finite = [box for box in boxes if np.isfinite(box["points"]).all()]
    if len(finite) < len(boxes):
        context.notice("boxes with NaN or inf are left out")
    if finite and all(np.abs(box["points"]).max() <= 1 for box in finite):
        context.notice("the boxes look like fractions. Multiply them by the width and height")
    for box in finite:
        if len(box["points"]) == 2 and (np.diff(box["points"], axis=0) < 0).any():
            context.notice("a box ends before it begins. Give left, top, right and bottom")
            box["points"] = np.sort(box["points"], axis=0).tolist()
    return finite


def _stored_mask(mask: Mask, classes: Classes, context: EncodeContext) -> tuple[str, list[int]]:
    ids = np.unique(mask).tolist()
    # By custom, 0 is the background and 255 is to be ignored. A plain mask has 255 for its object.
    unnamed = {0, 255} if classes else {0}
    background = [
        number
        for number in ids
        if (number in unnamed and number not in classes)
        or classes.get(number, "").strip("_").lower() in ("background", "bg")
    ]
    if NO_CLASS in ids:
        spare = 255 if 255 in background or 255 not in (*ids, *classes) else MAX_CLASS_ID
        mask, background = np.where(mask == NO_CLASS, spare, mask), sorted({*background, spare})
    buffer = io.BytesIO()
    picture = PIL.Image.fromarray(mask.astype(np.uint8 if mask.max() <= 255 else np.uint16))
    picture.save(buffer, "PNG", compress_level=1)
    return context.store(buffer.getvalue(), ".png"), background
