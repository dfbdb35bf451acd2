"""Reads what VisualDL's `LogWriter` writes.

Its `LogReader` is not used: it samples a folder, reads only its last file, and fails on a torn one.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runcast import events
from runcast._logs import encoded_media
from runcast._logs.formats import DamagedError, Entry, LogFormat
from runcast._media import embeddings
from runcast._media.pending import PendingMedia

_LENGTH = struct.Struct("<Q")


class VisualDLFormat(LogFormat):
    """VisualDL's records. It has no state."""

    name = "visualdl"
    file_mark = "vdlrecords"
    unread_files = "vdlgraph*"

    def records(self, file: Path) -> Iterator[Any]:
        from google.protobuf.message import DecodeError
        from visualdl.proto.record_pb2 import Record

        left, damaged = file.stat().st_size, 0
        with file.open("rb") as stream:
            while left >= _LENGTH.size:
                [length] = _LENGTH.unpack(stream.read(_LENGTH.size))
                if length > left - _LENGTH.size:
                    break
                left -= _LENGTH.size + length
                try:
                    yield Record.FromString(stream.read(length))
                except DecodeError:
                    damaged += length
        if damaged or left:
            raise DamagedError(damaged + left)

    def entries(self, record: Any) -> Iterator[Entry]:
        for item in record.values:
            kind, time = item.WhichOneof("one_value"), item.timestamp / 1000
            if kind == "tag_value":  # One curve of `add_scalars`.
                yield Entry(time, item.id, f"{item.tag}/{item.tag_value.tag}", item.tag_value.value)
            elif kind not in (None, "meta_data"):
                yield Entry(time, item.id, item.tag, _value(kind, getattr(item, kind)))


def _value(kind: str, content: Any) -> float | str | PendingMedia | dict[str, Any]:
    match kind:
        case "value":
            return float(content)
        case "text":
            return str(content.encoded_text_string)
        case "image":
            return encoded_media.image(content.encoded_image_string)
        case "audio":
            return encoded_media.audio(content.encoded_audio_string, content.content_type)
        case "histogram":
            return encoded_media.histogram(content.hist, content.bin_edges)
        case "pr_curve":
            return encoded_media.curve(events.PRCurve, content.TP, content.FP)
        case "roc_curve":
            return encoded_media.curve(events.ROCCurve, content.TP, content.FP)
        case "embeddings":
            vectors = [list(item.vectors) for item in content.embeddings]
            labels = [list(item.label) for item in content.embeddings]
            return embeddings.capture(vectors, labels, list(content.label_meta) or None, None)
        case "hparam":
            typed = ((info, info.WhichOneof("type")) for info in content.hparamInfos)
            return {info.name: field and getattr(info, field) for info, field in typed}
    raise ValueError(f"runcast cannot import VisualDL's {kind}")
