"""`runcast export`."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click

from runcast._cli.options import Finder, folders_argument
from runcast._cli.output import for_json
from runcast._errors import printable
from runcast._files import replacing
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.index import JournalIndex
from runcast._values.hparams import flatten
from runcast.events import Media, Scalars

_COLUMNS = ("project", "id", "kind", "key", "step", "time", "value")
_OTHER_FORMATS = (".xls", ".xlsx", ".ods", ".parquet", ".tsv")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # Also in their full-width forms.

Row = tuple[Any, ...]


@click.command()
@folders_argument
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "jsonl"], case_sensitive=False),
    help="By default the extension of --output, else csv.",
)
@click.option("--json", "kind", flag_value="jsonl", help="The same as --format jsonl.")
@click.option(
    "--only",
    type=click.Choice(["metrics", "hparams", "media"], case_sensitive=False),
    help="By default the first two. media gives each item's data, such as its boxes or rows.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. By default the standard output.",
)
def export(
    folders: tuple[Path, ...], kind: str | None, only: str | None, output: Path | None
) -> None:
    """Export hyperparameters and metrics as CSV or JSON Lines.

    Each row holds one value.
    """
    if output and not kind and output.suffix.lower() in _OTHER_FORMATS:
        raise click.UsageError(f"It cannot write {output.suffix}. Name a .csv or .jsonl file.")
    finder = Finder(folders)
    runs = finder.runs()
    is_json = kind == "jsonl" if kind else bool(output and "json" in output.suffix.lower())
    rows = (row for folder, summary in runs for row in _rows(folder, summary.info, only))
    try:
        with _opened(output) as file:
            # Without its mark, Excel reads a file in the machine's legacy encoding.
            _write(file, rows, is_json, "utf-8-sig" if output and not is_json else "utf-8")
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"Cannot write {output or 'the output'}: {error.strerror}."
        raise click.ClickException(message) from error
    sys.exit(finder.exit_code)


def _opened(output: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    """A file is replaced once the new one is whole. A link, pipe or device is written through."""
    if output is None:
        return contextlib.nullcontext(sys.stdout.buffer)
    is_special = output.is_symlink() or (output.exists() and not output.is_file())
    return output.open("wb") if is_special else replacing(output)


def _rows(folder: RunFolder, info: RunInfo, only: str | None) -> Iterator[Row]:
    index = JournalIndex().catch_up(folder.journal)
    for key, value in flatten(index.hparams).items() if only in (None, "hparams") else ():
        yield info.project, info.id, "hparam", key, None, None, value
    for event in index.surviving(folder.journal, index.position) if only != "hparams" else ():
        if isinstance(event, Scalars) and only != "media":
            for key, value in event.values.items():
                yield info.project, info.id, "metric", key, event.step, event.time, value
        elif isinstance(event, Media) and only == "media":
            own = dataclasses.fields(event)[len(dataclasses.fields(Media)) :]
            kind, data = type(event).__name__.lower(), {f.name: getattr(event, f.name) for f in own}
            yield info.project, info.id, kind, event.key, event.step, event.time, data


def _write(file: BinaryIO, rows: Iterable[Row], is_json: bool, encoding: str) -> None:
    """A file or a pipe gets text exactly as it is, and a terminal its control characters spelt."""
    text, is_terminal = io.TextIOWrapper(file, encoding, newline=""), file.isatty()
    try:
        if is_json:
            records = (dict(zip(_COLUMNS, map(for_json, row), strict=True)) for row in rows)
            lines = (json.dumps(record, ensure_ascii=False) for record in records)
            text.writelines(f"{printable(line) if is_terminal else line}\n" for line in lines)
        else:
            cell = _for_terminal if is_terminal else _for_spreadsheet
            csv.writer(text).writerow(_COLUMNS)
            csv.writer(text).writerows(map(cell, row) for row in rows)
    finally:
        text.detach()


def _for_terminal(value: object) -> object:
    cell = _for_spreadsheet(value)
    return printable(cell) if isinstance(cell, str) else cell


def _for_spreadsheet(value: object) -> object:
    """Text that would be taken for a formula gets a quote in front."""
    if isinstance(value, (list, dict)):
        return json.dumps(value, ensure_ascii=False)
    is_risky = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_risky else value
