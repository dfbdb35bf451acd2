"""Reads all the runs below a folder that pass some filters."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

from runcast._config.environment import default_dir
from runcast._errors import RuncastError, warn
from runcast._files import StrPath
from runcast._mirror.copies import cached_runs
from runcast._mirror.place import is_url
from runcast._reading.run import RunData, import_pandas, read_folder
from runcast._store.folder import RunFolder, runs_below
from runcast._store.snapshot import SMALLEST_GAIN
from runcast._store.summary import State, summarize
from runcast._values.checks import check_choice
from runcast._values.hparams import flatten

_STATES = tuple(state for kind in get_args(State) for state in get_args(kind))


class RunList(list[RunData]):
    """The list of runs that `read_runs` returns, sorted by their folders.

    Example::

        table = runcast.read_runs("runs", project="digits").to_pandas()
    """

    def to_pandas(self) -> Any:
        """The runs as a table. It needs pandas.

        Returns:
            A DataFrame with a row for each run. Its columns are `id`, `project`, `name`, `group`,
                `status`, `tags`, `last_step`, and each `hparams/<name>`, `summary/<name>` and
                `last/<metric>`.
        """
        labels = ["id", "project", "name", "group", "status", "tags", "last_step"]
        rows = [
            {
                **{label: getattr(run, label) for label in labels},
                **{f"hparams/{name}": value for name, value in flatten(run.hparams).items()},
                **{f"summary/{name}": value for name, value in run.summary.items()},
                **{f"last/{key}": value for key, value in run.last_values.items()},
            }
            for run in self
        ]
        return import_pandas().DataFrame(rows, columns=None if rows else labels)


def read_runs(
    dir: StrPath | None = None,
    *,
    project: str | None = None,
    group: str | None = None,
    tags: Iterable[str] = (),
    status: State | None = None,
) -> RunList:
    """Read the runs up to 8 levels below a folder. One that is damaged is left out, with a warning.

    A long run's metrics and media are loaded at first use, as they were at the time of this call.

    Args:
        dir: The folder to search, or a mirror's URL. By default `RUNCAST_DIR`, else "runs".
        project: Only this project's runs.
        group: Only this group's runs.
        tags: Only the runs that have all of these.
        status: Only the runs with this status, which may be "running" or "crashed".

    Example::

        runs = runcast.read_runs("runs", project="digits", status="finished")
        winner = min(runs, key=lambda run: run.best("train/loss", goal="min").value)
    """
    check_choice("status", status, (None, *_STATES))
    wanted, runs = {tags} if isinstance(tags, str) else set(tags), RunList()
    for folder in _folders_below(default_dir() if dir is None else dir):
        try:
            summary = summarize(folder)
            info = summary.info
            pairs = ((project, info.project), (group, info.group), (status, summary.state))
            if wanted <= set(info.tags) and all(given in (None, own) for given, own in pairs):
                is_long = summary.position >= SMALLEST_GAIN or is_url(folder.location)
                runs.append(read_folder(folder, summary, is_lazy=is_long))
        except (RuncastError, OSError) as error:
            warn(f"A run is left out: {error}")
    return runs


def _folders_below(top: StrPath) -> Sequence[RunFolder]:
    if is_url(top):
        folders, errors = cached_runs(str(top))
        if errors and not folders:
            raise errors[0]
        for error in errors:
            warn(f"A run is left out: {error}")
        return folders
    root = Path(os.path.abspath(os.path.expanduser(top)))
    if not root.is_dir():
        raise RuncastError(f"There is no folder {root}. Give the one that holds the runs.")
    return [RunFolder(path) for path in runs_below(root)]
