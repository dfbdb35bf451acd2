"""What a run is made of: plain, immutable events, in the order in which they were logged.

A backend receives these and nothing else. Later releases may add kinds of events, and fields at
the end of an event, so a backend matches on the kinds that it knows and reads fields by name.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypedDict

__all__ = [
    "Alert",
    "Arguments",
    "Artifact",
    "Audio",
    "Bookmark",
    "Box",
    "Cell",
    "Checkpoint",
    "ConfusionMatrix",
    "Console",
    "Curve",
    "Embedding",
    "End",
    "Event",
    "Failure",
    "Fork",
    "Goal",
    "Graph",
    "GraphNode",
    "Histogram",
    "Hparams",
    "Image",
    "InputModel",
    "Layer",
    "Level",
    "Media",
    "MediaFile",
    "MetricDefinition",
    "PRCurve",
    "Plot",
    "Point",
    "ROCCurve",
    "Relabel",
    "Rewind",
    "Scalars",
    "Source",
    "Start",
    "Status",
    "Summary",
    "SystemSample",
    "Table",
    "Text",
    "Upload",
    "UploadFile",
    "Video",
]

Cell = bool | int | float | str | None
Status = Literal["finished", "failed", "interrupted", "pruned"]
Goal = Literal["min", "max"]
Level = Literal["info", "warn", "error"]
OnAxis = tuple[str, float]

AUDIO_TYPES = {
    ".wav": "audio/wav",
    ".mp3": "audio/mpeg",
    ".flac": "audio/flac",
    ".ogg": "audio/ogg",
}


@dataclass(frozen=True, slots=True)
class Event:
    """The base of all events. An event never changes, so any thread may hold it."""

    time: float
    """When it was logged, in seconds since the epoch."""
    position: int = field(default=0, kw_only=True, compare=False)
    """Where its record ends in the journal. It grows from each event to the next."""
    attached: tuple[str, int] | None = field(default=None, kw_only=True, compare=False, repr=False)
    """If an attached process logged it: that one's name, and its position in that one's journal."""


@dataclass(frozen=True, slots=True)
class Start(Event):
    """A process began to log to the run, or took it up again."""

    backends: Mapping[str, Mapping[str, Any]]
    """Each tracker's name and options, less any credentials."""


@dataclass(frozen=True, slots=True)
class Fork(Event):
    """The run begins with another one's history, which follows as events of its own."""

    id: str
    """The other run's."""
    project: str
    step: int
    """The last step that the two share."""
    urls: Mapping[str, str]
    """The other run's page in each tracker that had it."""


@dataclass(frozen=True, slots=True)
class Source(Event):
    """The code that the latest `Start` ran."""

    repository: str | None
    branch: str | None
    commit: str | None
    working_dir: str
    """Relative to the repository's root."""
    entry_point: str | None
    """Relative to `working_dir`."""
    diff: str
    """The uncommitted changes, or the whole script if it is in no repository."""
    packages: list[str]
    """All that are installed, as the lines of a requirements file."""
    script: str = ""
    """The whole script, if its repository has no remote from which it could be fetched."""
    launcher: list[str] = field(default_factory=list)
    """To run it again: the words between `python` and the script."""
    arguments: list[str] | None = None
    """To run it again: the words after the script. None means those of the `Origin`."""
    needed: list[str] = field(default_factory=list)
    """Those of `packages` that bring the rest of what it uses. Empty if that is not known."""
    hardware: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class End(Event):
    """The run ended. Media that was still being encoded may follow."""

    status: Status


@dataclass(frozen=True, slots=True)
class Hparams(Event):
    """Hyperparameters, with credentials redacted."""

    values: Mapping[str, Any]
    """Nested JSON data, to be merged into what came before."""
    pinned: bool = False
    """Whether these are a sweep's, which later ones do not overwrite."""


