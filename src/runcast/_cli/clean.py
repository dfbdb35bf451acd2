"""`runcast clean`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from runcast._cli.options import Finder, dry_run_option, folders_argument, json_option
from runcast._cli.output import print_json, print_table, size_in_words
from runcast._cli.standing import standings
from runcast._delivery.cursor import (
    BusyError,
    Cursor,
    exclusive_use,
    stored_everywhere,
    trackers_of,
)
from runcast._delivery.registry import backend_class
from runcast._errors import say
from runcast._files import delete, size_on_disk
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.summary import RunSummary
from runcast.backend import OFFLINE


@click.command()
@folders_argument
@dry_run_option
@json_option
def clean(folders: tuple[Path, ...], dry_run: bool, as_json: bool) -> None:
    """Free disk space: delete delivered or rebuildable files.

    The journal, its media and your own files are kept. `runcast view` and `runcast sync` write the
    files of VisualDL and TensorBoard again.
    """
    finder, has_failed = Finder(folders), False
    freed: list[dict[str, Any]] = []
    for folder, summary in finder.runs():
        try:
            with contextlib.nullcontext() if dry_run else exclusive_use(folder):
                if summary.state == "running":
                    raise BusyError("it is running")
                for what, paths in _disposable(folder, summary):
                    size = sum(map(size_on_disk, paths))
                    for path in () if dry_run else paths:
                        delete(path)
                    freed.append({"dir": str(folder.path), "what": what, "size": size})
        except (BusyError, OSError) as error:
            has_failed |= not isinstance(error, BusyError)
            say(f"{folder.path} is left as it is: {error}.")
    if as_json:
        print_json(freed)
    elif freed:
        rows = ([Path(f["dir"]).name, f["what"], size_in_words(f["size"])] for f in freed)
        print_table([["id", "what", "size"], *rows])
    total = size_in_words(sum(item["size"] for item in freed))
    say(f"this would free {total}." if dry_run else f"freed {total}.")
    sys.exit(1 if has_failed else finder.exit_code)


def _disposable(folder: RunFolder, summary: RunSummary) -> Iterator[tuple[str, list[Path]]]:
    """Each cursor comes before its files, so that a kill leaves no claim to what is gone."""
    if copies := _stored_copies(folder):
        yield "copies of stored checkpoints", copies
    for name in trackers_of(folder, summary.backends):
        try:
            backend = backend_class(name)
        except (ValueError, ImportError):  # Its plug-in is not installed here.
            continue
        cursors = [c for c in Cursor.all_of(folder, name) if folder.holds(c.path.parent)]
        if files := _matching(folder, name, backend.rebuilt_files):
            yield f"{name}'s files, which can be rebuilt", [*(c.path for c in cursors), *files]
        is_on_server = standings(folder, summary)[name]["state"] == "delivered"
        if is_on_server and (files := _matching(folder, name, backend.delivered_files)):
            offline = [cursor.path for cursor in cursors if cursor.destination == OFFLINE]
            yield f"{name}'s files, which its server has", [*offline, *files]


def _stored_copies(folder: RunFolder) -> list[Path]:
    """Also those of a checkpoint whose job was killed before it reached the journal."""
    if not (copies := _matching(folder, folder.staged.name, ("*",))):
        return []
    index = JournalIndex().catch_up(folder.journal)
    is_stored = stored_everywhere(folder, index)
    needed = {upload.id for upload in index.uploads if not is_stored(upload.position)}
    return [path for path in copies if path.name not in needed]


def _matching(folder: RunFolder, name: str, globs: tuple[str, ...]) -> list[Path]:
    top = folder.path / name
    paths = (path for glob in globs for path in sorted(top.glob(glob)))
    # Not through a link, even one that stays inside: it might lead to the journal or the media.
    real = folder.path.resolve()
    return [p for p in paths if p.parent.resolve() == real / p.parent.relative_to(folder.path)]
