"""Tables as plain text, for a terminal or a tracker that shows nothing better."""

from __future__ import annotations

import unicodedata


def aligned(cells: list[list[str]]) -> str:
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    cells = [cells[0], ["-" * width for width in widths], *cells[1:]]
    lines = []
    for row in cells:
        padded = (c + " " * (width - width_of(c)) for c, width in zip(row, widths, strict=True))
        lines.append(" | ".join(padded).rstrip())
    return "\n".join(lines)


def text_of(cell: object) -> str:
    """A table's cell as one line of text.

    Example::

        assert [text_of(cell) for cell in (None, 1.5)] == ["", "1.5"]
    """
    return "" if cell is None else " ".join(str(cell).splitlines())


def width_of(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
