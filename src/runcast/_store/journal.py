"""The append-only file of a run's events.

A record is a four-byte marker, the payload's length and its CRC-32, then the payload: a msgpack
array of the event's kind and fields. Each record is appended with one `write`, so a killed process
can tear only its last one. A reader steps over a torn or damaged record by looking for the next
marker, which no UTF-8 text can contain. Nothing read is ever executed.
"""

from __future__ import annotations

import dataclasses
import operator
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack

from runcast import events
from runcast._store.digests import with_saved_digests
from runcast._store.folder import RunFolder
from runcast.events import Event, Scalars, Upload

MAX_RECORD_BYTES = 64 << 20

_MARKER = b"\xc1\xffRC"
_HEADER = struct.Struct("<4sII")
_SEARCH_BYTES = 1 << 16
_ATTACHED = "attached"

# These names, and the order of each event's fields, are the format: add to them, never change them.
_KINDS: dict[str, type[Event]] = {
    "start": events.Start,
    "source": events.Source,
    "end": events.End,
    "hparams": events.Hparams,
    "console": events.Console,
    "scalars": events.Scalars,
    "text": events.Text,
    "image": events.Image,
    "checkpoint": events.Checkpoint,
    "rewind": events.Rewind,
    "bookmark": events.Bookmark,
    "video": events.Video,
    "audio": events.Audio,
    "plot": events.Plot,
    "embedding": events.Embedding,
    "table": events.Table,
    "histogram": events.Histogram,
    "pr_curve": events.PRCurve,
    "roc_curve": events.ROCCurve,
    "confusion_matrix": events.ConfusionMatrix,
    "graph": events.Graph,
    "artifact": events.Artifact,
    "input_model": events.InputModel,
    "failure": events.Failure,
    "system": events.SystemSample,
    "definition": events.MetricDefinition,
    "summary": events.Summary,
    "relabel": events.Relabel,
    "arguments": events.Arguments,
    "fork": events.Fork,
    "alert": events.Alert,
}
_FIELDS = {
    kind: [field.name for field in dataclasses.fields(kind) if not field.kw_only]
    for kind in _KINDS.values()
}
_LAYOUTS = {kind: (name, operator.attrgetter(*_FIELDS[kind])) for name, kind in _KINDS.items()}
_READERS = {name: (kind, 1 + len(_FIELDS[kind])) for name, kind in _KINDS.items()}
_EVENT_CODE, _KIND_CODE = 0, 1
_set_time, _set_position, _set_attached, _set_step, _set_values, _set_axes = (
    getattr(Scalars, field.name).__set__ for field in dataclasses.fields(Scalars)
)

LAYOUT = {name: _FIELDS[kind] for name, kind in _KINDS.items()}
"""The kinds and fields that this release knows."""

fillers: dict[Path, Callable[[int, int], int]] = {}
"""For a journal that is fetched as it is read: gets a range, and says where its bytes end."""


