"""VisualDL, written as its own protobuf records.

Its `LogWriter` is not used: it hangs the caller once its thread has died, yields nothing readable
after a full disk, and costs many times the CPU.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runcast import events
from runcast._values.names import Names
from runcast.backend import Context
from runcast.events import Point
from runcast.integrations._record_file import Hparams, RecordFileBackend

__all__ = ["VisualDLBackend"]

_HPARAM_TAG = "hparam"
_METADATA_TAG = "meta_data_tag"


class VisualDLBackend(RecordFileBackend):
    """Writes `visualdl/` in the run's folder. It has no options."""

    name = "visualdl"
    requires = ("visualdl.proto.record_pb2",)
    file_name = "vdlrecords.{:06}.log"

    def open(self, context: Context) -> str:
        from visualdl.proto.record_pb2 import Record

        self._record_type = Record
        return super().open(context)

    def _names_for(self, context: Context) -> Names:
        # The reader spells a slash as `%`, so a real one gives way to the full-width sign.
        return Names(
            context.series,
            clean=lambda kind, key: key.replace("%", "\N{FULLWIDTH PERCENT SIGN}"),
            reserved=(_HPARAM_TAG, _METADATA_TAG),
        )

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

    def _scalars(self, event: Point, values: Mapping[str, float]) -> Iterator[bytes]:
        # The reader takes only the first value of a record.
        return (self._record(event, name, value=value) for name, value in values.items())

    def _text(self, event: Point, name: str, text: str) -> bytes:
        return self._record(event, name, text={"encoded_text_string": text})

    def _image(self, event: events.Image, name: str, png: bytes) -> bytes:
        return self._record(event, name, image={"encoded_image_string": png})

    def _metadata(self, time: float) -> bytes:
        return self._record(Point(time, 0), _METADATA_TAG, meta_data={})

    def _record(self, event: Point, tag: str, **content: Any) -> bytes:
        record = self._record_type()
        record.values.add(id=event.step, tag=tag, timestamp=round(event.time * 1000), **content)
        return bytes(record.SerializeToString())


def _typed(value: bool | int | float | str) -> dict[str, Any]:
    if isinstance(value, (bool, str)):
        return {"string_value": str(value)}
    return {"int_value" if isinstance(value, int) else "float_value": value}
