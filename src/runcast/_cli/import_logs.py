"""`runcast import`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import click

from runcast._cli.options import dir_option, project_option, tags_option, trackers_option
from runcast._cli.sync import sync
from runcast._errors import RuncastError, say
from runcast._logs.importing import Importer, Log, find_logs
from runcast._run.run import Run


@click.command("import")
@click.argument(
    "root", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@trackers_option
@project_option
@dir_option
@tags_option
@click.option(
    "--stitch",
    is_flag=True,
    help="Treat the files in a folder as one resumed job: where they overlap, keep the later "
    "points.",
)
@click.pass_context
def import_logs(
    context: click.Context, /, root: Path, names: list[str], stitch: bool, **options: Any
) -> None:
    """Turn existing VisualDL and TensorBoard logs into runs.

    Each folder of log files below DIR becomes one run, and is sent to the trackers. Importing again
    adds only what is new.
    """
    if not (logs := list(find_logs(root, stitch))):
        raise click.ClickException(
            f"There is no VisualDL or TensorBoard log in {root}, outside runcast's own runs. "
            "To send one of those to a tracker, use: runcast sync --to NAME"
        )
    warnings.showwarning = lambda message, *where, **more: say(str(message))
    # This process is not the one that wrote the logs, so nothing of it is captured.
    ours: dict[str, Any] = {"delivery": "later", "rank": 0, "disabled": False, "capture": ()}
    importer, folders = Importer(), []
    for log in logs:
        name = _name(log, root.resolve())
        try:
            with Run([], id=log.id, name=name, **ours, **options) as run:
                added = importer.add(log, run)
        except (ValueError, RuncastError) as error:
            raise click.ClickException(str(error)) from error
        say(f"{name}: {added} new points from {log.format.name}")
        if run.dir.exists():
            folders.append(run.dir)
        elif added:
            raise click.ClickException(f"Cannot write to {run.dir}. Choose another --dir.")
    try:
        if folders:
            context.invoke(sync, folders=tuple(folders), names=names)
    except SystemExit as ending:
        if ending.code:
            raise
    context.exit(0 if importer.is_complete else 1)


def _name(log: Log, root: Path) -> str:
    is_below = root in log.folder.parents
    return log.folder.relative_to(root).as_posix() if is_below else log.folder.name
