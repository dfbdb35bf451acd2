"""`runcast rm`."""

from __future__ import annotations

import contextlib
import secrets
import sys
from pathlib import Path
from typing import Any

import click

from runcast._cli.options import Finder, dry_run_option, json_option
from runcast._cli.output import print_json, print_table, size_in_words
from runcast._cli.standing import describe
from runcast._delivery.cursor import BusyError, exclusive_use
from runcast._delivery.registry import backend_class
from runcast._errors import say
from runcast._files import IS_WINDOWS, delete
from runcast._store.folder import RunFolder, runs_below

Row = dict[str, Any]

_SHARED = "its folder is not named after it, and may hold files of yours. Delete it yourself"


@click.command("rm")
@click.argument("runs", nargs=-1, required=True, type=click.Path(file_okay=False))
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--force", is_flag=True, help="Also delete runs that are running or not delivered.")
@dry_run_option
@json_option
def remove(runs: tuple[str, ...], yes: bool, force: bool, dry_run: bool, as_json: bool) -> None:
    """Delete runs from this disk.

    Everything in their folders is deleted, including checkpoints. The trackers keep their copies.
    """
    if not all(runs):  # As an unset variable gives it. It would stand for the working directory.
        raise click.UsageError("An argument is empty. Give a run's id or folder.")
    # A part that fitted one run yesterday may fit another today.
    finder = Finder(runs, takes_parts=not yes)
    rows = [describe(folder, summary) for folder, summary in finder.runs()]
    for row in rows:
        row.update(is_deleted=False, refusal=_refusal(row, force))
    if not as_json and rows:
        cells = ([r["id"], r["status"], size_in_words(r["size"]), _plan(r)] for r in rows)
        print_table([["id", "status", "size", "plan"], *cells])
    if (chosen := [row for row in rows if not row["refusal"]]) and not dry_run:
        if not yes:
            question = f"Delete {len(chosen)} run folder(s), with any checkpoints inside?"
            click.confirm(question, abort=True, err=True)
        for row in chosen:
            _delete(row, force)
        say(f"deleted {sum(row['is_deleted'] for row in chosen)} of {len(rows)}.")
    if as_json:
        print_json([{key: row[key] for key in ("dir", "is_deleted", "refusal")} for row in rows])
    sys.exit(1 if any(row["refusal"] for row in rows) else finder.exit_code)


def _refusal(run: Row, force: bool) -> str | None:
    if RunFolder(Path(run["dir"])).shared_mark.exists():
        return _SHARED
    if force:
        return None
    if run["status"] == "running":
        return "it is running"
    if any(next(runs_below(child), None) for child in Path(run["dir"]).iterdir()):
        return "another run lies inside it"
    trackers = run["trackers"].items()
    lacking = [n for n, standing in trackers if standing["state"] != "delivered" and _is_remote(n)]
    return f"it is not delivered to {', '.join(lacking)}" if lacking else None


def _is_remote(name: str) -> bool:
    """A viewer's files go with the folder, whether they are complete or not."""
    try:
        return not backend_class(name).rebuilt_files
    except (ValueError, ImportError):
        return True


def _plan(run: Row) -> str:
    if run["refusal"] == _SHARED:
        return f"keep: {_SHARED}"
    return f"keep without --force: {run['refusal']}" if run["refusal"] else "delete"


def _delete(run: Row, force: bool) -> None:
    folder = RunFolder(Path(run["dir"]))
    try:
        if folder.path.is_symlink():
            raise OSError(f"it is a link. Give the folder itself, {folder.path.resolve()}")
        # A job may have taken the run up while the question was open.
        with contextlib.nullcontext() if force and not IS_WINDOWS else exclusive_use(folder):
            if not IS_WINDOWS:
                delete(folder.path)
        if IS_WINDOWS:
            # It deletes no open file, not even our locks. Nor does it rename a folder that has
            # one, so a run that is in use stays whole.
            delete(folder.path.rename(folder.path.with_name(f".{secrets.token_hex(4)}")))
        run["is_deleted"] = True
    except (BusyError, OSError) as error:
        run["refusal"] = str(error)
        say(f"cannot delete {folder.path}: {error}.")
