"""`runcast ls`."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any

import click

from runcast._cli.common import Finder, folders_argument, json_option, print_json, print_table
from runcast._delivery.cursor import Cursor, trackers_of
from runcast._store.folder import RunFolder
from runcast._store.glance import Glance
from runcast.backend import OFFLINE


@click.command()
@folders_argument
@json_option
def ls(folders: tuple[Path, ...], as_json: bool) -> None:
    """List runs: their status, their last step and what each tracker lacks."""
    finder = Finder(folders)
    runs = [_describe(folder, seen) for folder, seen in finder.runs()]
    if as_json:
        print_json(runs)
    else:
        fields = ("project", "id", "name", "status", "last_step")
        rows = ([*(run[field] for field in fields), _summary(run["trackers"])] for run in runs)
        print_table([["project", "id", "name", "status", "step", "trackers"], *rows])
    sys.exit(bool(finder.unreadable))


def _describe(folder: RunFolder, seen: Glance) -> dict[str, Any]:
    return {
        "dir": str(folder.path),
        **{
            field: getattr(seen.info, field) for field in ("project", "id", "name", "group", "tags")
        },
        "status": seen.state,
        "last_step": seen.last_step,
        "trackers": {
            name: _standing(folder, name, seen) for name in trackers_of(folder, seen.backends)
        },
    }


def _standing(folder: RunFolder, name: str, seen: Glance) -> dict[str, Any]:
    """By the destination that has the most. A server counts before an offline store."""

    def has_all(cursor: Cursor) -> bool:
        return cursor.position >= seen.position and cursor.ended == seen.status

    best = max(
        Cursor.all_of(folder, name),
        key=lambda cursor: (has_all(cursor), cursor.destination != OFFLINE, cursor.position),
        default=Cursor(folder.delivery, ""),
    )
    is_offline = best.destination == OFFLINE
    return {
        "state": ("offline" if is_offline else "delivered") if has_all(best) else "behind",
        "destination": best.destination or None,
        "missing": max(0.0, 1 - best.position / max(1, seen.position)),
    }


def _summary(trackers: dict[str, dict[str, Any]]) -> str:
    def words(standing: dict[str, Any]) -> str:
        if standing["state"] != "behind":
            return {"delivered": "has all", "offline": "has all offline"}[standing["state"]]
        share = math.ceil(100 * standing["missing"])
        return f"lacks {share}%" if share else "lacks the status"

    return ", ".join(f"{name} {words(standing)}" for name, standing in trackers.items())
