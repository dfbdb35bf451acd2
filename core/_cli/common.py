"""What the commands share: finding runs, and printing."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from runcast._media.forms import aligned
from runcast._problems import RuncastError, say
from runcast._settings import default_dir
from runcast._store.folder import RunFolder
from runcast._store.glance import Glance, glance

MAX_DEPTH = 8

folders_argument = click.argument(
    "folders",
    nargs=-1,
    type=click.Path(file_okay=False, path_type=Path),
    callback=lambda context, parameter, given: given or (Path(default_dir()),),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Finder:
    """Finds the runs below some folders. One that cannot be read is reported and left out."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = [Path(os.path.abspath(root.expanduser())) for root in roots]
        self.unreadable: set[Path] = set()

    @property
    def are_all_runs(self) -> bool:
        return all(RunFolder(root).exists() for root in self._roots)

    @property
    def exit_code(self) -> int:
        return 1 if self.unreadable else 0

    def folders(self) -> list[RunFolder]:
        paths = dict.fromkeys(path for root in self._roots for path in _runs_below(root, MAX_DEPTH))
        return [RunFolder(path) for path in paths]

    def runs(self) -> list[tuple[RunFolder, Glance]]:
        """Raises if there is none."""
        if not (folders := self.folders()):
            raise click.ClickException(
                f"There is no run in {', '.join(map(str, self._roots))}. Give a run's folder, or "
                f"one up to {MAX_DEPTH} levels above it."
            )
        for root in self._roots:
            if not any(folder.path.is_relative_to(root) for folder in folders):
                self.unreadable.add(root)
                say(f"there is no run in {root}.")
        return [(folder, seen) for folder in folders if (seen := self.glance(folder))]

    def glance(self, folder: RunFolder) -> Glance | None:
        try:
            return glance(folder)
        except (RuncastError, OSError) as error:
            if folder.path not in self.unreadable:
                self.unreadable.add(folder.path)
                say(str(error))
            return None


def _runs_below(path: Path, depth: int) -> Iterator[Path]:
    try:
        folder = RunFolder(path)
        # Other tools write a `run.json` too.
        if folder.exists() and (folder.journal.exists() or folder.lock.exists()):
            yield path
        elif depth:
            for child in sorted(entry.path for entry in os.scandir(path) if entry.is_dir()):
                if not Path(child).name.startswith(".") and not _leads_back(Path(child)):
                    yield from _runs_below(Path(child), depth - 1)
    except OSError:
        return


def _leads_back(path: Path) -> bool:
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=1, allow_nan=False))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """The first row is the header. A run's name must not be able to steer the terminal."""
    texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
    click.echo(aligned([[t if t.isprintable() else ascii(t)[1:-1] for t in row] for row in texts]))
