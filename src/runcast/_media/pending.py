"""What lies between a user's object and its event."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runcast._values import arrays
from runcast._values.leaves import to_leaf
from runcast.events import Media

MAX_FILE_BYTES = 512 << 20

Captions = str | Sequence[str | None] | None


class EncodeContext(NamedTuple):
    """What an encoder works with, on the media queue's thread or a delivery worker's."""

    store: Callable[[bytes, str], str]
    """Keeps content under a suffix, and returns the name that an event gives it."""
    notice: Callable[[str], None]


@dataclass(frozen=True)
class PendingMedia:
    """One item that shares nothing with the caller any more, until the media queue encodes it."""

    kind: type[Media]
    size: int
    """The bytes that it holds while it waits."""
    encode: Callable[[EncodeContext], Mapping[str, Any]]
    """Returns the event's own fields. It runs in the background."""
    part: str | None = None
    """Goes after the key, where one call logs several items."""


def numbers_of(value: Any) -> NDArray[Any]:
    """A private copy of an array of real numbers."""
    array = arrays.to_numpy(value)
    if array.dtype == object and array.ndim:  # As from a column with gaps, or of decimals.
        leaves = (np.nan if leaf is None else leaf for leaf in map(to_leaf, array.flat))
        array = np.array(list(leaves)).reshape(array.shape)
    if array.dtype.kind not in "buif":
        raise TypeError(f"it must be an array or tensor of real numbers, not of {array.dtype}")
    return np.array(array)


def items_of(values: Any) -> list[Any]:
    is_array = not isinstance(values, (list, tuple)) and arrays.is_array(values)
    return list(arrays.to_list(values) if is_array else values)


def is_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def is_gallery(value: object) -> bool:
    """Whether this is a list of items, rather than one item spelt out as nested lists."""
    if not isinstance(value, (list, tuple)):
        return False
    first = value[0] if value else None
    if arrays.is_array(first):
        return arrays.shape_of(first) != ()
    return is_path(first) or not isinstance(first, (list, tuple, int, float, np.generic))


def read_file(value: Any, suffixes: Iterable[str]) -> tuple[bytes, str]:
    """A media file's content and its suffix in lower case."""
    path = Path(value).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValueError(
            f"{path} is not one of {', '.join(suffixes)}; convert it, or use log_artifact"
        )
    if not 0 < path.stat().st_size <= MAX_FILE_BYTES:
        raise ValueError(f"{path} is empty or over {MAX_FILE_BYTES >> 20} MiB; use log_artifact")
    return path.read_bytes(), path.suffix.lower()


def parts_of(value: Any) -> dict[str, Any]:
    """One item, or the items of a list or a mapping, by what goes after their key."""
    if isinstance(value, Mapping):
        return {str(part): item for part, item in value.items()}
    if is_gallery(value) and len(value) != 1:
        return {str(index): item for index, item in enumerate(value)}
    return {"": value[0] if is_gallery(value) else value}


def each(
    value: Any, captions: Captions, capture: Callable[[Any, str | None], PendingMedia]
) -> list[PendingMedia]:
    """Capture one item, or each item of a list or a mapping as a part of its own."""
    items = parts_of(value)
    if captions is None or isinstance(captions, str):
        texts = [captions] * len(items)
    elif len(items) == 1:
        texts = [" | ".join(map(str, captions))]  # One for each cell of a grid.
    elif len(captions) == len(items):
        texts = [None if caption is None else str(caption) for caption in captions]
    else:
        raise ValueError(f"it has {len(items)} items but {len(captions)} captions")
    return [
        dataclasses.replace(capture(item, caption), part=part or None)
        for (part, item), caption in zip(items.items(), texts, strict=True)
    ]
