"""The base of the trackers that read one file of protobuf records: VisualDL and TensorBoard.

Records are appended a batch at a time, and the file's size is kept with the cursor. Whatever a
kill or a full disk leaves beyond that size is cut off, so each point is in the file exactly once.

Both viewers show only the first hyperparameter record. It has a padded slot at the head of the
file and is overwritten in place. A rewind, steps out of order or an outgrown slot has the file
rebuilt from the journal, under a later name, which is what makes a running viewer read it.
"""

from __future__ import annotations

import array
import copy
import itertools
import json
import os
import re
import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, cast

import numpy as np

from runcast import events
from runcast.backend import OWN_PREFIX, Backend, Context, SeriesNames, for_shell, replacing
from runcast.events import Event, Media, Scalars, Status
from runcast.integrations._common import record_of, table_of

_LENGTH_BYTES = 8
_MOST_ROWS = 256
_SMALLEST_SLOT = 8 << 10
# Protobuf readers skip a field that they do not know. This is field 1000, a string of bytes.
_PADDING_TAG = b"\xc2\x3e"
_PADDING_LENGTH_BYTES = 4

_SUMMARY_PREFIX = f"{OWN_PREFIX}summary/"

Hparams = Mapping[str, bool | int | float | str]


class RecordFileBackend(Backend):
    """Owns one viewer's file, which only the backend's thread writes."""

    _file_name: ClassVar[str]
    """A pattern for `str.format`, in which a higher number sorts later."""
    _kinds: ClassVar[tuple[type[Media], ...]]
    """What the viewer shows beside text and images."""
    _reserved: ClassVar[tuple[str, ...]]
    """The tags that the viewer uses itself."""
    _rebuilds_on: ClassVar[tuple[type[Event], ...]] = (events.Rewind,)
    _is_attached = False

    @abstractmethod
    def _frame(self, message: bytes) -> bytes: ...

    @abstractmethod
    def _preamble(self, time: float) -> bytes:
        """The records before the slot."""

    @abstractmethod
    def _hparams(self, time: float, hparams: Hparams, metrics: list[str]) -> bytes: ...

    @abstractmethod
    def _scalars(self, rows: Iterable[Scalars], names: Sequence[str]) -> Iterable[bytes]:
        """The messages for rows whose values have these names here, in this order."""

    @abstractmethod
    def _media(self, event: Media) -> Iterator[bytes]:
        """The messages for text, an image or one of `_kinds`. Its key is its name here."""

    def _clean(self, key: str) -> str:
        """Rewrites what the viewer forbids in a key."""
        return key

    def _folder_for(self, context: Context) -> Path:
        return context.folder

    def _attach_to(self, context: Context, state: dict[str, Any]) -> None:
        """A subclass imports its SDK here."""
        self._context, self._state = context, state
        self._folder = self._folder_for(context)
        self._names = SeriesNames(
            lambda: context.series, clean=lambda _, key: self._clean(key), reserved=self._reserved
        )
        self._forms = context.forms(*self._kinds)
        self._position = context.position
        self._slot = b""
        self._slot_inputs: object = None
        self._has_rebuilt = False
        self._order = _StepOrder(state)
        self._is_attached = True

    def works_in_another_process(self) -> bool:
        return True

    def open(self, context: Context) -> str:
        self._attach_to(context, context.state)
        self._folder.mkdir(exist_ok=True)
        if self._has_file and self._path.stat().st_size >= self._state["size"]:
            os.truncate(self._path, self._state["size"])
        elif self._position:
            self._rebuild()
        return f"{self.name} --logdir {for_shell(context.run_dir.parent.parent)}"

    def write(self, batch: Sequence[Event]) -> None:
        self._position = batch[-1].position
        if "size" in self._state and not any(isinstance(e, self._rebuilds_on) for e in batch):
            self._append(self._records(batch))
        else:
            self._rebuild()

    def write_summary(self, values: Mapping[str, float]) -> None:
        """The tables of runs show each scalar's last value, so the summary is scalars too."""
        named = {f"{_SUMMARY_PREFIX}{self._clean(key)}": value for key, value in values.items()}
        before, self._state["summary"] = self._state.get("summary", {}), named
        if before.keys() - named.keys():
            self._rebuild()
        elif changed := {name: v for name, v in named.items() if repr(v) != repr(before.get(name))}:
            self._append([self._summary_records(changed)])

    def _append(self, parts: Iterable[bytes]) -> None:
        # A run may have thousands of series, and nearly every batch leaves the slot as it is.
        context, summary = self._context, self._state.get("summary", ())
        inputs = (len(context.series), list(summary), repr(context.hparams))
        slot = self._slot if self._slot and inputs == self._slot_inputs else self._slot_content()
        if len(slot) > self._state["slot"]:
            self._rebuild()
            return
        records = b"".join(parts)
        with self._path.open("r+b") as file:
            if slot != self._slot:
                file.write(self._head(slot))
            self._slot, self._slot_inputs = slot, inputs
            file.seek(self._state["size"])
            file.write(records)
        self._state["size"] += len(records)

    def resend(self, batch: Sequence[Event]) -> None:
        if not self._has_rebuilt:  # One rebuilding brings back all that is missing.
            self._rebuild()
            self._has_rebuilt = True

    def verify(self, context: Context) -> Iterator[tuple[Event, str]]:
        self._attach_to(context, copy.deepcopy(context.state))
        history = context.history(context.position)
        first = next(history)
        if not self._has_file:
            yield first, "the file is gone"
            return
        with self._path.open("rb") as file:
            head = self._head(self._slot_content())
            if file.read(len(head)) != head:
                yield first, "the hyperparameters at the head of the file differ"
            file.seek(len(head))
            present = np.sort(np.fromiter(map(hash, self._frames_in(file)), np.int64))
        for event in itertools.chain([first], history):
            for mark in (hash(self._frame(message)) for message in self._messages([event])):
                if (at := present.searchsorted(mark)) == len(present) or present[at] != mark:
                    yield event, "it is not in the file"
                    break

    def _frames_in(self, file: BinaryIO) -> Iterator[bytes]:
        """Both formats begin a record with its length. A viewer stops at a damaged one."""
        left, overhead = os.fstat(file.fileno()).st_size - file.tell(), len(self._frame(b""))
        while len(header := file.read(_LENGTH_BYTES)) == _LENGTH_BYTES:
            size = int.from_bytes(header, "little") + overhead
            if (left := left - size) < 0:
                return
            yield header + file.read(size - _LENGTH_BYTES)

    def close(self, status: Status | None) -> None:
        if not self._is_attached:
            return
        if status is not None and self._state.get("disordered"):
            # VisualDL would draw a zigzag, and TensorBoard drop the points that were overtaken.
            self._rebuild(by_step=True)
        self._order.save()

    @property
    def _has_file(self) -> bool:
        return "size" in self._state and self._path.is_file()

    @property
    def _path(self) -> Path:
        return self._folder / self._file_name.format(int(self._state["generation"]))

    def _rebuild(self, by_step: bool = False) -> None:
        context, folder = self._context, self._folder
        # The vendors' own writers put a time there, and their files are the user's.
        older = set(folder.glob(self._file_name.replace("{:06}", "[0-9]" * 6)))
        older |= {self._path} if "generation" in self._state and self._path.exists() else set()
        self._slot = b""
        self._order.start_afresh()
        self._state.update(
            generation=1 + max((int(re.sub(r"\D", "", path.name)) for path in older), default=0),
            started=next(context.history(self._position)).time,
        )
        slot = self._slot_content()
        self._state["slot"] = max(_SMALLEST_SLOT, 4 * len(slot))
        history = context.history(self._position)
        with replacing(self._path) as file:
            file.write(self._head(slot))
            file.writelines(self._sorted(history) if by_step else self._records(history))
            file.write(self._summary_records(self._state.get("summary", {})))
            self._state["size"] = file.tell()
        self._state["disordered"] &= not by_step
        for path in older:
            self._retire(path)

    def _retire(self, path: Path) -> None:
        path.unlink()

    def _sorted(self, history: Iterable[Event]) -> Iterator[bytes]:
        steps, ends = array.array("q"), array.array("q", [0])
        with tempfile.TemporaryFile(dir=self._folder) as spill:
            for event in _on_their_axes(history):
                steps.append(getattr(event, "step", 0))
                ends.append(ends[-1] + spill.write(b"".join(self._records([event]))))
            for index in np.argsort(steps, kind="stable"):
                spill.seek(ends[index])
                yield spill.read(ends[index + 1] - ends[index])

    def _slot_content(self) -> bytes:
        named = [(kind, self._names.of(kind, key)) for kind, key in self._context.series]
        scalars = [name for kind, name in named if kind is Scalars]
        scalars += self._state.get("summary", ())
        return self._hparams(self._state["started"], table_of(self._context.hparams), scalars)

    def _head(self, slot: bytes) -> bytes:
        spare = self._state["slot"] - len(slot)
        # The length is spelt out in a fixed number of bytes, so the record's size never changes.
        *low, high = ((spare >> 7 * index) & 0x7F for index in range(_PADDING_LENGTH_BYTES))
        padding = _PADDING_TAG + bytes([*(bits | 0x80 for bits in low), high]) + bytes(spare)
        return self._preamble(self._state["started"]) + self._frame(slot + padding)

    def _summary_records(self, values: Mapping[str, float]) -> bytes:
        """At the highest step, where no viewer takes them for overtaken points."""
        row = Scalars(time.time(), self._state["highest_step"] or 0, values)
        return b"".join(map(self._frame, self._scalars([row], list(values)) if values else ()))

    def _records(self, found: Iterable[Event]) -> Iterator[bytes]:
        return map(self._frame, self._messages(found))

    def _messages(self, found: Iterable[Event]) -> Iterator[bytes]:
        """A loop logs the same keys again and again, so such rows are named only once."""
        for keys, group in itertools.groupby(_on_their_axes(found), _keys_of):
            if keys is None:
                yield from itertools.chain.from_iterable(map(self._others, group))
                continue
            names = [self._names.of(Scalars, key) for key in keys]
            while rows := cast(list[Scalars], list(itertools.islice(group, _MOST_ROWS))):
                self._order.note([row.step for row in rows], names)
                yield from self._scalars(rows, names)

    def _others(self, event: Event) -> Iterator[bytes]:
        match event:
            case Media():
                named = self._names.renamed(event)
                self._order.note([event.step], [named.key])
                with self._context.converting(event):
                    for form in self._forms.of(named):
                        yield from self._media(form)
            case events.Fork():
                text = self._verbatim(f"A fork of {event.id} at step {event.step}.")
                key = f"{OWN_PREFIX}parent"
                yield from self._media(events.Text(event.time, event.step, key, text))
            case events.Upload():
                record = json.dumps(record_of(event), indent=2, ensure_ascii=False)
                is_input = isinstance(event, events.InputModel)
                key = f"{OWN_PREFIX}{'input_model' if is_input else type(event).__name__.lower()}s"
                text = self._verbatim(record)
                yield from self._media(events.Text(event.time, event.step, key, text))

    def _content(self, file: str) -> bytes:
        path = self._context.media_file(file)
        return path.read_bytes() if path else b""

    def _verbatim(self, text: str) -> str:
        return text


