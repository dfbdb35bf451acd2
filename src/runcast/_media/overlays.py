"""Draws an image's layers into it, for the trackers that have no viewer for them."""

from __future__ import annotations

import colorsys
import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

from runcast._media.lettering import Lettering, can_write
from runcast.events import Box, Image, Layer

Colour = tuple[int, int, int]
Area = tuple[float, float, float, float]
Find = Callable[[str], Path]

_SMALLEST_SIDE, _LARGEST_SIDE = 400, 2000
_MASK_OPACITY = 120
_MOST_LABELS = _MOST_IN_LEGEND = 200
_MOST_WORDS = 50
_SHADES = ((0.9, 1.0), (1.0, 0.7), (0.55, 1.0), (0.5, 0.65))
_GOLDEN_TURN = (math.sqrt(5) - 1) / 2


def drawn(event: Image, find: Find) -> tuple[PIL.Image.Image, str]:
    """Its caption, a panel for each layer and a legend. And the text that could not be written."""
    area = math.sqrt(event.width * event.height)
    scale = min(max(1, _SMALLEST_SIDE / area), _LARGEST_SIDE / max(event.width, event.height))
    plain = on_white(find(event.file), scale)
    painter = _Painter(event.classes, max(14, round(area * scale / 26)), scale, find)
    panels = [painter.panel(plain, layer) for layer in event.layers]
    if any(layer["name"] for layer in event.layers):
        panels = [
            _stacked([painter.strip([(layer["name"], None)], plain.width), panel])
            for layer, panel in zip(event.layers, panels, strict=True)
        ]
    # As near to a square as it gets, since viewers shrink a picture to the width of a card.
    columns = min(len(panels), math.ceil(math.sqrt(len(panels) * plain.height / plain.width / 1.5)))
    rows = [_beside(panels[at : at + columns]) for at in range(0, len(panels), columns)]
    # These trackers show a caption only on another page, and it may be the prediction itself.
    words = (
        event.caption.split()[:_MOST_WORDS] if event.caption and can_write(event.caption) else []
    )
    title = painter.strip(((word, None) for word in words), rows[0].width)
    return _stacked([title, *rows, painter.legend(rows[0].width)]), painter.lettering.caption


def on_white(file: Path, scale: float = 1) -> PIL.Image.Image:
    with PIL.Image.open(file) as image:
        ground = PIL.Image.new("RGBA", image.size, "white")
        plain = PIL.Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")
    size = max(1, round(plain.width * scale)), max(1, round(plain.height * scale))
    filters = PIL.Image.Resampling
    return plain.resize(size, filters.NEAREST if scale > 3 else filters.BICUBIC)