@dataclass(frozen=True, slots=True)
class Arguments(Event):
    """What the script's parser gave, with credentials redacted. Later ones add to it."""

    values: Mapping[str, Any]
    """By `<section>/<name>`, in ClearML's sections `Args` and `Hydra`."""
    configs: Mapping[str, str]
    """The text of configuration files, by their paths."""
    applied: list[str]
    """Under an agent: the keys of the task's edits that have taken effect."""


@dataclass(frozen=True, slots=True)
class Console(Event):
    """Lines that the process printed."""

    text: str


@dataclass(frozen=True, slots=True)
class Failure(Event):
    """An exception or a death of one of the run's processes, with credentials redacted."""

    type: str
    """The exception's. If there was none: "Killed", "Crashed" or "Silent"."""
    message: str
    traceback: str
    is_in_console: bool = False
    """Whether a `Console` event or an earlier `Failure` has the traceback too."""
    rank: int | None = None
    """None if the job has only one, and in a launcher or an attached process."""
    host: str = ""

    @property
    def headline(self) -> str:
        """The type and the message's first line, or the last if it quotes a child's traceback."""
        lines = self.message.strip().splitlines()
        is_quoted = "Traceback (most recent call last)" in self.message
        return ": ".join([*self._who(), self.type, *(lines[-1:] if is_quoted else lines[:1])])

    @property
    def text(self) -> str:
        """The traceback, under the headline if it does not say whose it is."""
        is_enough = self.traceback.startswith("Traceback") and not self._who()
        is_enough |= self.headline in self.traceback
        return self.traceback if is_enough else f"{self.headline}\n{self.traceback}".rstrip()

    def _who(self) -> list[str]:
        if self.attached:
            return [f"attached process {self.attached[0]}"]
        return [] if self.rank is None else [f"rank {self.rank} on {self.host}"]


@dataclass(frozen=True, slots=True)
class Alert(Event):
    """Something that a person should hear of. A `Text` under the key "alerts" shows it too."""

    step: int
    title: str
    text: str
    level: Level
    cause: Literal["user", "nan", "silence"] = "user"


@dataclass(frozen=True, slots=True)
class SystemSample(Event):
    """How much of the machine was in use. It is no point, so it moves no axis."""

    step: int
    """The run's highest step at the time."""
    values: Mapping[str, float]
    node: str = ""
    """The machine's name, unless it is that of rank zero."""


@dataclass(frozen=True, slots=True)
class MetricDefinition(Event):
    """A goal or an axis for the keys that match a glob. `Scalars.axes` has the outcome of axes."""

    pattern: str
    goal: Goal | None
    axis: str | None
    is_inferred: bool = False
    """Whether an adapter took it from its framework. The user's own definitions win over it."""


@dataclass(frozen=True, slots=True)
class Summary(Event):
    """Numbers that the run has one of. `Backend.write_summary` gets them with the best points."""

    values: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Relabel(Event):
    """A new name, or tags that were added or removed. It may follow the `End`."""

    name: str | None
    added: list[str]
    removed: list[str]

    def applied_to(self, tags: Iterable[str]) -> list[str]:
        return [tag for tag in dict.fromkeys([*tags, *self.added]) if tag not in self.removed]


@dataclass(frozen=True, slots=True)
class Point(Event):
    """Something shown on the step axis, which a later `Rewind` can supersede."""

    step: int


@dataclass(frozen=True, slots=True)
class Scalars(Point):
    """Numbers at one step, by their keys."""

    values: Mapping[str, float]
    axes: Mapping[str, OnAxis] | None = None
    """For each value that is drawn against another metric: that metric's key and value."""

    def on_their_axes(self) -> Iterator[Scalars]:
        """For a tracker that has only steps: in parts, each with its place on its axis as step."""
        if not self.axes:
            yield self
            return
        parts: dict[int, dict[str, float]] = {}
        for key, value in self.values.items():
            x = round(self.axes[key][1]) if key in self.axes else self.step
            parts.setdefault(x, {})[key] = value
        for x, values in parts.items():
            yield Scalars(self.time, x, values, position=self.position)


