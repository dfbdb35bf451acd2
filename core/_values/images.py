"""Images: copied on the caller's thread, then turned into 8-bit pixels and one lossless PNG."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from runcast._process import frameworks

Layout = Literal["HW", "HWC", "CHW", "NHW", "NHWC", "NCHW"]
Pixels = NDArray[np.uint8]

_CHANNEL_COUNTS = (1, 3, 4)
_GRID_COLUMNS = 8


def snapshot(value: Any, layout: Layout | None) -> NDArray[Any]:
    """A private copy of one image or a batch, with the axes N, H, W, C."""
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], (list, tuple)):
        images = [snapshot(item, layout) for item in value]
        if len({(image.shape[1:], image.dtype) for image in images}) > 1:
            raise ValueError("its images differ in size or type; log them under separate keys")
        return np.concatenate(images)
    if isinstance(value, (str, os.PathLike)):
        with PIL.Image.open(value) as image:
            return snapshot(image, None)
    if isinstance(value, PIL.Image.Image):
        if value.mode not in ("1", "L", "RGB", "RGBA", "F", "I", "I;16"):
            has_alpha = "A" in value.mode or "transparency" in value.info
            value = value.convert("RGBA" if has_alpha else "RGB")
        layout = "HWC" if len(value.getbands()) > 1 else "HW"
    array = frameworks.to_numpy(value)
    if array.dtype.kind not in "buif" or array.size == 0:
        raise ValueError("it holds no pixels; give an array, a tensor, a PIL image or a file")
    return _to_nhwc(array, layout or _guess_layout(array.shape)).copy()


def check_range(value_range: tuple[float, float] | None) -> None:
    if value_range is not None and not -math.inf < value_range[0] < value_range[1] < math.inf:
        raise ValueError(f"value_range={value_range} must be (lowest, highest)")


def to_pixels(
    batch: NDArray[Any],
    value_range: tuple[float, float] | None,
    on_clip: Callable[[float, float], None],
) -> Pixels:
    """One H, W, C image. Floats span 0 to 1 and integers 0 to 255; the rest is clipped."""
    low, high = value_range or ((0, 1) if batch.dtype.kind in "bf" else (0, 255))
    if batch.dtype != np.uint8 or (low, high) != (0, 255):
        levels = np.rint((batch.astype(np.float64) - low) * (255 / (high - low)))
        if not (levels.min() >= 0 and levels.max() <= 255):
            on_clip(low, high)
        batch = np.nan_to_num(levels).clip(0, 255).astype(np.uint8)
    return _grid(batch)


def to_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _guess_layout(shape: tuple[int, ...]) -> Layout:
    if len(shape) == 2:
        return "HW"
    if len(shape) in (3, 4):
        is_batch = len(shape) == 4
        if shape[-1] in _CHANNEL_COUNTS:
            return "NHWC" if is_batch else "HWC"
        if shape[-3] in _CHANNEL_COUNTS:
            return "NCHW" if is_batch else "CHW"
    raise ValueError(f"shape {shape} has no axis of 1, 3 or 4 channels; give layout=, such as NHW")


def _to_nhwc(array: NDArray[Any], layout: str) -> NDArray[Any]:
    if layout not in get_args(Layout) or len(layout) != array.ndim:
        raise ValueError(
            f"layout={layout!r} does not fit shape {array.shape}; "
            f"use one of {', '.join(get_args(Layout))}"
        )
    for axis in "NC":
        if axis not in layout:
            array, layout = array[None], axis + layout
    array = array.transpose([layout.index(axis) for axis in "NHWC"])
    if array.shape[-1] not in _CHANNEL_COUNTS:
        raise ValueError(f"it has {array.shape[-1]} channels; an image has 1, 3 or 4")
    return array


def _grid(batch: Pixels) -> Pixels:
    count, height, width, channels = batch.shape
    columns = min(count, max(_GRID_COLUMNS, math.ceil(math.sqrt(count))))
    rows = math.ceil(count / columns)
    cells = np.zeros((rows * columns, height, width, channels), np.uint8)
    cells[:count] = batch
    tiles = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return tiles.reshape(rows * height, columns * width, channels)
