"""Text in pictures. Pillow's own font has little but ASCII, so the machine's fonts do the rest."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from pathlib import Path
from typing import Any

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

_FOLDERS = (
    *("~/.fonts", "~/.local/share/fonts", "/usr/share/fonts", "/usr/local/share/fonts"),
    *("~/Library/Fonts", "/Library/Fonts", "/System/Library/Fonts", "$WINDIR/Fonts"),
    "$CONDA_PREFIX/fonts",
)
_BROAD = re.compile("cjk|wqy|hansans|fallback|msyh|simhei|pingfang|hiragino|unicode|dejavusans")
_STYLED = re.compile("bold|italic|oblique|light|thin|black|serif|mono")
_MOST_FONTS = 300
_OWN_FONT = ""
_IN_NO_FONT = "\U0010fffe"


class Lettering:
    """Writes in one picture. What no font has becomes a number, which `caption` explains."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._numbers: dict[str, str] = {}

    @property
    def caption(self) -> str:
        return "; ".join(f"{n} {text}" for text, n in self._numbers.items() if not can_write(text))

    def number_of(self, text: str) -> str:
        return self._numbers.setdefault(text, f"[{len(self._numbers) + 1}]")

    def legible(self, text: str, longest: int = 60) -> str:
        """One line, as `width` and `write` take it."""
        return _one_line(text)[:longest] if can_write(text) else self.number_of(text)

    def width(self, text: str) -> int:
        return round(sum(font.getlength(part) for font, part in self._runs(text)))

    def write(self, pen: Any, left: float, top: float, text: str, colour: Any = "black") -> None:
        baseline = top + _font(_OWN_FONT, self._size).getmetrics()[0]
        for font, part in self._runs(text):
            pen.text((left, baseline), part, colour, font, anchor="ls")
            left += font.getlength(part)

    def _runs(self, text: str) -> list[tuple[Any, str]]:
        runs = itertools.groupby(text, _file_with)
        return [(_font(file, self._size), "".join(part)) for file, part in runs]


def can_write(text: str) -> bool:
    return None not in map(_file_with, _one_line(text))


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


@functools.lru_cache(maxsize=1 << 14)
def _file_with(letter: str) -> str | None:
    if letter.isascii():
        return _OWN_FONT
    for file in (_OWN_FONT, *_font_files()):
        with contextlib.suppress(OSError):  # It is damaged, or comes in fixed sizes.
            if _shape(file, letter) != _shape(file, _IN_NO_FONT):
                return file
    return None


def _shape(file: str, letter: str) -> bytes:
    """Pillow does not say which letters a font has, but draws all that it lacks alike."""
    image = PIL.Image.new("L", (24, 24))
    PIL.ImageDraw.Draw(image).text((4, 0), letter, 255, _font(file, 16))
    return image.tobytes()


@functools.lru_cache(maxsize=2 * _MOST_FONTS)
def _font(file: str, size: int) -> Any:
    if file == _OWN_FONT:
        return PIL.ImageFont.load_default(size)
    # The other engine draws a dotted circle under a lone accent, which would pass for a letter.
    return PIL.ImageFont.truetype(file, size, layout_engine=PIL.ImageFont.Layout.BASIC)


@functools.cache
def _font_files() -> list[str]:
    def order(file: Path) -> tuple[bool, bool, Path]:
        name = file.name.lower()
        return not _BROAD.search(name), bool(_STYLED.search(name)), file

    files = [
        Path(folder, name)
        for root in _FOLDERS
        for folder, _, names in os.walk(os.path.expanduser(os.path.expandvars(root)))
        for name in names
        # That font of macOS has a box for every letter.
        if name.lower().endswith((".ttf", ".ttc", ".otf")) and "LastResort" not in name
    ]
    return [str(file) for file in sorted(files, key=order)[:_MOST_FONTS]]
