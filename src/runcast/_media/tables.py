"""Tables: rows, columns or a DataFrame, as rows of plain cells."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import PIL.Image

from runcast._media import images, layers
from runcast._media.pending import EncodeContext, PendingMedia, items_of
from runcast._values import arrays
from runcast._values.fields import fields_of
from runcast._values.hparams import MAX_ARRAY, unused
from runcast._values.leaves import to_leaf
from runcast.events import Cell, Table

MAX_CELLS = 1_000_000
MAX_PICTURES = 10_000

_BYTES_PER_CELL = 50
_SMALLEST_PICTURE = 8
_PLAIN = (float, int, str, bool, type(None))
_HOW = "give it as a list of rows, a mapping of columns or a DataFrame"


def capture(
    value: Any, columns: Iterable[object] | None, guarding: layers.Guarding = nullcontext
) -> PendingMedia:
    names, rows = _split(value, None if columns is None else items_of(columns))
    _check_size(len(names), len(rows))
    pictures: dict[tuple[int, int], PendingMedia] = {}

    def cell_at(row: int, column: int, cell: Any) -> Cell:
        if type(cell) in _PLAIN or (picture := _picture_in(cell, guarding)) is None:
            return to_cell(cell)
        if len(pictures) == MAX_PICTURES:
            raise ValueError(f"it has over {MAX_PICTURES} pictures; log a sample of its rows")
        pictures[row, column] = picture
        return ""

    cells = [
        [cell_at(row, column, cell) for column, cell in enumerate(items_of(items))]
        for row, items in enumerate(rows)
    ]
    if uneven := [len(row) for row in cells if len(row) != len(names)]:
        raise ValueError(f"it has {len(names)} columns, but a row of {uneven[0]} cells")
    _empty_missing_text(cells)
    header: dict[str, None] = {}
    for name in names:
        levels = name if isinstance(name, tuple) else (name,)
        header[unused("/".join(str(to_cell(part)) for part in levels if part != ""), header)] = None

    def encode(context: EncodeContext) -> dict[str, Any]:
        stored = []
        for (row, column), picture in pictures.items():
            image = picture.encode(context)
            cells[row][column] = image["file"]
            stored.append({"row": row, "column": column, "image": image})
        return {"columns": list(header), "rows": cells, "pictures": stored}

    size = len(names) * len(rows) * _BYTES_PER_CELL + sum(p.size for p in pictures.values())
    return PendingMedia(Table, size, encode)


def to_cell(value: Any) -> Cell:
    if type(value) in (float, str, bool) or (type(value) is int and abs(value) < 2**63):
        return value  # type: ignore[no-any-return]
    if not arrays.is_array(value):
        return to_leaf(value)
    if (size := math.prod(arrays.shape_of(value))) > MAX_ARRAY:
        return str(arrays.to_numpy(value))
    items = arrays.to_list(value)
    if size != 1:
        return str(items)
    return to_cell(items[0]) if isinstance(items, list) else to_leaf(items)


def _picture_in(cell: Any, guarding: layers.Guarding) -> PendingMedia | None:
    if layers.is_described(cell):
        first, *others = layers.capture_each(guarding, **cell)
        if others:
            raise ValueError("a cell holds one picture; stack several into a batch")
        return first
    is_picture = isinstance(cell, PIL.Image.Image)
    if is_picture or (arrays.is_array(cell) and _is_picture(arrays.shape_of(cell))):
        return images.capture(cell, None)
    return None


def _is_picture(shape: tuple[int, ...]) -> bool:
    has_channels = len(shape) == 3 and bool({shape[0], shape[-1]} & set(images.CHANNEL_COUNTS))
    return has_channels and sorted(shape)[1] >= _SMALLEST_PICTURE


def _cells_of(column: Any) -> list[Any]:
    is_batch = arrays.is_array(column) and _is_picture(arrays.shape_of(column)[1:])
    return list(arrays.to_numpy(column)) if is_batch else items_of(column)


def _split(value: Any, names: list[object] | None) -> tuple[Sequence[object], Sequence[Any]]:
    if (columns := _columns_of(value)) is not None:
        if names is not None:
            known = dict(columns)
            if missing := [name for name in names if name not in known]:
                raise ValueError(
                    f"it has no column {missing[0]!r}; columns= picks from {list(known)}"
                )
            columns = [(name, known[name]) for name in names]
        return [name for name, _ in columns], _rows_of([column for _, column in columns])
    if arrays.is_array(value):
        _check_size(*arrays.shape_of(value))
    rows = items_of(value)
    # With `columns=`, a named tuple is a row like any other tuple.
    is_positional = not rows or (names is not None and isinstance(rows[0], tuple))
    if not is_positional and fields_of(rows[0], any_object=False) is not None:
        records = [dict(fields_of(row, any_object=True) or {}) for row in rows]
        names = names or list({name: None for record in records for name in record})
        return names, [[record.get(name) for name in names] for record in records]
    if rows and not _is_row(rows[0]):
        raise ValueError(_HOW)
    return names or range(len(items_of(rows[0])) if rows else 0), rows


def _columns_of(value: Any) -> list[tuple[object, Any]] | None:
    """None for a table that comes as rows."""
    kind = type(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(kind, "collect"):
        raise ValueError("it is a query that has not run; call its collect() first")
    if hasattr(kind, "to_frame"):  # A series.
        return _columns_of(value.to_frame())
    if hasattr(kind, "itercolumns"):  # Arrow.
        return list(zip(value.column_names, value.itercolumns(), strict=True))
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [(name, value[name]) for name in value.dtype.names]
    if not arrays.is_data_frame(value):
        return None
    if not hasattr(value, "index"):
        return [(name, value[name]) for name in value.columns]
    if value.index.name is not None or value.index.dtype.kind != "i":
        value = value.reset_index(allow_duplicates=True)  # The index says something.
    return list(value.items())


def _rows_of(columns: Sequence[Any]) -> Sequence[Any]:
    if not all(map(_is_row, columns)):
        raise ValueError(_HOW)
    sizes = {len(c) if hasattr(c, "__len__") else arrays.shape_of(c)[0] for c in columns}
    if len(sizes) > 1:
        raise ValueError("its columns differ in length")
    _check_size(len(columns), *sizes)
    return list(zip(*map(_cells_of, columns), strict=True))


def _is_row(value: object) -> bool:
    return arrays.is_array(value) or (hasattr(value, "__len__") and not isinstance(value, str))


def _check_size(*sides: int) -> None:
    if math.prod(sides[:2]) > MAX_CELLS:
        raise ValueError(f"it has over {MAX_CELLS} cells; save it and use log_artifact")


def _empty_missing_text(rows: list[list[Cell]]) -> None:
    """pandas marks a gap with NaN also among text. Among numbers, NaN stays what it is."""
    for index, column in enumerate(zip(*rows, strict=True)):
        kinds = {type(cell) for cell in column if cell == cell}
        if kinds & {str, bool} and not kinds & {int, float}:
            for row in rows:
                row[index] = row[index] if row[index] == row[index] else None
