"""Tables as plain text, for a terminal or a tracker that shows nothing better."""

from __future__ import annotations

import re
import shlex
import unicodedata

from runcast._files import IS_WINDOWS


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


def for_shell(word: object) -> str:
    """One word of a command that the user is to type, quoted for this system's shell.

    Example::

        print(f"tensorboard --logdir {for_shell('my runs')}")
    """
    text = str(word)
    if not IS_WINDOWS:
        return shlex.quote(text)
    if re.fullmatch(r"[\w:/\\.=+-]+", text):
        return text
    # Only double quotes serve both cmd and PowerShell, which must not run what is between them.
    text = re.sub(r"\$(?![/\\])|[`\u201c-\u201e]", r"`\g<0>", text)
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", text) + '"'


def width_of(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
