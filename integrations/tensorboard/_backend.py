"""Frames a run's events as the records of one TensorBoard event file."""

from __future__ import annotations

import functools
import struct
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import Context, UnavailableError, for_shell
from runcast.events import Media, Point, Scalars, Status
from runcast.integrations._record_file import Hparams, RecordFileBackend
from runcast.integrations.tensorboard import _summaries
from runcast.integrations.tensorboard._remote import RemoteCopy

_MOST_TEMPLATES = 32
_MOST_TABLE_ROWS = 1000


class TensorBoardBackend(RecordFileBackend):
    """Writes `tensorboard/` in the run's folder.

    Args:
        log_dir: "." writes in the run's folder itself, unless another writer's files are there.
            A URL that fsspec opens gets a copy of the files. `{id}` in it is the run's id.

    Example::

        run = runcast.Run("tensorboard", project="digits")  # tensorboard --logdir runs
    """

    name = "tensorboard"
    identity_options = ("log_dir",)
    # Only the messages that make up the file's format. Any release may move its helpers.
    requires = (
        "google_crc32c",
        "tensorboard.compat.proto.event_pb2",
        "tensorboard.plugins.hparams.plugin_data_pb2",
        "tensorboard.plugins.pr_curve.plugin_data_pb2",
    )
    _file_name = "events.out.tfevents.{:06}.runcast"
    rebuilt_files = ("events.out.tfevents.*.runcast", "projector", "projector_config.pbtxt")
    _reserved = (_summaries.HPARAMS_TAG, "_hparams_/experiment", "_hparams_/session_end_info")
    _kinds = (
        events.Audio,
        events.Table,
        events.Histogram,
        events.PRCurve,
        events.Embedding,
        events.Graph,
    )

    def __init__(self, *, log_dir: str | None = None) -> None:
        if log_dir not in (None, ".") and "://" not in str(log_dir):
            raise ValueError(f'tensorboard: log_dir={log_dir!r} must be "." or a URL.')
        self._is_in_run_folder = log_dir == "."
        self._url = None if self._is_in_run_folder else log_dir
        self._copy: RemoteCopy | None = None

    def places(self) -> list[str]:
        return [self._url] if self._url else []

    def attach(self, flush: Callable[[], None]) -> bool:
        """fsspec's settings and registered file systems are those of the user's process."""
        return self._url is not None

    def open(self, context: Context) -> str:
        command = super().open(context)
        if self._url:
            url = self._url.replace("{id}", context.run.id)
            self._copy = RemoteCopy(self._folder, url, context.run.uid)
            return f"{self.name} --logdir {for_shell(url)}"
        if self._folder == context.run_dir:  # The folders above it may be anything.
            is_version = self._folder.name == context.run.id
            top = self._folder.parent if is_version else self._folder
            return f"{self.name} --logdir {for_shell(top)}"
        return command

    def flush(self) -> None:
        if self._copy:
            self._copy.update()

    def close(self, status: Status | None) -> None:
        super().close(status)
        self.flush()

    def _folder_for(self, context: Context) -> Path:
        """Beside another writer's file, the viewer would drop the points of one of the two."""
        top = context.run_dir
        ours = [path for glob in self.rebuilt_files for path in top.glob(glob)]
        others = set(top.glob("*tfevents*")).difference(ours)
        has_begun_here = any("tfevents" in path.name for path in ours)
        is_free = self._is_in_run_folder and not others and not context.folder.exists()
        if not (has_begun_here or is_free):
            return context.folder
        for link in filter(Path.is_symlink, ours):
            raise UnavailableError(f"{link} is a link, so nothing was written. Delete it")
        return top

    def _attach_to(self, context: Context, state: dict[str, Any]) -> None:
        import google_crc32c
        from tensorboard.compat.proto.event_pb2 import Event

        self._event_type, self._crc32c = Event, google_crc32c.value
        self._template = functools.lru_cache(_MOST_TEMPLATES)(_summaries.ScalarEvents)
        self._header = functools.lru_cache(_MOST_TEMPLATES)(self._new_header)
        super()._attach_to(context, state)

    def _frame(self, message: bytes) -> bytes:
        return self._header(len(message)) + message + self._checksum(message)

    def _new_header(self, size: int) -> bytes:
        length = struct.pack("<Q", size)
        return length + self._checksum(length)

    def _checksum(self, content: bytes) -> bytes:
        crc = self._crc32c(content)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    def _verbatim(self, text: str) -> str:
        return textwrap.indent(text, "    ")  # Text is shown as Markdown.

    def _preamble(self, time: float) -> bytes:
        version = self._event(Point(time, 0), file_version="brain.Event:2")
        # A start tells a running viewer to forget what it read from an older file of this run.
        start = self._event(Point(time, 0), session_log={"status": "START"})
        return self._frame(version) + self._frame(start)

    def _hparams(self, time: float, hparams: Hparams, metrics: list[str]) -> bytes:
        if not hparams:
            return self._event(Point(time, 0))
        return self._summary(
            Point(time, 0), _summaries.hparams(hparams, self._context.run.id, time)
        )

    def _scalars(self, rows: Iterable[Scalars], names: Sequence[str]) -> Iterator[bytes]:
        return self._template(*names).messages(rows)

    def _media(self, event: Media) -> Iterator[bytes]:
        match event:
            case events.Embedding():
                _summaries.add_embedding(self._folder, event, self._content)
            case events.Graph():
                yield self._event(event, graph_def=_summaries.graph(event))
            case events.Table():
                rows = self._forms.first_rows(event, event.rows, _MOST_TABLE_ROWS)
                yield self._summary(event, {"tag": event.key, **_summaries.table(event, rows)})
            case _:
                yield self._summary(
                    event, {"tag": event.key, **_summaries.of(event, self._content)}
                )

    def _rebuild(self, by_step: bool = False) -> None:
        (self._folder / _summaries.PROJECTOR_CONFIG).unlink(missing_ok=True)
        super()._rebuild(by_step)

    def _summary(self, event: Point, value: _summaries.Fields) -> bytes:
        return self._event(event, summary={"value": [value]})

    def _event(self, event: Point, **content: Any) -> bytes:
        message = self._event_type(wall_time=event.time, step=event.step, **content)
        return bytes(message.SerializeToString())
