"""The options that several commands share, and the runs that their arguments name."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from runcast._config.environment import default_dir
from runcast._delivery.registry import resolve
from runcast._errors import RuncastError, say
from runcast._mirror.copies import cached_runs, urls_called
from runcast._mirror.place import is_url
from runcast._store.folder import MAX_DEPTH, RunFolder, runs_below, runs_called
from runcast._store.summary import RunSummary, summarize
from runcast._values.redaction import redact_text

_MOST_LISTED = 10

_F = TypeVar("_F", bound=Callable[..., Any])


def to_option(check: Callable[[list[str]], list[str]], help: str) -> Callable[[_F], _F]:
    """`--to` may be repeated, and each may hold several names."""

    def checked(context: object, parameter: object, given: tuple[str, ...]) -> list[str]:
        try:
            return check(list(dict.fromkeys(" ".join(given).replace(",", " ").lower().split())))
        except (ValueError, ModuleNotFoundError) as error:
            raise click.BadParameter(str(error)) from error

    return click.option("--to", "names", metavar="NAME", multiple=True, callback=checked, help=help)


def repeated_option(*names: str, metavar: str, help: str) -> Callable[[_F], _F]:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} It can be repeated.")


trackers_option = to_option(
    lambda names: [spec.name for spec in resolve(names or None)],
    "A tracker to report to. It can be repeated. By default RUNCAST_BACKENDS.",
)
project_option = click.option(
    "--project", help='The project. By default RUNCAST_PROJECT, else "default".'
)
dir_option = click.option(
    "--dir", metavar="FOLDER", help='Where runs are kept. By default RUNCAST_DIR, else "runs".'
)
tags_option = repeated_option("--tag", "tags", metavar="TAG", help="A label.")


class _FolderOrUrl(click.Path):
    """A URL stays text, since a `Path` would drop one of its slashes."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value if is_url(value) else super().convert(value, param, ctx)


folders_argument = click.argument(
    "folders",
    nargs=-1,
    type=_FolderOrUrl(file_okay=False, path_type=Path),
    callback=lambda context, parameter, given: given or (Path(default_dir()),),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_argument = click.argument("run", type=_FolderOrUrl(file_okay=False, path_type=Path))
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")


class Finder:
    """Finds the runs below some folders. One that cannot be read is reported and left out.

    A word that is no folder stands for the run with that id or name, or that part of an id.
    """

    def __init__(
        self, given: Sequence[Path | str], *, takes_parts: bool = True, takes_urls: bool = False
    ) -> None:
        self._urls = [str(url) for url in given if is_url(url)]
        if self._urls and not takes_urls:
            raise click.UsageError("Only ls, show, logs, sync and fork take a mirror's URL.")
        paths = (Path(path) for path in given if not is_url(path))
        self.roots = [_absolute(_named_by(path, takes_parts) or path) for path in paths]
        self.unreadable: set[object] = set()

    @property
    def are_all_runs(self) -> bool:
        names = {folder.location for folder in self.folders()} if self._urls else ()
        are_mirrored = all(redact_text(url).rstrip("/") in names for url in self._urls)
        return are_mirrored and all(RunFolder(root).exists() for root in self.roots)

    @property
    def exit_code(self) -> int:
        return 1 if self.unreadable else 0

    def folders(self) -> list[RunFolder]:
        paths = dict.fromkeys(path for root in self.roots for path in runs_below(root))
        folders = [RunFolder(path) for path in paths]
        for at, url in enumerate(self._urls):
            found, errors = cached_runs(url)
            if not (found or errors) and (named := _url_named_by(url)):
                self._urls[at] = named
                found, errors = cached_runs(named)
            folders += found
            for error in errors:
                self._report(str(error), str(error))
        return folders

    def runs(self, *, only_one: bool = False) -> list[tuple[RunFolder, RunSummary]]:
        """Raises if there is none."""
        folders, places = self.folders(), [*map(str, self.roots), *map(redact_text, self._urls)]
        if only_one and len(folders) > 1:
            locations = [folder.location for folder in folders]
            raise click.ClickException(_several(f"{places[0]} holds", locations))
        if not folders:
            raise click.ClickException(
                f"There is no run in {', '.join(places)}. Give a run's folder, one up to "
                f"{MAX_DEPTH} levels above it, or the name or a part of the id of a run in "
                f"{default_dir()}. A mirror needs its URL, which for a disk begins with file://."
            )
        for place in places:
            if not any(Path(folder.location).is_relative_to(place) for folder in folders):
                self._report(place, f"there is no run in {place}.")
        return [(folder, summary) for folder in folders if (summary := self.summarize(folder))]

    def summarize(self, folder: RunFolder) -> RunSummary | None:
        try:
            return summarize(folder)
        except (RuncastError, OSError) as error:
            self._report(folder.path, str(error))
            return None

    def _report(self, subject: object, message: str) -> None:
        if subject not in self.unreadable:
            self.unreadable.add(subject)
            say(message)


def one_run(given: Path | str, *, takes_urls: bool = False) -> tuple[RunFolder, RunSummary]:
    for run in Finder([given], takes_urls=takes_urls).runs(only_one=True):
        return run
    raise click.exceptions.Exit(1)  # The finder has said what is wrong with it.


def _named_by(given: Path, takes_parts: bool) -> Path | None:
    word, root = str(given), _absolute(Path(default_dir()))
    if given.is_absolute() or os.path.lexists(given.expanduser()):
        return None
    if not (found := runs_called(given.as_posix(), root)):
        found = [path for path in runs_below(root) if word in path.name]
        if found and not takes_parts:
            raise click.UsageError(f"With --yes, give a whole id or name, such as {found[0].name}.")
    if len(found) > 1:
        raise click.ClickException(_several(f"{word!r} fits", found))
    is_project = takes_parts and len(given.parts) == 1 and (root / given).is_dir()
    return found[0] if found else root / given if is_project else None


def _url_named_by(url: str) -> str | None:
    try:
        found = urls_called(url)
    except RuncastError:  # The user may have no right to list the folder above.
        return None
    if len(found) > 1:
        raise click.ClickException(redact_text(_several(f"{url} fits", found)))
    return found[0] if found else None


def _several(what: str, paths: Sequence[Path | str]) -> str:
    lines = [str(path) if is_url(path) else os.path.relpath(path) for path in paths[:_MOST_LISTED]]
    more = ["..."] * (len(paths) > _MOST_LISTED)
    return "\n  ".join([f"{what} {len(paths)} runs. Give one's id or folder:", *lines, *more])


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))