@dataclass(frozen=True, slots=True)
class Media(Point):
    """One item of a series that is no number."""

    key: str

    @property
    def files(self) -> list[str]:
        """All that it names, relative to the run's folder."""
        return []


@dataclass(frozen=True, slots=True)
class Text(Media):
    """A piece of text."""

    text: str


@dataclass(frozen=True, slots=True)
class MediaFile(Media):
    """Media whose content is a file."""

    file: str
    """Relative to the run's folder."""

    @property
    def files(self) -> list[str]:
        return [self.file]


class Box(TypedDict):
    """One object of a `Layer`."""

    points: list[list[float]]
    """Each as x and y in pixels: the top left and the bottom right, or a polygon's corners."""
    class_id: int | None
    text: str | None
    """Its caption, or its label if that is no class."""
    score: float | None


class Layer(TypedDict):
    """The boxes and the mask that one source, such as the prediction, gives an `Image`."""

    name: str
    """Empty if the user gave none."""
    boxes: list[Box]
    mask: str | None
    """A grey PNG file of class ids, of the image's size. It has 16 bits if an id needs them."""
    background: list[int]
    """The ids in the mask that mark nothing."""


@dataclass(frozen=True, slots=True)
class Image(MediaFile):
    """A PNG file, or a GIF where it stands in for a video. Its layers are not drawn into it."""

    width: int
    height: int
    channels: int
    caption: str | None
    layers: list[Layer] = field(default_factory=list)
    classes: Mapping[str, str] = field(default_factory=dict)
    """The names of classes, by their ids as text."""

    @property
    def files(self) -> list[str]:
        return [self.file, *(layer["mask"] for layer in self.layers if layer["mask"])]


@dataclass(frozen=True, slots=True)
class Video(MediaFile):
    """An MP4, GIF or WebM file."""

    caption: str | None


@dataclass(frozen=True, slots=True)
class Audio(MediaFile):
    """A WAV, MP3, FLAC or Ogg file."""

    caption: str | None

    @property
    def content_type(self) -> str:
        return AUDIO_TYPES[os.path.splitext(self.file)[1]]


@dataclass(frozen=True, slots=True)
class Plot(MediaFile):
    """A plotly figure, as JSON."""

    caption: str | None


@dataclass(frozen=True, slots=True)
class Embedding(MediaFile):
    """A file of little-endian float32, with one vector for each row of `labels`."""

    label_names: list[str]
    labels: list[list[str]]
    thumbnails: str | None = None
    """A PNG file with as many rows of thumbnails as columns."""
    thumbnail_size: list[int] | None = None
    """The width and height of one."""

    @property
    def files(self) -> list[str]:
        return [self.file, self.thumbnails] if self.thumbnails else [self.file]


@dataclass(frozen=True, slots=True)
class Table(Media):
    """Rows of cells, under named columns."""

    columns: list[str]
    rows: list[list[Cell]]
    """A picture's cell holds the name of its file."""
    pictures: list[Mapping[str, Any]] = field(default_factory=list)
    """Each has a `row`, a `column` and the `image`'s own fields. Read them through `images`."""

    @property
    def images(self) -> dict[tuple[int, int], Image]:
        """The cells that are pictures, by the indexes of their row and column."""
        return {
            (cell["row"], cell["column"]): Image(self.time, self.step, self.key, **cell["image"])
            for cell in self.pictures
        }

    @property
    def files(self) -> list[str]:
        return [file for image in self.images.values() for file in image.files]


@dataclass(frozen=True, slots=True)
class Histogram(Media):
    """How an array's finite values are spread over bins."""

    counts: list[int]
    edges: list[float]
    """One more than `counts`."""
    total: float
    total_of_squares: float


