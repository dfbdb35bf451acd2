"""Frames a run's events as the records of one VisualDL log file.

Its `LogWriter` is not used: it hangs the caller once its thread has died, yields nothing readable
after a full disk, and costs many times the CPU.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import OWN_PREFIX, Context
from runcast.events import Media, Point, Scalars
from runcast.integrations._common import write_json
from runcast.integrations._record_file import Hparams, RecordFileBackend

_HPARAM_TAG = "hparam"
_METADATA_TAG = "meta_data_tag"


class VisualDLBackend(RecordFileBackend):
    """Writes `visualdl/` in the run's folder. It has no options.

    Example::

        run = runcast.Run("visualdl", project="digits")  # visualdl --logdir runs
    """

    name = "visualdl"
    requires = ("visualdl.proto.record_pb2",)
    _file_name = "vdlrecords.{:06}.log"
    rebuilt_files = (f"vdlrecords.{'[0-9]' * 6}.log", f"vdlgraph.{'[0-9]' * 15}.log")
    _reserved = (_HPARAM_TAG, _METADATA_TAG)
    _rebuilds_on = (events.Rewind, events.Relabel)  # The head of the file has the name.
    _kinds = (
        events.Audio,
        events.Histogram,
        events.PRCurve,
        events.ROCCurve,
        events.Embedding,
        events.Graph,
    )

    def _attach_to(self, context: Context, state: dict[str, Any]) -> None:
        from visualdl.proto.record_pb2 import Record

        self._record_type = Record
        super()._attach_to(context, state)

    def _clean(self, key: str) -> str:
        # The reader spells a slash as `%`, so a real one gives way to the full-width sign.
        return key.replace("%", "\N{FULLWIDTH PERCENT SIGN}")

    def _frame(self, message: bytes) -> bytes:
        return struct.pack("<Q", len(message)) + message

    def _retire(self, path: Path) -> None:
        # A running viewer goes on opening each file that it has seen, and fails if one is gone.
        path.write_bytes(b"")

    def _preamble(self, time: float) -> bytes:
        return self._frame(self._metadata(time))

    def _hparams(self, time: float, hparams: Hparams, metrics: list[str]) -> bytes:
        if not hparams:
            return self._metadata(time)
        hparam = {
            "name": self._context.run.id,
            "hparamInfos": [{"name": name, **_typed(value)} for name, value in hparams.items()],
            "metricInfos": [{"name": name, "float_value": 0} for name in metrics],
        }
        return self._record(Point(time, 1), _HPARAM_TAG, hparam=hparam)

    def _scalars(self, rows: Iterable[Scalars], names: Sequence[str]) -> Iterator[bytes]:
        # The reader takes only the first value of a record.
        record = self._record_type()
        point = record.values.add()
        for row in rows:
            point.id, point.timestamp = row.step, round(row.time * 1000)
            for point.tag, point.value in zip(names, row.values.values(), strict=True):
                yield record.SerializeToString()

    def _media(self, event: Media) -> Iterator[bytes]:
        tag = event.key
        match event:
            case events.Text():
                yield self._record(event, tag, text={"encoded_text_string": event.text})
            case events.Image():
                image = {"encoded_image_string": self._content(event.file)}
                yield self._record(event, tag, image=image)
            case events.Audio():
                sound = {"encoded_audio_string": self._content(event.file)}
                yield self._record(event, tag, audio={**sound, "content_type": event.content_type})
            case events.Histogram():
                bins = {"hist": event.counts, "bin_edges": event.edges}
                yield self._record(event, tag, histogram=bins)
            case events.PRCurve():
                curve = {**_counts(event), "precision": event.precision, "recall": event.recall}
                yield self._record(event, tag, pr_curve=curve)
            case events.ROCCurve():
                curve = {**_counts(event), "tpr": event.recall, "fpr": event.false_positive_rate}
                yield self._record(event, tag, roc_curve=curve)
            case events.Embedding():
                yield self._embedding(event)
                for sheet in self._forms.thumbnails_of(event):
                    yield from self._media(sheet)
            case events.Graph():
                # The viewer takes the last-sorting file, and reads a file only once.
                write_json(self._folder / f"vdlgraph.{event.position:015}.log", _graph(event))

    def _embedding(self, event: events.Embedding) -> bytes:
        vectors = self._context.vectors(event)
        pairs = zip(event.labels, vectors.tolist(), strict=True)
        content = {
            "embeddings": [{"label": labels, "vectors": vector} for labels, vector in pairs],
            "label_meta": event.label_names if len(event.label_names) > 1 else [],
        }
        # The viewer shows only a tag's first embedding, so each step has a tag of its own.
        tag = f"{OWN_PREFIX}embeddings/{event.key}/{event.step}"
        return self._record(event, tag, embeddings=content)

    def _metadata(self, time: float) -> bytes:
        # The viewer would show the start of the folder's path, which all runs share. It merges
        # runs with one label, so the id is a part of it.
        run = self._context.run
        label = f"{run.name} ({run.project}/{run.id})" if run.name else f"{run.id} ({run.project})"
        return self._record(Point(time, 0), _METADATA_TAG, meta_data={"display_name": label})

    def _record(self, event: Point, tag: str, **content: Any) -> bytes:
        record = self._record_type()
        record.values.add(id=event.step, tag=tag, timestamp=round(event.time * 1000), **content)
        return bytes(record.SerializeToString())


def _typed(value: bool | int | float | str) -> dict[str, Any]:
    if isinstance(value, (bool, str)):
        return {"string_value": str(value)}
    return {"int_value" if isinstance(value, int) else "float_value": value}


def _counts(curve: events.Curve) -> dict[str, list[int]]:
    counts = {
        "TP": curve.true_positives,
        "FP": curve.false_positives,
        "TN": curve.true_negatives,
        "FN": curve.false_negatives,
    }
    return {name: list(map(round, values)) for name, values in counts.items()}


def _graph(event: events.Graph) -> dict[str, Any]:
    """In the form of VisualDL's own exporter, which cannot read the models of Paddle 3."""
    nodes = [
        {
            "name": f"/{node['name']}",
            "show_name": node["name"],
            "type": {"Input": "feed", "Output": "fetch"}.get(node["operation"], node["operation"]),
            "attrs": {"parameters": node["parameters"]},
            "attr_types": {"parameters": "LONG"},
            "input_vars": {"X": node["inputs"]},
            "output_vars": {"Out": [node["name"]]},
            "is_leaf_node": True,
            "children_node": [],
            "parent_node": "/",
        }
        for node in event.nodes
    ]
    root = {**nodes[0], "name": "/", "type": "", "is_leaf_node": False}
    root.update(input_vars={}, output_vars={}, children_node=[node["name"] for node in nodes])
    values = [
        {
            "name": node["name"],
            "shape": node["shape"],
            "dtype": "",
            "persistable": False,
            "from_node": f"/{node['name']}",
            "to_nodes": [],
        }
        for node in event.nodes
    ]
    return {"version": "1.0.0", "nodes": [root, *nodes], "vars": values, "edges": []}
