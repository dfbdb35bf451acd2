"""The interface to one kind of log file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from runcast._media.pending import PendingMedia
from runcast._run.run import Run
from runcast.adapter import Adapter


class Entry(NamedTuple):
    """One value from another tool's log."""

    time: float
    step: int
    key: str
    value: float | str | PendingMedia | Mapping[str, Any]
    """A scalar, text, other media, or hyperparameters."""


class LogFormat(ABC):
    """One object reads the records of one log, in order, on the thread that calls it."""

    name: ClassVar[str]
    file_mark: ClassVar[str]
    """What the names of its files contain."""
    unread_files: ClassVar[str]
    """A glob of the files of a log that hold something and are not read."""

    @abstractmethod
    def records(self, file: Path) -> Iterator[Any]:
        """The intact records of a file. It raises `DamagedError` after them if there was more."""

    @abstractmethod
    def entries(self, record: Any) -> Iterator[Entry]:
        """It needs no SDK beyond the one that made the record, and raises if it has no form."""


class DamagedError(Exception):
    """A log file has bytes that are no intact record."""

    def __init__(self, size: int) -> None:
        super().__init__(f"{size} bytes are torn or damaged")


def log_entry(run: Run, entry: Entry) -> None:
    time, step, key, value = entry
    with Adapter(run=run).at_time(time):
        if isinstance(value, PendingMedia):
            run._log(value.kind.__name__.lower(), key, step, lambda: [value])
        elif isinstance(value, str):
            run.log_text(key, value, step)
        elif isinstance(value, Mapping):
            run.log_hparams(value)
        else:
            run.log_metrics({key: value}, step)