@dataclass(frozen=True, slots=True)
class Curve(Media):
    """How many samples score at or above each threshold. The first threshold takes them all."""

    thresholds: list[float]
    true_positives: list[float]
    false_positives: list[float]
    area: float
    """The average precision of a PR curve, or the area under an ROC curve."""

    @property
    def true_negatives(self) -> list[float]:
        return [self.false_positives[0] - count for count in self.false_positives]

    @property
    def false_negatives(self) -> list[float]:
        return [self.true_positives[0] - count for count in self.true_positives]

    @property
    def precision(self) -> list[float]:
        pairs = zip(self.true_positives, self.false_positives, strict=True)
        return [true and true / (true + false) for true, false in pairs]

    @property
    def recall(self) -> list[float]:
        return [count and count / self.true_positives[0] for count in self.true_positives]

    @property
    def false_positive_rate(self) -> list[float]:
        return [count and count / self.false_positives[0] for count in self.false_positives]


@dataclass(frozen=True, slots=True)
class PRCurve(Curve):
    """Precision against recall."""


@dataclass(frozen=True, slots=True)
class ROCCurve(Curve):
    """The true positive rate against the false positive rate."""


@dataclass(frozen=True, slots=True)
class ConfusionMatrix(Media):
    """Counts of true against predicted classes."""

    classes: list[str]
    counts: list[list[int]]
    """A row for each true class, and a column for each predicted one."""


class GraphNode(TypedDict):
    """One layer or operation of a `Graph`."""

    name: str
    operation: str
    inputs: list[str]
    """The names of earlier nodes."""
    shape: list[int]
    """That of its first result, if it is known."""
    parameters: int


@dataclass(frozen=True, slots=True)
class Graph(Media):
    """A model's layers, and how they are connected."""

    nodes: list[GraphNode]


class UploadFile(TypedDict):
    """One file of an `Upload`."""

    name: str
    """Its path inside the upload, with forward slashes."""
    source: str
    """Where it was when it was logged."""
    size: int
    sha256: str
    """Empty if a large file with no copy was written into before it had been hashed."""


@dataclass(frozen=True, slots=True)
class Upload(Event):
    """Files of the user's, as they were when they were logged."""

    step: int
    id: str
    name: str
    location: str
    """The path or URL that the user gave."""
    files: list[UploadFile]
    aliases: list[str]
    metadata: Mapping[str, Any]
    upload: bool
    """False if only the location is to be recorded."""


@dataclass(frozen=True, slots=True)
class Checkpoint(Upload):
    """A saved model."""

    keep: int | None = None
    """Once it is stored, older ones beyond this many go, but for the best and the aliased."""
    goal: Goal | None = None
    """Whether a low or a high `score` is best."""

    @property
    def monitor(self) -> str | None:
        """The metric that `score` is a value of. Both are in `metadata`, which trackers show."""
        return key if isinstance(key := self.metadata.get("monitor"), str) else None

    @property
    def score(self) -> float | None:
        score = self.metadata.get("score")
        return score if isinstance(score, (int, float)) and math.isfinite(score) else None


@dataclass(frozen=True, slots=True)
class Artifact(Upload):
    """Any other file or folder, under a name."""


@dataclass(frozen=True, slots=True)
class Rewind(Event):
    """Training resumed from `step`: earlier points beyond that step no longer count."""

    step: int
    after: int = 0
    """Points up to this position stay whatever their step, since the checkpoint came after them."""


@dataclass(frozen=True, slots=True)
class Bookmark(Event):
    """Where training stood when it saved a model, for a resume to find. Trackers ignore it."""

    VALIDATION: ClassVar[str] = "validation"
    """In place of a fingerprint, it says that the training has had validation."""

    fingerprint: str
    step: int
    location: str = ""


@dataclass(frozen=True, slots=True)
class InputModel(Upload):
    """A model that the run loaded. Its files are described, and never uploaded."""