class _Packers(threading.local):
    """One packer for each thread, since a packer has a buffer."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(unicode_errors="backslashreplace").pack


_packers = _Packers()


def encode(event: Event) -> bytes:
    name, fields_of = _LAYOUTS[type(event)]
    # In the same record, so that no kill can part an event from the note that it is merged.
    source = (_ATTACHED, *event.attached) if event.attached else ()
    return _frame(_packers.pack((*source, name, *fields_of(event))))


def encode_scalars(time: float, step: int, values: dict[str, float]) -> bytes:
    """As `encode`, without the cost of building the event."""
    return _frame(_packers.pack(("scalars", time, step, values)))


def _frame(payload: bytes) -> bytes:
    if len(payload) > MAX_RECORD_BYTES:
        raise ValueError(f"it is over {MAX_RECORD_BYTES >> 20} MiB; log it in smaller parts")
    return _HEADER.pack(_MARKER, len(payload), zlib.crc32(payload)) + payload


def pack(data: Any) -> bytes:
    """Plain data, events and kinds of events, for `unpack`, which gives lists as tuples."""
    return bytes(msgpack.packb(data, default=_to_extension))


def unpack(content: bytes) -> Any:
    return msgpack.unpackb(content, ext_hook=_from_extension, use_list=False)


def _to_extension(value: Event | type[Event]) -> msgpack.ExtType:
    if isinstance(value, type):
        return msgpack.ExtType(_KIND_CODE, _LAYOUTS[value][0].encode())
    payload = encode(value)[_HEADER.size :]
    return msgpack.ExtType(_EVENT_CODE, msgpack.packb((payload, value.position)))


def _from_extension(code: int, content: bytes) -> Event | type[Event] | None:
    return _KINDS[content.decode()] if code == _KIND_CODE else _decode(*msgpack.unpackb(content))


def make_durable(path: Path) -> None:
    """Have everything that any process appended so far survive a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def filled(path: Path, start: int, stop: int) -> int:
    """Call it before reading a range. Returns where the range ends."""
    return fillers[path](start, stop) if path in fillers else stop


def read_events(path: Path, start: int = 0, stop: int | None = None) -> Iterator[Event]:
    """Yield the intact events between two positions. A record still being written is left out."""
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return
    with file:
        size = os.fstat(file.fileno()).st_size
        stop = filled(path, start, size if stop is None else min(stop, size))
        position = file.seek(start)
        # It runs once for each record, where every call or lookup shows.
        read, size, unpack_header, crc32 = file.read, _HEADER.size, _HEADER.unpack, zlib.crc32
        while position + size < stop and len(header := read(size)) == size:
            marker, length, checksum = unpack_header(header)
            end = position + size + length
            if not (
                marker == _MARKER
                and 0 < length <= MAX_RECORD_BYTES
                and end <= stop
                and crc32(payload := read(length)) == checksum
            ):
                position = file.seek(_next_marker(file, position + 1, stop))
            elif type(event := _decode(payload, position := end)) is Scalars:
                yield event
            elif isinstance(event, Upload):
                yield with_saved_digests(RunFolder(path.parent), event)
            elif event:
                yield event


def read_batches(path: Path, start: int, stop: int | None, size: int) -> Iterator[list[Event]]:
    """As `read_events`, in lists that each end once they span `size` bytes."""
    batch: list[Event] = []
    for event in read_events(path, start, stop):
        batch.append(event)
        if event.position - start >= size:
            yield batch
            batch, start = [], event.position
    if batch:
        yield batch


def read_event_ending_at(path: Path, position: int) -> Event | None:
    """None if no intact record ends there."""
    for size in (1 << 8, 1 << 12, 1 << 16, 1 << 20, MAX_RECORD_BYTES + _HEADER.size):
        for event in read_events(path, max(0, position - size), position):
            if event.position == position:
                return event
    return None


def _next_marker(file: BinaryIO, start: int, stop: int) -> int:
    for offset in range(start, stop, _SEARCH_BYTES):
        file.seek(offset)
        found = file.read(min(_SEARCH_BYTES, stop - offset) + len(_MARKER) - 1).find(_MARKER)
        if found >= 0:
            return offset + found
    return stop


def _decode(payload: bytes, position: int) -> Event | None:
    try:
        record = msgpack.unpackb(payload)
        if record[0] == "scalars" and len(record) == 4:
            # Nearly every record is one, and a frozen dataclass's `__init__` takes twice as long.
            row = object.__new__(Scalars)
            _set_time(row, record[1])
            _set_step(row, record[2])
            _set_values(row, record[3])
            _set_axes(row, None)
            _set_position(row, position)
            _set_attached(row, None)
            return row
        attached = None
        if record[0] == _ATTACHED:
            attached, record = (str(record[1]), int(record[2])), record[3:]
        kind, length = _READERS[record[0]]
        return kind(*record[1:length], position=position, attached=attached)
    except (ValueError, TypeError, LookupError):
        return None