def _on_their_axes(found: Iterable[Event]) -> Iterator[Event]:
    for event in found:
        if type(event) is Scalars and event.axes:
            yield from event.on_their_axes()
        else:
            yield event


def _keys_of(event: Event) -> list[str] | None:
    return list(event.values) if type(event) is Scalars else None


class _StepOrder:
    """Notes in a backend's state its `highest_step`, and whether a series is `disordered`.

    The state is saved after every batch, so it gets the series only at the close. After a kill,
    any step below the highest counts as going back, which costs no more than one rebuilding.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._last_steps: dict[str, int] = state.pop("last_steps", {})
        state.setdefault("highest_step", max(self._last_steps.values(), default=None))
        self._last_if_unknown = state.pop("last_if_unknown", None)
        if not self._last_steps:
            self._last_if_unknown = state["highest_step"]

    def start_afresh(self) -> None:
        self._last_steps, self._last_if_unknown = {}, None
        self._state.update(highest_step=None, disordered=False)

    def note(self, steps: list[int], names: Sequence[str]) -> None:
        """Each of these series has got points at these steps."""
        highest = self._state["highest_step"]
        highest = steps[0] if highest is None else highest
        earlier = (self._last_steps.get(name, self._last_if_unknown) for name in names)
        if steps != sorted(steps) or (
            steps[0] < highest and any(last is not None and steps[0] < last for last in earlier)
        ):
            self._state["disordered"] = True
        self._state["highest_step"] = max(highest, *steps)
        self._last_steps.update(dict.fromkeys(names, steps[-1]))

    def save(self) -> None:
        self._state.update(last_steps=self._last_steps, last_if_unknown=self._last_if_unknown)
