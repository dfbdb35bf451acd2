"""How the commands print their results. A run's text must not be able to steer the terminal."""

from __future__ import annotations

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import click

from runcast._errors import printable, printable_lines, say
from runcast._values.text import aligned, width_of

INTERRUPTED = 130
"""The exit code after Ctrl-C."""

_GAP = 2
_NARROWEST_COLUMN = 12


def echo(text: str = "") -> None:
    """What the terminal's encoding lacks is spelt out."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def print_json(data: Any) -> None:
    echo(json.dumps(for_json(data), indent=1, allow_nan=False))


def print_text(text: str) -> None:
    echo(printable_lines(text))


def print_table(rows: Iterable[Sequence[object]], spare: Sequence[str] = ()) -> None:
    """The first row is the header. A pipe gets each row whole, on one line.

    In a terminal, cells wrap and columns give way: those that `spare` names, and then the last.
    """
    cells = [list(map(_cell, row)) for row in rows]
    if (room := terminal_width()) is None or len(cells) == 1:
        echo(aligned(cells))
        return
    from tabulate import tabulate

    columns, hidden = [column for column in zip(*cells, strict=True) if any(column[1:])], []
    while (widths := _fitted(columns, room)) is None:
        named = (column for name in spare for column in columns if column[0] == name)
        columns.remove(column := next(named, columns[-1]))
        hidden.append(column[0])
    # The library's own wrapping converts the cells, so that "False" becomes True.
    header = [_wrapped(c[0], width - _GAP) for c, width in zip(columns, widths, strict=True)]
    body = (map(_wrapped, row, widths) for row in list(zip(*columns, strict=True))[1:])
    echo(tabulate(map(list, body), header, disable_numparse=True))
    if hidden:
        say(
            f"no room for {', '.join(hidden[:8])}{', ...' * (len(hidden) > 8)}. Pipe the output to "
            "see every column."
        )


def terminal_width() -> int | None:
    """None where the output goes to a file or a pipe."""
    columns = max(2 * _NARROWEST_COLUMN, shutil.get_terminal_size().columns)
    return columns if sys.stdout.isatty() else None


def size_in_words(size: int) -> str:
    from tqdm import tqdm

    return f"{size}B" if size < 1000 else str(tqdm.format_sizeof(size, "B"))


def time_in_words(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def print_lines(rows: Sequence[Sequence[object]], room: int, shrinking: Sequence[str]) -> None:
    """A line for each row. The columns that `shrinking` names lose their middles to fit."""
    columns = [list(map(_cell, column)) for column in zip(*rows, strict=True)]
    columns = [column for column in columns if any(column[1:])]
    widths = [max(map(width_of, column)) for column in columns]
    elastic = [at for at, column in enumerate(columns) if column[0] in shrinking]
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
        widest = max(elastic, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, len(columns[widest][0]))
    for row in zip(*columns, strict=True):
        cells = map(_of_width, row, widths)
        echo((" " * _GAP).join(cells).rstrip())


def _wrapped(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text or " "
    has_wide_letters = width_of(text) > len(text)
    return "\n".join(textwrap.wrap(text, width // 2 if has_wide_letters else width))


def _of_width(text: str, width: int) -> str:
    head, tail = text[: min(len(text) // 2, width)], text[len(text) // 2 :][-width:]
    while width_of(text) > width:
        head, tail = (head[:-1], tail) if len(head) > len(tail) else (head, tail[1:])
        text = f"{head}~{tail}"
    return text + " " * (width - width_of(text))


def _fitted(columns: list[tuple[str, ...]], room: int) -> list[int] | None:
    """The widest shrink first. An id stays whole, so that it can be copied."""
    # The library makes a column two wider than its header.
    natural = [max(width_of(c[0]) + _GAP, *map(width_of, c)) for c in columns]
    for widest in range(room, min(room, _NARROWEST_COLUMN) - 1, -1):
        pairs = zip(columns, natural, strict=True)
        widths = [min(width, room if column[0] == "id" else widest) for column, width in pairs]
        if sum(widths) + _GAP * (len(widths) - 1) <= room:
            return widths
    return None


def _cell(value: object) -> str:
    text = f"{value:.6g}" if type(value) is float else str(value)
    return "" if value is None else printable(text)


def for_json(data: Any) -> Any:
    """JSON has no NaN or inf, so they are text."""
    if isinstance(data, dict):
        return {key: for_json(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return list(map(for_json, data))
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