def colour_of(label: int | str) -> Colour:
    """It depends on nothing else, so a class keeps it across steps and runs."""
    number = label if isinstance(label, int) else zlib.crc32(label.encode(errors="replace"))
    saturation, value = _SHADES[number // 4 % len(_SHADES)]
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


class _Painter:
    """Owns the legend of one picture, which grows as its panels are drawn."""

    def __init__(self, classes: Mapping[str, str], size: int, scale: float, find: Find) -> None:
        self.lettering = Lettering(size)
        self._classes, self._scale, self._find = classes, scale, find
        self._line, self._margin, self._stroke = round(size * 1.3), size // 4, max(2, size // 7)
        self._ids: set[int] = set()
        self._numbered: dict[str, None] = {}

    def panel(self, plain: PIL.Image.Image, layer: Layer) -> PIL.Image.Image:
        panel = plain.copy()
        if layer["mask"]:
            self._tint(panel, self._find(layer["mask"]), layer["background"])
        pen = PIL.ImageDraw.Draw(panel)
        boxes = sorted(layer["boxes"], key=lambda box: -(box["score"] or 0))
        self._ids.update(box["class_id"] for box in boxes if box["class_id"] is not None)
        areas = [self._outline(pen, box, max(panel.size)) for box in reversed(boxes)][::-1]
        # A box with text is likely to hold text, which no label should hide.
        taken = [area for box, area in zip(boxes, areas, strict=True) if box["text"]]
        for box, area in zip(boxes[:_MOST_LABELS], areas, strict=False):
            self._label(pen, box, area, taken, panel.size)
        return panel

    def legend(self, width: int) -> PIL.Image.Image:
        entries: list[tuple[str, Colour | None]] = [
            *((self._name_of(number), colour_of(number)) for number in sorted(self._ids)),
            *((f"{self.lettering.number_of(t)} {t}", colour_of(t)) for t in self._numbered),
        ]
        if (more := len(entries) - _MOST_IN_LEGEND) > 0:
            entries[_MOST_IN_LEGEND:] = [(f"and {more} more", None)]
        return self.strip(entries, width)

    def strip(self, entries: Iterable[tuple[str, Colour | None]], width: int) -> PIL.Image.Image:
        """Texts after their colours, in as many lines as they need."""
        line, margin, placed = self._line, self._margin, []
        left = top = margin
        for name, colour in entries:
            text = self.lettering.legible(name)
            length = self.lettering.width(text) + (line if colour else 0)
            if left > margin and left + length > width:
                left, top = margin, top + line
            placed.append((left, top, text, colour))
            left += length + line // 2
        strip = PIL.Image.new("RGB", (width, top + line + margin if placed else 0), "white")
        pen = PIL.ImageDraw.Draw(strip)
        for left, top, text, colour in placed:
            if colour:
                pen.rectangle((left, top + 2, left + line - 6, top + line - 4), colour)
            self.lettering.write(pen, left + (line if colour else 0), top, text)
        return strip

    def _name_of(self, number: int) -> str:
        return self._classes.get(str(number), str(number))

    def _tint(self, panel: PIL.Image.Image, file: Path, background: list[int]) -> None:
        with PIL.Image.open(file) as mask:
            ids = np.asarray(mask.convert("I").resize(panel.size, PIL.Image.Resampling.NEAREST))
        shown = set(np.flatnonzero(np.bincount(ids.ravel())).tolist()) - set(background)
        self._ids |= shown
        colours = np.zeros((ids.max() + 1, 4), np.uint8)
        for number in shown:
            colours[number] = (*colour_of(number), _MASK_OPACITY)
        tint = colours[ids]
        # The rim has the legend's colour, whatever lies under it.
        around = np.pad(ids, 1, mode="edge")
        sides = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
        tint[np.any([side != ids for side in sides], 0) & (tint[..., 3] > 0), 3] = 255
        overlay = PIL.Image.fromarray(tint)
        panel.paste(overlay, mask=overlay)

    def _outline(self, pen: PIL.ImageDraw.ImageDraw, box: Box, side: int) -> Area:
        points = (np.array(box["points"]) * self._scale).clip(-side, 2 * side)
        (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
        if len(points) == 2:
            pen.rectangle((left, top, right, bottom), None, _colour_of_box(box), self._stroke)
        else:
            path = [*points.ravel().tolist(), *points[0].tolist()]
            pen.line(path, _colour_of_box(box), self._stroke, "curve")
        return left, top, right, bottom

    def _label(
        self,
        pen: PIL.ImageDraw.ImageDraw,
        box: Box,
        area: Area,
        taken: list[Area],
        size: tuple[int, int],
    ) -> None:
        """Where it has no room, a class is left to its colour, and a text to the legend."""
        name = box["text"] or ("" if box["class_id"] is None else self._name_of(box["class_id"]))
        score = "" if box["score"] is None else f"{box['score']:.2f}"
        if not (text := ": ".join(filter(None, (self.lettering.legible(name), score)))):
            return
        left, top, _, bottom = area
        tops = (top - self._line, bottom + 1, top)
        places = [self._place(text, left, y, size) for y in tops]
        place = next((p for p in places if not any(_overlap(p, other) for other in taken)), None)
        if place is None and box["text"]:
            text = self.lettering.number_of(name)
            place = self._place(text, left - self._width_of(text), top, size)
            if can_write(name):
                self._numbered[name] = None
        if place:
            taken.append(place)
            colour = _colour_of_box(box)
            ink = "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 120 else "white"
            pen.rectangle(place, colour)
            self.lettering.write(pen, place[0] + self._margin, place[1], text, ink)

    def _place(self, text: str, left: float, top: float, size: tuple[int, int]) -> Area:
        width = self._width_of(text)
        left, top = max(0, min(left, size[0] - width)), max(0, min(top, size[1] - self._line))
        return left, top, left + width, top + self._line - 1

    def _width_of(self, text: str) -> int:
        return self.lettering.width(text) + 2 * self._margin


def _colour_of_box(box: Box) -> Colour:
    return colour_of((box["text"] or 0) if box["class_id"] is None else box["class_id"])


def _overlap(one: Area, other: Area) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def _stacked(parts: list[PIL.Image.Image]) -> PIL.Image.Image:
    whole = PIL.Image.new("RGB", (parts[0].width, sum(part.height for part in parts)), "white")
    for index, part in enumerate(parts):
        whole.paste(part, (0, sum(above.height for above in parts[:index])))
    return whole


def _beside(panels: list[PIL.Image.Image], gap: int = 6) -> PIL.Image.Image:
    step = panels[0].width + gap
    whole = PIL.Image.new("RGB", (step * len(panels) - gap, panels[0].height), "white")
    for index, panel in enumerate(panels):
        whole.paste(panel, (index * step, 0))
    return whole
