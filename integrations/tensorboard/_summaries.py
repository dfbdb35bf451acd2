"""Media as TensorBoard takes it: the classic summaries that torch writes, and projector files."""

from __future__ import annotations

import array
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import replacing, text_of

Fields = dict[str, Any]

HPARAMS_TAG = "_hparams_/session_start_info"

_MARKUP = re.compile(r"[\\`*_\[\]<>&|]")
PROJECTOR_CONFIG = "projector_config.pbtxt"
_FLOAT_BYTES = 4
_VALUE_TAG = 0x15
_MARK = -3.4028234663852886e38
"""Its bytes begin with FF FF, which no name in UTF-8 holds."""


class ScalarEvents:
    """Encodes rows with the same names as protobuf would, by packing values into a template."""

    def __init__(self, *names: str) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        items = [{"tag": name, "simple_value": _MARK} for name in names]
        template = Event(summary={"value": items}).SerializeToString()
        between = template.split(struct.pack("<Bf", _VALUE_TAG, _MARK))[:-1]
        self._parts: list[Any] = [x for part in between for x in (part + bytes([_VALUE_TAG]), 0)]
        self._pack = struct.Struct("<" + "".join(f"{len(part) + 1}sf" for part in between)).pack
        self._head = Event()

    def messages(self, rows: Iterable[events.Scalars]) -> Iterator[bytes]:
        head, parts, pack = self._head, self._parts, self._pack
        for row in rows:
            head.wall_time, head.step = row.time, row.step
            parts[1::2] = row.values.values()
            try:
                summary = pack(*parts)
            except OverflowError:  # A cast makes such values infinite, as protobuf does.
                parts[1::2] = array.array("f", parts[1::2])
                summary = pack(*parts)
            yield head.SerializeToString() + summary


def of(event: events.Media, content_of: Callable[[str], bytes]) -> Fields:
    match event:
        case events.Image():
            size = {"width": event.width, "height": event.height, "colorspace": event.channels}
            return {"image": {**size, "encoded_image_string": content_of(event.file)}}
        case events.Audio():
            sound = content_of(event.file)
            return {"audio": {"encoded_audio_string": sound, "content_type": event.content_type}}
        case events.Histogram():
            return _histogram(event)
        case events.PRCurve():
            return _pr_curve(event)
    assert isinstance(event, events.Text)
    return _text(event.text)


def hparams(values: Mapping[str, object], run: str, time: float) -> Fields:
    """With no experiment record, the viewer offers each of the run's scalars as a metric."""
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    data = HParamsPluginData(session_start_info={"group_name": run, "start_time_secs": time})
    for name, value in values.items():
        kind = {bool: "bool_value", str: "string_value"}.get(type(value), "number_value")
        setattr(data.session_start_info.hparams[name], kind, value)
    # A map's order differs from one process to the next, and `verify` compares the bytes.
    plugin = {"plugin_name": "hparams", "content": data.SerializeToString(deterministic=True)}
    empty = {"dtype": "DT_FLOAT", "tensor_shape": _shape(0)}
    return {"tag": HPARAMS_TAG, "metadata": {"plugin_data": plugin}, "tensor": empty}


def _text(content: str) -> Fields:
    tensor = {"dtype": "DT_STRING", "tensor_shape": _shape(1), "string_val": [content.encode()]}
    return {"metadata": {"plugin_data": {"plugin_name": "text"}}, "tensor": tensor}


def table(event: events.Table, rows: list[list[events.Cell]]) -> Fields:
    """Text is shown as Markdown, so the cells' own markup is spelt as entities."""

    def line(cells: Any) -> str:
        plain = (_MARKUP.sub(lambda found: f"&#{ord(found[0])};", text_of(cell)) for cell in cells)
        return f"| {' | '.join(plain)} |"

    return _text("\n".join(map(line, [event.columns, ["---"] * len(event.columns), *rows])))


def _histogram(event: events.Histogram) -> Fields:
    ends = {"min": event.edges[0], "max": event.edges[-1]}
    sums = {"num": sum(event.counts), "sum": event.total, "sum_squares": event.total_of_squares}
    # A bucket has only its right edge, so an empty one gives the first its left edge.
    return {"histo": {**ends, **sums, "bucket_limit": event.edges, "bucket": [0, *event.counts]}}


def _pr_curve(event: events.PRCurve) -> Fields:
    from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

    rows = (
        *(event.true_positives, event.false_positives, event.true_negatives, event.false_negatives),
        *(event.precision, event.recall),
    )
    count = len(event.thresholds)
    values = [value for row in rows for value in row]
    content = PrCurvePluginData(num_thresholds=count).SerializeToString()
    plugin = {"plugin_name": "pr_curves", "content": content}
    return {
        "metadata": {"display_name": event.key, "plugin_data": plugin},
        "tensor": {"dtype": "DT_FLOAT", "tensor_shape": _shape(6, count), "float_val": values},
    }


def graph(event: events.Graph) -> bytes:
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    def path(name: str) -> str:
        # The viewer groups nodes by slashes, and reads a colon as the number of a result.
        return name.replace(".", "/").replace(":", "_")

    nodes = [
        {
            "name": path(node["name"]),
            "op": node["operation"],
            "input": list(map(path, node["inputs"])),
            "attr": {
                "parameters": {"i": node["parameters"]},
                "_output_shapes": {"list": {"shape": [_shape(*node["shape"])]}},
            },
        }
        for node in event.nodes
    ]
    return bytes(GraphDef(node=nodes).SerializeToString())


def _shape(*sizes: int) -> Fields:
    return {"dim": [{"size": size} for size in sizes]}


def add_embedding(
    folder: Path, event: events.Embedding, content_of: Callable[[str], bytes]
) -> None:
    """Adding an embedding again, as a replay does, replaces it."""
    from google.protobuf import text_format
    from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

    def put(suffix: str, content: bytes) -> str:
        # The projector reads nothing outside the log folder, so these are copies.
        name = f"projector/{event.position}{suffix}"
        (folder / name).parent.mkdir(exist_ok=True)
        with replacing(folder / name) as file:
            file.write(content)
        return name

    config, name = ProjectorConfig(), f"{event.key}:{event.step}"
    if (folder / PROJECTOR_CONFIG).exists():
        text_format.Parse((folder / PROJECTOR_CONFIG).read_bytes(), config)
    config = ProjectorConfig(embeddings=[e for e in config.embeddings if e.tensor_name != name])
    vectors, count = content_of(event.file), len(event.labels)
    entry = config.embeddings.add(
        tensor_name=name,
        tensor_path=put(".bytes", vectors),
        tensor_shape=[count, len(vectors) // count // _FLOAT_BYTES],
        metadata_path=put(".tsv", _labels(event)),
    )
    if event.thumbnails and event.thumbnail_size:
        entry.sprite.image_path = put(".png", content_of(event.thumbnails))
        entry.sprite.single_image_dim.extend(event.thumbnail_size)
    with replacing(folder / PROJECTOR_CONFIG) as file:
        file.write(text_format.MessageToBytes(config))


def _labels(event: events.Embedding) -> bytes:
    """Only several columns have a header, and the projector skips an empty line."""
    rows = [event.label_names, *event.labels] if len(event.label_names) > 1 else event.labels
    lines = ("\t".join(" ".join(cell.split()) or "-" for cell in row) + "\n" for row in rows)
    return "".join(lines).encode()
