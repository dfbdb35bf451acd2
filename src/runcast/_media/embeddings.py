"""Embeddings: vectors with their labels, and their thumbnails on one sheet."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runcast._media import images, tables
from runcast._media.pending import EncodeContext, PendingMedia, items_of, numbers_of
from runcast.events import Embedding

MAX_NUMBERS = 1 << 24
MAX_SHEET_SIDE = 8192

_STORED_TYPE = "<f4"


def capture(
    value: Any, labels: Any, label_names: Iterable[object] | None, thumbnails: Any
) -> PendingMedia:
    vectors = numbers_of(value)
    if vectors.ndim < 2 or not 0 < vectors.size <= MAX_NUMBERS:
        raise ValueError(
            f"it has shape {vectors.shape}; give N vectors, {MAX_NUMBERS} numbers at most"
        )
    if not np.isfinite(vectors).all():
        raise ValueError("it holds NaN or inf, which a projector cannot show")
    count = len(vectors)
    given = items_of(range(count) if labels is None else labels)
    cells = (item if isinstance(item, (list, tuple)) else [item] for item in given)
    rows = [[str(tables.to_cell(cell)) for cell in row] for row in cells]
    batch = None if thumbnails is None else images.snapshot(thumbnails, None)
    for noun, items in (("labels", rows), ("thumbnails", batch)):
        if items is not None and len(items) != count:
            raise ValueError(f"it has {count} vectors but {len(items)} {noun}")
    default_names = ["label", *(f"label {number}" for number in range(2, len(rows[0]) + 1))]
    names = default_names if label_names is None else [str(name) for name in label_names]
    if any(len(row) != len(names) for row in rows):
        raise ValueError(f"each vector needs one label for each of {names}")
    side = math.ceil(math.sqrt(count))
    if batch is not None and side * max(batch.shape[1:3]) > MAX_SHEET_SIDE:
        raise ValueError(
            f"its thumbnails together are over {MAX_SHEET_SIDE} pixels wide or high; shrink them"
        )

    def encode(context: EncodeContext) -> dict[str, Any]:
        file = context.store(vectors.astype(_STORED_TYPE).tobytes(), ".f32")
        fields: dict[str, Any] = {"file": file, "label_names": names, "labels": rows}
        if batch is not None:
            sheet = images.grid(images.to_pixels(batch, None, context), side, side)
            fields["thumbnails"] = images.stored(sheet, context)["file"]
            fields["thumbnail_size"] = [batch.shape[2], batch.shape[1]]
        return fields

    return PendingMedia(Embedding, vectors.nbytes + (0 if batch is None else batch.nbytes), encode)


def load_vectors(event: Embedding, content: bytes) -> NDArray[np.float32]:
    return np.frombuffer(content, _STORED_TYPE).reshape(len(event.labels), -1)
