"""Mirrors VisualDL's and tensorboardX's writers.

What is mirrored is the record that a call made, not its arguments. So each step, time, pixel and
bin is the one in the script's own log, and a call that the writer refuses is not reported.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from runcast._autolog.capture import Capture
from runcast._autolog.keys import Writer
from runcast._hooks.patches import Call
from runcast._logs.formats import Entry
from runcast._logs.tensorboard import TensorBoardFormat
from runcast._logs.visualdl import VisualDLFormat
from runcast._media import embeddings

_NULL_LISTENER = SimpleNamespace(add_event=lambda *args, **kwargs: None)


def writer_at(library: str, folder: Any) -> Writer:
    return Writer(library, _absolute(str(folder)))


@functools.cache
def _absolute(folder: str) -> str:
    """Cached, so that a writer stays the same one when the script changes its directory."""
    return os.path.abspath(folder)


def watch_visualdl(capture: Capture, visualdl: ModuleType) -> None:
    reader = VisualDLFormat()

    def recorded(call: Call) -> None:
        if capture.run.is_primary:
            file_writer, record = (*call.args, *call.kwargs.values())
            for entry in reader.entries(record):
                capture.mirror(writer_at("visualdl", file_writer.get_logdir()), entry)

    def drawn(call: Call) -> None:
        given = call.named()
        _log_graph(capture, writer_at("visualdl", given["self"].logdir), given["model"])

    capture.patches.after(visualdl.writer.record_writer.RecordFileWriter, "add_record", recorded)
    # It exports the model to a scratch folder, and that is no save of the user's.
    capture.patches.after(visualdl.LogWriter, "add_graph", drawn, family="models")


def watch_tensorboardx(capture: Capture, tensorboardx: ModuleType) -> None:
    reader, thread = TensorBoardFormat(), threading.local()

    @contextlib.contextmanager
    def adding(name: str, call: Call) -> Iterator[None]:
        """The call says what its records do not: which writer it is, and the tag as written."""
        records = thread.records = []
        try:
            yield
        finally:
            del thread.records
        if not capture.run.is_primary:
            return
        given = call.named()
        writer = writer_at("tensorboardX", given["self"].logdir)
        if name == "add_graph":
            _log_graph(capture, writer, given["model"])
            return
        if name == "add_hparams":
            records = [r for r in records if r.summary.value[0].HasField("simple_value")]
        entries = [entry for record in records for entry in reader.entries(record)]
        for entry in _as_written(name, given, entries):
            capture.mirror(writer, entry)

    def written(call: Call) -> None:
        if hasattr(thread, "records"):
            thread.records.append(call.args[1] if call.args[1:] else call.kwargs["event"])

    @contextlib.contextmanager
    def hidden_from_clearml(call: Call) -> Iterator[None]:
        """`Task.init` listens to each file writer through this attribute, and would report too."""
        file_writer = call.args[0]
        if hasattr(thread, "records") and hasattr(file_writer, "clearml"):
            capture.begin()
            if capture.shares_task:
                listener, file_writer.clearml = file_writer.clearml, _NULL_LISTENER
                try:
                    yield
                finally:
                    file_writer.clearml = listener
                return
        yield

    patches = capture.patches
    patches.after(tensorboardx.FileWriter, "add_event", written)
    patches.around(tensorboardx.FileWriter, "add_summary", hidden_from_clearml)
    for name in [name for name in vars(tensorboardx.SummaryWriter) if name.startswith("add_")]:
        around = functools.partial(adding, name)
        patches.around(tensorboardx.SummaryWriter, name, around, family="tensorboardX")


def _as_written(name: str, given: dict[str, Any], entries: list[Entry]) -> Iterator[Entry]:
    if name == "add_embedding":
        described = (given["metadata"], given["metadata_header"], given["label_img"])
        item = embeddings.capture(given["mat"], *described)
        yield Entry(0, int(given["global_step"] or 0), str(given["tag"]), item)
        return
    if name == "add_hparams":
        yield Entry(0, 0, "", dict(given["hparam_dict"]))
        keys = list(given["metric_dict"])
    elif name == "add_scalars":
        keys = [f"{given['main_tag']}/{tag}" for tag in given["tag_scalar_dict"]]
    else:
        keys = [given.get("tag")]
    # A writer that is told not to write makes no records.
    for key, entry in zip(keys, entries, strict=False):
        yield entry._replace(key=str(key))


def _log_graph(capture: Capture, writer: Writer, model: object) -> None:
    """Its layers only: running the model once more could change its state."""
    capture.begin().log_graph(capture.keys.of(writer, "graph"), model)
