"""`runcast tag` and `runcast rename`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from runcast._cli.options import json_option, one_run, repeated_option, run_argument
from runcast._cli.standing import standings
from runcast._cli.sync import sync
from runcast._errors import say
from runcast._files import open_to_append
from runcast._store.folder import RunFolder, relabelling, write_labels
from runcast._store.journal import encode, make_durable
from runcast._store.summary import RunSummary
from runcast._store.writer import WriterInfo


@click.command()
@run_argument
@click.argument("added", metavar="[TAG]...", nargs=-1)
@repeated_option("--remove", "removed", metavar="TAG", help="A tag to remove.")
@json_option
def tag(run: Path, added: tuple[str, ...], removed: tuple[str, ...], as_json: bool) -> None:
    """Add or remove a run's tags, on disk and in its trackers."""
    if not (added or removed):
        raise click.UsageError("Give a tag to add, or --remove TAG.")
    _relabel(run, as_json, added=added, removed=removed)


@click.command()
@run_argument
@click.argument("name")
@json_option
def rename(run: Path, name: str, as_json: bool) -> None:
    """Change a run's name, on disk and in its trackers.

    Its id and its folder's path stay the same.
    """
    _relabel(run, as_json, name=name)


def _relabel(run: Path, as_json: bool, **labels: Any) -> None:
    folder, summary = one_run(run)
    _check_writable(folder, summary)
    trackers = standings(folder, summary)
    # A tag is no reason to upload a run that its owner has kept offline.
    reached = [name for name in trackers if trackers[name]["state"] == "delivered"]
    try:
        change = relabelling(**labels)
        record = encode(change)
        with open_to_append(folder.journal) as journal:
            if journal.write(record) != len(record):
                raise OSError("the disk is full")
        make_durable(folder.journal)
        info = write_labels(folder, change)
    except (ValueError, OSError) as error:
        raise click.ClickException(f"Cannot change {folder.path}: {error}.") from error
    say(f"{info.id} has the name {info.name!r} and the tags {list(info.tags)}.")
    if summary.state == "running":
        say("its job passes that on to the trackers, or else `runcast sync` does.")
        reached = []
    elif others := [name for name in trackers if name not in reached]:
        say(f"the next `runcast sync` passes that on to {', '.join(others)}.")
    if reached:
        options = {"folders": (folder.path,), "names": reached, "as_json": as_json}
        click.get_current_context().invoke(sync, **options)
    elif as_json:
        click.echo("[]")


def _check_writable(folder: RunFolder, summary: RunSummary) -> None:
    origin = WriterInfo.read(folder).origin
    if summary.state == "running" and not origin.is_this_machine:
        # Over NFS, two machines that append at once can write over each other.
        message = f"The run is being written on {origin.host}. Do this there, or once it has ended."
        raise click.ClickException(message)
    if not folder.holds(folder.journal):
        message = f"{folder.journal} is a link that leads out of the run's folder."
        raise click.ClickException(message)
