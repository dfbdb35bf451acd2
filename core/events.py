"""What a run is made of: plain, immutable events, in the order in which they were logged.

A backend receives these and nothing else. Later releases may add kinds of events, and fields at
the end of an event, so a backend matches on the kinds that it knows and reads fields by name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

__all__ = [
    "Bookmark",
    "Checkpoint",
    "CheckpointFile",
    "End",
    "Event",
    "Hparams",
    "Image",
    "Media",
    "Point",
    "Rewind",
    "Scalars",
    "Start",
    "Status",
    "Text",
]

Status = Literal["finished", "failed", "interrupted", "pruned"]


@dataclass(frozen=True, slots=True)
class Event:
    time: float
    """When it was logged, in seconds since the epoch."""
    position: int = field(default=0, kw_only=True, compare=False)
    """Where its record ends in the journal. It grows from each event to the next."""


@dataclass(frozen=True, slots=True)
class Start(Event):
    """A process began to log to the run, or took it up again."""

    backends: Mapping[str, Mapping[str, Any]]
    """Each tracker's name and options, less any credentials."""


@dataclass(frozen=True, slots=True)
class End(Event):
    status: Status


@dataclass(frozen=True, slots=True)
class Hparams(Event):
    values: Mapping[str, Any]
    """Nested JSON data, to be merged into what came before."""


@dataclass(frozen=True, slots=True)
class Point(Event):
    """Something shown on the step axis, which a later `Rewind` can supersede."""

    step: int


@dataclass(frozen=True, slots=True)
class Scalars(Point):
    values: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Media(Point):
    key: str


@dataclass(frozen=True, slots=True)
class Text(Media):
    text: str


@dataclass(frozen=True, slots=True)
class Image(Media):
    file: str
    """A PNG file, relative to the run's folder."""
    width: int
    height: int
    channels: int
    caption: str | None


class CheckpointFile(TypedDict):
    name: str
    """Its path inside the checkpoint, with forward slashes."""
    source: str
    """Where it was when it was logged."""
    size: int
    sha256: str


@dataclass(frozen=True, slots=True)
class Checkpoint(Event):
    step: int
    id: str
    name: str
    location: str
    """The path or URL that the user gave."""
    files: list[CheckpointFile]
    aliases: list[str]
    metadata: Mapping[str, Any]
    upload: bool
    """False if only the location is to be recorded."""


@dataclass(frozen=True, slots=True)
class Rewind(Event):
    """Training resumed from `step`: earlier points beyond that step no longer count."""

    step: int


@dataclass(frozen=True, slots=True)
class Bookmark(Event):
    """Where training stood when it saved a model, for a resume to find. Trackers ignore it."""

    fingerprint: str
    step: int
