"""Images: turned into 8-bit pixels and one lossless PNG."""

from __future__ import annotations

import io
import math
import os
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from runcast._media.pending import EncodeContext, PendingMedia, is_gallery, is_path, numbers_of
from runcast._values.scalars import to_float
from runcast.events import Image

Pixels = NDArray[np.uint8]
ValueRange = tuple[float, float] | None

CHANNEL_COUNTS = (1, 3, 4)

_GRID_COLUMNS = 8


def capture(
    value: Any, caption: str | None, layout: str | None = None, value_range: ValueRange = None
) -> PendingMedia:
    value_range = check_range(value_range)
    batch = snapshot(value, layout)

    def encode(context: EncodeContext) -> dict[str, Any]:
        return {**stored(grid(to_pixels(batch, value_range, context)), context), "caption": caption}

    return PendingMedia(Image, batch.nbytes, encode)


def snapshot(value: Any, layout: str | None) -> NDArray[Any]:
    """A private copy of one image or a batch, with the axes N, H, W, C."""
    if is_gallery(value) and value:
        return np.concatenate([snapshot(item, layout) for item in value])
    if is_path(value):
        with PIL.Image.open(os.path.expanduser(value)) as image:
            return snapshot(image, None)
    if isinstance(value, PIL.Image.Image):
        if value.mode not in ("1", "L", "RGB", "RGBA", "F", "I", "I;16"):
            has_alpha = "A" in value.mode or "transparency" in value.info
            value = value.convert("RGBA" if has_alpha else "RGB")
        layout = "HWC" if len(value.getbands()) > 1 else "HW"
    return arrange(numbers_of(value), layout, "NHWC")


def arrange(array: NDArray[Any], layout: str | None, axes: str) -> NDArray[Any]:
    """Put the axes of `layout` in the order of `axes`, adding those that it lacks."""
    if array.size == 0:
        raise ValueError("it holds no pixels")
    layout = layout.upper() if layout else _guess_layout(array.shape, axes)
    named = set(layout)
    if not ({"H", "W"} <= named <= set(axes) and len(named) == len(layout) == array.ndim):
        raise ValueError(
            f"layout={layout!r} does not fit shape {array.shape}; name each axis once, from {axes}"
        )
    for axis in axes:
        if axis not in layout:
            array, layout = array[None], axis + layout
    array = array.transpose([layout.index(axis) for axis in axes])
    if array.shape[-1] not in CHANNEL_COUNTS:
        raise ValueError(f"it has {array.shape[-1]} channels; an image has 1, 3 or 4")
    return array


def check_range(value_range: ValueRange) -> ValueRange:
    """Returns it as floats, since it often comes as a tensor's `min()` and `max()`."""
    if value_range is None:
        return None
    low, high = map(to_float, value_range)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"value_range={value_range} must be (lowest, highest)")
    return low, high


def to_pixels(array: NDArray[Any], value_range: ValueRange, context: EncodeContext) -> Pixels:
    """Floats span 0 to 1 and integers 0 to 255. The rest is clipped, and NaN is black."""
    low, high = value_range or ((0, 1) if array.dtype.kind in "bf" else (0, 255))
    if array.dtype == np.uint8 and (low, high) == (0, 255):
        return array
    levels = np.rint((array.astype(np.float64) - low) * (255 / (high - low)))
    if not (levels.min() >= 0 and levels.max() <= 255):
        context.notice(
            f"values outside {low:g} to {high:g} are clipped. Rescale them, or give value_range="
        )
    pixels: Pixels = np.nan_to_num(levels).clip(0, 255).astype(np.uint8)
    return pixels


def grid_columns(count: int) -> int:
    return min(count, max(_GRID_COLUMNS, math.ceil(math.sqrt(count))))


def grid(batch: Pixels, columns: int | None = None, rows: int | None = None) -> Pixels:
    """One H, W, C image of a batch, row by row."""
    count, height, width, channels = batch.shape
    columns = columns or grid_columns(count)
    rows = rows or math.ceil(count / columns)
    cells = np.zeros((rows * columns, height, width, channels), np.uint8)
    cells[:count] = batch
    tiles = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return tiles.reshape(rows * height, columns * width, channels)


def to_pil(pixels: Pixels) -> PIL.Image.Image:
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def stored(pixels: Pixels, context: EncodeContext) -> dict[str, Any]:
    """The fields of an `Image` that has these pixels."""
    buffer = io.BytesIO()
    to_pil(pixels).save(buffer, "PNG", compress_level=1)
    height, width, channels = pixels.shape
    file = context.store(buffer.getvalue(), ".png")
    return {"file": file, "width": width, "height": height, "channels": channels}


def _guess_layout(shape: tuple[int, ...], axes: str) -> str:
    """Channels are last if they can be, else before the height. Outer axes come as needed."""
    outer, least = axes.removesuffix("HWC"), axes.count("T")
    if len(shape) == 2 + least:
        return "T" * least + "HW"
    if 3 + least <= len(shape) <= len(axes):
        leading = outer[len(axes) - len(shape) :]
        if shape[-1] in CHANNEL_COUNTS:
            return f"{leading}HWC"
        if shape[-3] in CHANNEL_COUNTS:
            return f"{leading}CHW"
    raise ValueError(
        f"shape {shape} has no axis of 1, 3 or 4 channels; give layout=, such as {outer}HW"
    )
