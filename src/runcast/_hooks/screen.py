"""What a terminal would be left showing of some output, so that a progress bar is one line."""

from __future__ import annotations

import re

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?"
_PIECES = re.compile(rf"({_ESCAPE}|[\r\n]|\x08+)")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_TALLEST = 200
_OTHER_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Screen:
    """Owns the lines that may yet be drawn over. One thread at a time uses it."""

    def __init__(self, longest: int) -> None:
        """A longer line keeps its start, which has the name that gives a credential away."""
        self._longest = longest
        self._lines = [""]
        self._row = 0
        self._is_at_start = False
        """After a carriage return, the next text replaces the line."""
        self._redrawn = 0
        """How many lines the cursor has lately gone up."""
        self._has_returned = False
        """Whether the cursor has gone back in the last line."""

    def write(self, text: str) -> None:
        self._redrawn = climbed = 0
        for piece in filter(None, _PIECES.split(text)):
            if piece[0] in "\n\r\b":
                self._has_returned = piece != "\n"
            if piece == "\n":
                self._row, self._is_at_start, climbed = self._row + 1, True, 0
                self._lines += [""] * (self._row == len(self._lines))
            elif piece in ("\r", "\x1b[G", "\x1b[1G"):
                self._is_at_start = True
            elif piece[0] == "\b":
                self._lines[self._row] = self._lines[self._row][: -len(piece)]
            elif piece == "\x1b[2K" or (piece in ("\x1b[K", "\x1b[0K") and self._is_at_start):
                self._lines[self._row] = ""
            elif up := _UP.fullmatch(piece):
                count = int(up[1] or 1)
                self._row, climbed = max(0, self._row - count), climbed + count
                self._redrawn = max(self._redrawn, min(climbed, _TALLEST))
                self._is_at_start |= piece.endswith("F")
            elif piece[0] != "\x1b":
                before = "" if self._is_at_start else self._lines[self._row]
                self._lines[self._row] = (before + _OTHER_CONTROLS.sub("", piece))[: self._longest]
                self._is_at_start = False

    def take_settled(self) -> list[str]:
        """The lines that nothing is being drawn over."""
        count = max(0, min(self._row, len(self._lines) - 1 - self._redrawn))
        settled, rest = self._lines[:count], self._lines[count:]
        self._lines, self._row = rest, self._row - count
        return [line.rstrip() for line in settled]

    def redrawn(self) -> str:
        """The lines that are being drawn over, as they stand."""
        return "\n".join(self._lines).rstrip() if self._redrawn or self._has_returned else ""

    def take_all(self) -> list[str]:
        lines, self._lines, self._row = [line.rstrip() for line in self._lines], [""], 0
        while lines and not lines[-1]:
            lines.pop()
        return lines
