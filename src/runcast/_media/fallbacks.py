"""The nearest form of a media event that a tracker can show.

Every form ends in text or an image, which all trackers have. A series keeps to one kind, since a
viewer may fail on a mixture, so what goes beside an item has a key of runcast's own.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import PIL.Image

from runcast import events
from runcast._files import replacing
from runcast._media import charts, embeddings, images, video
from runcast._media.pending import EncodeContext
from runcast._media.sketch import sketch, sketch_table
from runcast._values.text import aligned, text_of
from runcast.events import Media, Table

OWN_PREFIX = "runcast/"
"""Series that runcast adds by itself lie under this, and no user's does."""
MAX_TEXT_ROWS = 1000
MAX_CHART_ROWS = 10_000

_M = TypeVar("_M", bound=Media)


@dataclasses.dataclass(frozen=True)
class MediaFallbacks:
    """Converts media for one backend, on that backend's thread. `Context.forms` makes one."""

    _kinds: Collection[type[Media]]
    """What the tracker shows as it is."""
    _captioned: Collection[type[Media]]
    """The kinds whose captions it shows."""
    _find: Callable[[str], Path | None]
    _encoding: EncodeContext
    _give_up: Callable[[Media, str], None]

    def of(self, event: Media, *, interactive: bool = False) -> Iterator[Media]:
        """The event itself if the tracker shows it, else what can stand for it.

        With `interactive`, an image's layers and a table's pictures stay data. Else they are drawn.
        """
        if (caption := getattr(event, "caption", None)) and type(event) not in self._captioned:
            yield _as(events.Text, event, "captions", text=caption)
            event = dataclasses.replace(event, caption=None)  # type: ignore[call-arg]
        file = self._find(event.file) if isinstance(event, events.MediaFile) else None
        if isinstance(event, events.MediaFile) and file is None:
            self._give_up(event, "its file is no longer in the run's folder")
            return
        if isinstance(event, events.Graph):
            if events.Graph in self._kinds and any(node["inputs"] for node in event.nodes):
                yield event
            yield from self.of(_layer_table(event))  # A viewer shows only a run's last graph.
        elif type(event) in self._kinds:
            yield event
        else:
            for simpler in self._simpler(event, file):
                yield from self.of(simpler)

    def thumbnails_of(self, event: events.Embedding) -> Iterator[Media]:
        """The sheet of an embedding's thumbnails as an image, if it has one."""
        if event.thumbnails and (file := self._find(event.thumbnails)):
            yield self._image(event, file, "thumbnails")

    def _simpler(self, event: Media, file: Path | None) -> Iterator[Media]:
        draws = events.Plot in self._kinds
        match event:
            case events.Video() if file:
                yield self._animation(event, file)
            case events.Plot() if file:
                pixels = sketch(json.loads(file.read_bytes()))
                reason = "only lines, points and bars of numbers can be drawn here"
                yield self._note(event, reason) if pixels is None else self._picture(event, pixels)
            case events.Curve():
                yield self._plot(event, charts.of_curve(event))
            case events.Histogram():
                yield self._plot(event, charts.of_histogram(event))
            case events.ConfusionMatrix() if draws:
                yield self._plot(event, charts.of_matrix(event))
            case events.ConfusionMatrix():
                rows = [[name, *row] for name, row in zip(event.classes, event.counts, strict=True)]
                yield _as(Table, event, columns=["true \\ predicted", *event.classes], rows=rows)
            case events.Embedding() if file:
                vectors = self.first_rows(event, embeddings.load_vectors(event, file.read_bytes()))
                yield self._plot(event, charts.of_embedding(event, vectors))
                yield from self.thumbnails_of(event)
            case Table() if draws:
                rows = self.first_rows(event, event.rows)
                yield self._plot(event, charts.of_table(dataclasses.replace(event, rows=rows)))
            case Table():
                rows = self.first_rows(event, event.rows, MAX_TEXT_ROWS)
                cells = [[text_of(cell) for cell in row] for row in (event.columns, *rows)]
                yield _as(events.Text, event, text=aligned(cells))
                # VisualDL's page runs the lines of any text together.
                if (pixels := sketch_table(cells)) is not None:
                    yield self._picture(event, pixels, "tables")
            case events.MediaFile():
                yield self._note(event, "it cannot be played here")

    def first_rows(self, event: Media, rows: Any, limit: int = MAX_CHART_ROWS) -> Any:
        """At most `limit` of an event's rows, with a notice if there are more."""
        if len(rows) > limit:
            self._encoding.notice(
                f"{event.key!r} shows its first {limit} rows. The run's folder has all"
            )
        return rows[:limit]

    def _animation(self, event: events.Video, file: Path) -> Media:
        gif = file.with_suffix(".gif")
        # Two backends may both make it. That costs less than a lock, which a fork could leave held.
        if not gif.exists():
            if not video.has_encoder():
                return self._note(event, f"to show it as a GIF, run: {video.NEEDS_ENCODER}")
            try:
                content = video.preview(file)
            except Exception as error:  # The decoder has an error for each kind of bad file.
                return self._note(event, f"it cannot be decoded ({type(error).__name__})")
            with replacing(gif) as target:
                target.write(content)
        try:
            return self._image(event, gif)
        except PIL.UnidentifiedImageError:
            return self._note(event, "it is no GIF")

    def _picture(self, event: Media, pixels: images.Pixels, aside: str | None = None) -> Media:
        fields = images.stored(pixels, self._encoding)
        return _as(events.Image, event, aside, **fields, caption=None)

    def _image(self, event: Media, file: Path, aside: str | None = None) -> Media:
        with PIL.Image.open(file) as image:
            size = {"width": image.width, "height": image.height, "channels": 3}
        return _as(events.Image, event, aside, file=f"media/{file.name}", **size, caption=None)

    def _plot(self, event: Media, figure: charts.Figure) -> Media:
        file = self._encoding.store(json.dumps(figure).encode(), ".json")
        return _as(events.Plot, event, file=file, caption=None)

    def _note(self, event: events.MediaFile, reason: str) -> Media:
        self._encoding.notice(f"{event.key!r} is shown as the path of its file: {reason}")
        return _as(events.Text, event, "files", text=event.file)


def _layer_table(event: events.Graph) -> Table:
    columns, rows = ["name", "operation", "inputs", "shape", "parameters"], []
    for node in event.nodes:
        inputs, shape = ", ".join(node["inputs"]), " x ".join(map(str, node["shape"]))
        rows.append([node["name"], node["operation"], inputs, shape, node["parameters"]])
    return _as(Table, event, columns=columns, rows=rows)


def _as(kind: type[_M], event: Media, aside: str | None = None, **fields: Any) -> _M:
    key = f"{OWN_PREFIX}{aside}/{event.key}" if aside else event.key
    return kind(event.time, event.step, key, **fields, position=event.position)
