"""Turns a folder of log files into a run.

The run's id follows from the folder's path, and its journal says which points it has. So a second
import adds only what is new, also after one that was killed, or after the files were renamed.
"""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runcast._errors import ErrorReporter, say
from runcast._logs.formats import DamagedError, Entry, LogFormat, log_entry
from runcast._logs.tensorboard import TensorBoardFormat
from runcast._logs.visualdl import VisualDLFormat
from runcast._run.run import Run
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex, series_in
from runcast._values.hparams import merge, to_hparams
from runcast.events import Point, Scalars

# A time of 0 would be taken for none, and become that of the import.
_EARLIEST_TIME = 0.001
_Series = tuple[bool, str]


@dataclass(frozen=True)
class Log:
    """One folder's files of one format, which become one run."""

    folder: Path
    format: type[LogFormat]
    files: list[Path]
    is_stitched: bool

    @property
    def id(self) -> str:
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", self.folder.name)[:32].strip("-")
        digest = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:10]
        parts = (self.format.name, slug, digest, "stitched" * self.is_stitched)
        return "-".join(filter(None, parts))


def find_logs(root: Path, stitch: bool) -> Iterator[Log]:
    seen: set[Path] = set()
    for parent, children, names in os.walk(root, followlinks=True):
        folder = Path(parent).resolve()
        is_ours = RunFolder(folder).exists() and RunFolder(folder).journal.exists()
        if is_ours or folder in seen:
            children.clear()
            continue
        seen.add(folder)
        children.sort()
        for kind in (TensorBoardFormat, VisualDLFormat):
            if files := sorted(folder / name for name in names if kind.file_mark in name):
                yield Log(folder, kind, files, stitch)


class Importer:
    """Adds logs to runs on the command's main thread, and remembers what it could not read."""

    def __init__(self) -> None:
        self.is_complete = True
        """False once a file could not be read."""
        self._errors = ErrorReporter()

    def add(self, log: Log, run: Run) -> int:
        """Log what the run lacks, and return how many points that was."""
        journal = RunFolder(run.dir).journal
        for file in log.folder.glob(log.format.unread_files):
            say(f"{file} is left out: only the records of a log are imported.")
        stitches = _Stitches(log.files, self._entries(log, log.files if log.is_stitched else []))
        if log.is_stitched:
            entries = self._entries(log, stitches.files)
            _drop_overtaken(
                run, (entry for file, entry in entries if not stitches.keeps(file, entry))
            )
        present = Counter(mark for _, mark in _points_in(journal))
        hparams: dict[str, Any] = {}
        added = 0
        places: Counter[int] = Counter()
        for file, entry in self._entries(log, stitches.files):
            if not stitches.keeps(file, entry):
                continue
            if isinstance(entry.value, Mapping):
                hparams = merge(hparams, to_hparams(entry.value, self._errors.notice))
                continue
            places[_mark_of(entry._replace(time=0))] += 1
            mark = _mark_of(entry)
            if present[mark]:
                present[mark] -= 1
            else:
                log_entry(run, entry)
                added += 1
        if hparams and merge(known := JournalIndex().catch_up(journal).hparams, hparams) != known:
            run.log_hparams(hparams)
        if added and len(places) < places.total():
            _tell_of_repeats(log, places.total() - len(places), places.total())
        return added

    def _entries(self, log: Log, files: list[Path]) -> Iterator[tuple[Path, Entry]]:
        reader = log.format()
        return ((file, entry) for file in files for entry in self._entries_in(reader, file))

    def _entries_in(self, reader: LogFormat, file: Path) -> Iterator[Entry]:
        """Stitching reads a file several times, and each fault is told once."""
        try:
            for record in reader.records(file):
                try:
                    for entry in reader.entries(record):
                        yield entry._replace(time=entry.time or _EARLIEST_TIME)
                except Exception as error:  # A record may hold anything.
                    self._errors.notice(f"A record in {file.parent} is left out: {error}.")
        except DamagedError as error:
            self._errors.notice(f"in {file}, {error}. The rest is imported.")
        except OSError as error:
            self.is_complete = False
            self._errors.notice(f"cannot read {file}: {error}.")
        except ModuleNotFoundError as error:
            self.is_complete = False
            fix = f"Run: pip install 'runcast[{reader.name}]'"
            self._errors.notice(f"cannot read {file}: {error}. {fix}")


def _tell_of_repeats(log: Log, repeats: int, total: int) -> None:
    may_be_resumed = len(log.files) > 1 and not log.is_stitched
    say(
        f"in {log.folder}, {repeats} of {total} points repeat a step of their key. The run keeps "
        "them all, but ClearML shows only the last at each step."
        + " If the files are one job that was resumed, import with --stitch."
        * may_be_resumed
    )


def _mark_of(entry: Entry) -> int:
    return hash((isinstance(entry.value, float), entry.key, entry.step, entry.time))


def _points_in(journal: Path) -> Iterator[tuple[int, int]]:
    """The step of each, and its mark as `_mark_of` gives it."""
    index = JournalIndex().catch_up(journal)
    for event in index.surviving(journal, index.position):
        if isinstance(event, Point):
            for kind, key in series_in(event):
                yield event.step, hash((kind is Scalars, key, event.step, event.time))


def _drop_overtaken(run: Run, overtaken: Iterable[Entry]) -> None:
    """The job may have been resumed again since the last import. What else goes is added anew."""
    if points := list(_points_in(RunFolder(run.dir).journal)):
        marks = set(map(_mark_of, overtaken))
        if steps := [step for step, mark in points if mark in marks]:
            run.rewind(min(steps) - 1)


class _Stitches:
    """Owns the step at which each file's curves give way to a later file's, as after a resume."""

    def __init__(self, files: list[Path], entries: Iterable[tuple[Path, Entry]]) -> None:
        began: dict[Path, float] = dict.fromkeys(files, math.inf)
        first_steps: dict[Path, dict[_Series, float]] = {file: {} for file in files}
        for file, entry in entries:
            if not isinstance(entry.value, Mapping):
                began[file] = min(began[file], entry.time)
                first_steps[file].setdefault(_series_of(entry), entry.step)
        self.files = sorted(files, key=lambda file: began[file])
        """In the order in which they were written, which their names need not have."""
        self._ends: dict[Path, dict[_Series, float]] = {}
        ends: dict[_Series, float] = {}
        for file in reversed(self.files):
            self._ends[file] = dict(ends)
            for series, step in first_steps[file].items():
                ends[series] = min(step, ends.get(series, math.inf))

    def keeps(self, file: Path, entry: Entry) -> bool:
        """Each curve has its own joint, since one may count epochs and another batches."""
        return entry.step < self._ends[file].get(_series_of(entry), math.inf)


def _series_of(entry: Entry) -> _Series:
    return isinstance(entry.value, float), entry.key
