"""What `runcast ls` shows in a terminal: a line for each run."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from runcast._cli.output import print_lines, time_in_words
from runcast._cli.standing import status_in_words
from runcast._errors import say
from runcast._mirror.copies import CachedRun
from runcast._store.curves import CurveIndex
from runcast._store.folder import RunFolder
from runcast._store.outcome import Glance

_LONGEST_ID, _END_OF_ID = 20, 8
_NARROW = 60


def print_overview(folders: list[RunFolder], runs: list[dict[str, Any]], room: int) -> None:
    """The newest comes last, next to the prompt."""
    names = Counter(run["name"] for run in runs)
    has_projects = len({run["project"] for run in runs}) > 1
    rows = []
    for folder, run in zip(folders, runs, strict=True):
        began, metric, value = (
            folder.glance
            if isinstance(folder, CachedRun)
            else Glance.of(CurveIndex(folder.journal))
        )
        row = {
            "project": run["project"] if has_projects else None,
            "name": run["name"] or _short(run["id"]),
            "id": _short(run["id"]) if run["name"] and names[run["name"]] > 1 else None,
            "status": status_in_words(run),
            "step": run["last_step"],
            "age": time_in_words(time.time() - began) if began else None,
            "metric": metric,
            "value": metric and f"{value:.4g}",
            "behind": " ".join(_behind(run)),
        }
        rows.append((began, row))
    body = [row for _, row in sorted(rows, key=lambda pair: pair[0])]
    shown = [name for name in body[0] if room >= _NARROW or name in ("name", "id", "status")]
    table = [shown, *([row[name] for name in shown] for row in body)]
    print_lines(
        table,
        room,
        shrinking=("project", "name", "metric", "behind", *["status"] * (room < _NARROW)),
    )
    if any(row["behind"] for row in body):
        say("`runcast show RUN` says what a tracker lacks, and `runcast sync` sends it.")


def _short(id: str) -> str:
    """A generated one ends with its random part, which any command takes."""
    return id if len(id) <= _LONGEST_ID else id[-_END_OF_ID:]


def _behind(run: dict[str, Any]) -> list[str]:
    """A live run's trackers are always a moment behind."""
    return [
        name
        for name, standing in run["trackers"].items()
        if standing["state"] == "behind"
        if run["status"] != "running" or standing["reasons"] or standing["destination"] is None
    ]
