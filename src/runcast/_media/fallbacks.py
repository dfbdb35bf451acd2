"""The nearest form of a media event that a tracker can show.

Every form ends in text or an image, which all trackers have. A series keeps to one kind, since a
viewer may fail on a mixture, so what goes beside an item has a key of runcast's own.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import PIL.Image
import PIL.PngImagePlugin

from runcast import events
from runcast._files import replacing
from runcast._media import charts, embeddings, images, overlays, video
from runcast._media.pending import EncodeContext
from runcast._media.sketch import sketch, sketch_table
from runcast._values.text import aligned, text_of
from runcast.events import Media, Table

OWN_PREFIX = "runcast/"
"""Series that runcast adds by itself lie under this, and no user's does."""
MAX_TEXT_ROWS = 1000
MAX_CHART_ROWS = 10_000

_MOST_DRAWN_ROWS, _MOST_DRAWN_COLUMNS = 100, 40
_PICTURE_ROWS_A_PAGE = 10
_PLAIN_CELL, _CELL_WITH_LAYERS, _SMALLEST_CELL_SIDE = (400, 200), (900, 700), 64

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
        if isinstance(event, events.Image) and event.layers and not interactive:
            event = self._with_layers_drawn(event)
        if isinstance(event, Table) and event.pictures and not interactive:
            for page in self._pages(event):
                yield from self.of(page)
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
                is_small = len(rows) <= _MOST_DRAWN_ROWS and len(cells[0]) <= _MOST_DRAWN_COLUMNS
                if is_small and event.columns and not event.pictures:
                    picture, caption = sketch_table(_briefly([event.columns, *rows]), {})
                    if not caption:  # Else the text says it better.
                        yield self._picture(event, np.asarray(picture), "tables")
            case events.MediaFile():
                yield self._note(event, "it cannot be played here")

    def first_rows(self, event: Media, rows: Any, limit: int = MAX_CHART_ROWS) -> Any:
        """At most `limit` of an event's rows, with a notice if there are more."""
        if len(rows) > limit:
            self._encoding.notice(
                f"{event.key!r} shows its first {limit} rows. The run's folder has all"
            )
        return rows[:limit]

    def _with_layers_drawn(self, event: events.Image) -> events.Image:
        draw = functools.partial(overlays.drawn, event, self._file)
        shown = self._drawing(event, (event.file, event.layers, event.classes, event.caption), draw)
        if shown is None:
            return dataclasses.replace(event, layers=[])
        caption = "\n".join(filter(None, (event.caption, shown.caption)))
        return dataclasses.replace(shown, caption=caption or None)

    def _pages(self, event: Table) -> Iterator[Media]:
        """The table with its pictures, a few rows at a time."""
        rows, cells = self.first_rows(event, event.rows, _MOST_DRAWN_ROWS), event.images
        for page, first in enumerate(range(0, len(rows), _PICTURE_ROWS_A_PAGE), 1):
            part = [event.columns, *rows[first : first + _PICTURE_ROWS_A_PAGE]]
            texts = _briefly([row[:_MOST_DRAWN_COLUMNS] for row in part])
            here = {
                (row - first + 1, column): image
                for (row, column), image in cells.items()
                if 0 <= row - first < len(part) - 1 and column < _MOST_DRAWN_COLUMNS
            }
            draw = functools.partial(self._page, texts, here)
            if here and (shown := self._drawing(event, (texts, here), draw)):
                key = f"{OWN_PREFIX}tables/{event.key}" + (f"/page {page}" if first else "")
                yield dataclasses.replace(shown, key=key)

    def _page(
        self, texts: list[list[str]], cells: dict[tuple[int, int], events.Image]
    ) -> tuple[PIL.Image.Image, str]:
        pictures, notes = {}, []
        for (row, column), image in cells.items():
            texts[row][column] = image.caption or ""
            if image.layers:
                picture, note = overlays.drawn(dataclasses.replace(image, caption=None), self._file)
                notes += [f"row {row}, {texts[0][column]}: {note}"] * bool(note)
            else:
                scale = max(1, _SMALLEST_CELL_SIDE / max(image.width, image.height))
                picture = overlays.on_white(self._file(image.file), scale)
            picture.thumbnail(_CELL_WITH_LAYERS if image.layers else _PLAIN_CELL)
            pictures[row, column] = picture
        page, caption = sketch_table(texts, pictures)
        return page, "\n".join(filter(None, (caption, *notes)))

    def _drawing(
        self, event: Media, content: object, draw: Callable[[], tuple[PIL.Image.Image, str]]
    ) -> events.Image | None:
        """It is kept, so that each tracker and any later check has the same, with any fonts."""
        name = hashlib.sha256(ascii(content).encode()).hexdigest()[:32] + ".png"
        try:
            if (file := self._find(name)) is None:
                file = self._file(event.files[0]).with_name(name)
                picture, caption = draw()
                notes = PIL.PngImagePlugin.PngInfo()
                notes.add_itxt("Comment", caption)
                with replacing(file) as target:
                    picture.save(target, "PNG", compress_level=1, pnginfo=notes)
            with PIL.Image.open(file) as kept:
                caption = str(kept.info.get("Comment", ""))
        except (LookupError, PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError):
            self._give_up(event, "a file that it is drawn from is gone, damaged or too large")
            return None
        if caption:
            self._encoding.notice(
                "this machine has no font for some text in pictures, so that goes to their "
                "captions. Install one, such as fonts-noto-cjk, or put one in ~/.fonts"
            )
        return dataclasses.replace(self._image(event, file), caption=caption or None)

    def _file(self, name: str) -> Path:
        if (file := self._find(name)) is None:
            raise LookupError(name)
        return file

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

    def _image(self, event: Media, file: Path, aside: str | None = None) -> events.Image:
        with PIL.Image.open(file) as image:
            size = {"width": image.width, "height": image.height, "channels": 3}
        return _as(events.Image, event, aside, file=f"media/{file.name}", **size, caption=None)

    def _plot(self, event: Media, figure: charts.Figure) -> Media:
        file = self._encoding.store(json.dumps(figure).encode(), ".json")
        return _as(events.Plot, event, file=file, caption=None)

    def _note(self, event: events.MediaFile, reason: str) -> Media:
        self._encoding.notice(f"{event.key!r} is shown as the path of its file: {reason}")
        return _as(events.Text, event, "files", text=event.file)


def _briefly(rows: list[Any]) -> list[list[str]]:
    """A viewer shrinks a wide picture until nobody can read it. The table itself has all digits."""
    return [[text_of(float(f"{c:.6g}") if type(c) is float else c) for c in row] for row in rows]


def _layer_table(event: events.Graph) -> Table:
    columns, rows = ["name", "operation", "inputs", "shape", "parameters"], []
    for node in event.nodes:
        inputs, shape = ", ".join(node["inputs"]), " x ".join(map(str, node["shape"]))
        rows.append([node["name"], node["operation"], inputs, shape, node["parameters"]])
    return _as(Table, event, columns=columns, rows=rows)


def _as(kind: type[_M], event: Media, aside: str | None = None, **fields: Any) -> _M:
    key = f"{OWN_PREFIX}{aside}/{event.key}" if aside else event.key
    return kind(event.time, event.step, key, **fields, position=event.position)
