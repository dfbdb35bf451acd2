"""Reads event files: the classic records of torch and tensorboardX, and TensorFlow 2's tensors.

`EventAccumulator` is not used: it holds a whole log in memory, and drops the points that a
restart overtook.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runcast import events
from runcast._logs import encoded_media
from runcast._logs.formats import DamagedError, Entry, LogFormat
from runcast._media.pending import PendingMedia

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
# By the number of a tensor's type: how its bytes are packed, and its field when they are not.
_TYPES = {
    1: ("<f4", "float_val"),
    2: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    9: ("<i8", "int64_val"),
}


class TensorBoardFormat(LogFormat):
    """TensorBoard's records. It owns the plug-in of each tag seen so far."""

    name = "tensorboard"
    file_mark = "tfevents"
    unread_files = "projector_config.pbtxt"

    def __init__(self) -> None:
        self._plugins: dict[str, str] = {}
        """Only a tag's first record need name its plug-in."""

    def records(self, file: Path) -> Iterator[Any]:
        from google_crc32c import value as crc32c
        from tensorboard.compat.proto.event_pb2 import Event

        left, damaged = file.stat().st_size, 0
        with file.open("rb") as stream:
            while left >= _HEADER.size:
                header = stream.read(_HEADER.size)
                length, expected = _HEADER.unpack(header)
                size = _HEADER.size + length + _CHECKSUM_BYTES
                if size > left or crc32c(header[:-_CHECKSUM_BYTES]) != _unmasked(expected):
                    break
                left -= size
                message = stream.read(length)
                stored = int.from_bytes(stream.read(_CHECKSUM_BYTES), "little")
                if crc32c(message) == _unmasked(stored):
                    yield Event.FromString(message)
                else:
                    damaged += size
        if damaged or left:
            raise DamagedError(damaged + left)

    def entries(self, record: Any) -> Iterator[Entry]:
        if record.graph_def:
            raise ValueError("runcast cannot import a serialised graph")
        for item in record.summary.value:
            if name := item.metadata.plugin_data.plugin_name:
                self._plugins[item.tag] = name
            plugin = self._plugins.get(item.tag, "")
            # torch and tensorboardX add this to the tag that they were given.
            key = item.tag.removesuffix("/text_summary") if plugin == "text" else item.tag
            values = _values(item, plugin)
            for index, value in enumerate(values):
                part = f"{key}/{index}" if len(values) > 1 else key
                yield Entry(record.wall_time, record.step, part, value)


def _unmasked(checksum: int) -> int:
    """An event file stores each CRC rotated, and with a constant added."""
    rotated = (checksum - 0xA282EAD8) & 0xFFFFFFFF
    return (rotated << 15 | rotated >> 17) & 0xFFFFFFFF


def _values(item: Any, plugin: str) -> list[Any]:
    kind, tensor = item.WhichOneof("value"), item.tensor
    if kind == "simple_value":
        return [item.simple_value]
    if kind == "image":
        return [encoded_media.image(item.image.encoded_image_string)]
    if kind == "audio":
        return [encoded_media.audio(item.audio.encoded_audio_string, item.audio.content_type)]
    if kind == "histo":
        return [_histogram(item.histo)]
    match plugin:
        case "scalars":
            return [float(_numbers(tensor).item())]
        case "text":
            return ["\n".join(line.decode(errors="replace") for line in tensor.string_val)]
        case "images":  # The width and the height come first.
            return [encoded_media.image(content) for content in tensor.string_val[2:]]
        case "audio":  # Each clip is followed by its label.
            return [encoded_media.audio(content) for content in tensor.string_val[::2]]
        case "histograms":
            left, right, counts = _numbers(tensor).reshape(-1, 3).T.tolist()
            return [encoded_media.histogram(counts, [*left[:1], *right])]
        case "pr_curves":
            true, false, *_ = _numbers(tensor).reshape(6, -1).tolist()
            return [encoded_media.curve(events.PRCurve, true, false)]
        case "hparams":
            return _hparams(item.metadata.plugin_data.content)
    raise ValueError(f"runcast cannot import TensorBoard's {plugin or kind}")


def _numbers(tensor: Any) -> NDArray[Any]:
    if tensor.dtype not in _TYPES:
        raise ValueError(f"runcast cannot read a tensor of type number {tensor.dtype}")
    packing, field = _TYPES[tensor.dtype]
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, packing)
    return np.array(getattr(tensor, field))


def _histogram(histo: Any) -> PendingMedia:
    """A bucket has only its right edge, and the outermost may reach to the largest float."""
    filled = np.flatnonzero(histo.bucket)
    first, stop = (filled[0], filled[-1] + 1) if filled.size else (0, len(histo.bucket))
    edges = [histo.min, *histo.bucket_limit][first : stop + 1]
    if len(edges) > 1 and histo.min < histo.max:
        edges[0] = histo.min if edges[0] < histo.min < edges[1] else edges[0]
        edges[-1] = histo.max if edges[-2] < histo.max < edges[-1] else edges[-1]
    return encoded_media.histogram(histo.bucket[first:stop], edges, (histo.sum, histo.sum_squares))


def _hparams(content: bytes) -> list[dict[str, Any]]:
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    given = HParamsPluginData.FromString(content).session_start_info.hparams
    typed = ((name, value, value.WhichOneof("kind")) for name, value in sorted(given.items()))
    return [{name: getattr(value, field) for name, value, field in typed if field}] if given else []
