"""How a run stands: its labels, its size, and what each tracker lacks."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from runcast._delivery.cursor import Cursor, trackers_of, urls_of
from runcast._files import read_json
from runcast._store.folder import RunFolder
from runcast._store.merging import side_journals
from runcast._store.summary import RunSummary
from runcast._store.unstored import count_in_words
from runcast.backend import OFFLINE

Found = list[tuple[RunFolder, RunSummary]]


def describe_jobs(found: Found) -> tuple[Found, list[dict[str, Any]]]:
    """One run for each job, and its description. Its other loggers' runs are `companions`."""
    leaders = [read_json(folder.companion).get("uid") for folder, _ in found]
    rows = [{**describe(*run), "companions": []} for run in found]
    first = {run[1].info.uid: i for i, run in enumerate(found) if leaders[i] is None}
    kept = []
    for i, (row, leader) in enumerate(zip(rows, leaders, strict=True)):
        if not (isinstance(leader, str) and leader in first):
            kept.append(i)
            continue
        job = rows[first[leader]]
        job["companions"].append(row["dir"])
        job["size"] += row["size"]
        job["urls"] = {**row["urls"], **job["urls"]}
        for name, standing in row["trackers"].items():
            if name not in job["trackers"] or standing["state"] == "behind":
                job["trackers"][name] = standing
    return [found[i] for i in kept], [rows[i] for i in kept]


def describe(folder: RunFolder, summary: RunSummary) -> dict[str, Any]:
    labels = ("project", "id", "name", "group", "tags")
    return {
        "dir": folder.location,
        **{field: getattr(summary.info, field) for field in labels},
        "status": summary.state,
        "has_nan": summary.has_nan,
        "last_step": summary.last_step,
        "size": folder.size(),
        "urls": urls_of(folder),
        "trackers": standings(folder, summary),
    }


def standings(folder: RunFolder, summary: RunSummary) -> dict[str, dict[str, Any]]:
    names = trackers_of(folder, summary.backends)
    return {name: _standing_of(folder, name, summary) for name in names}


def _standing_of(folder: RunFolder, name: str, summary: RunSummary) -> dict[str, Any]:
    """By the destination that has the most. A server counts before an offline store."""

    def is_at_end(cursor: Cursor) -> bool:
        return cursor.position >= summary.position and cursor.ended == summary.status

    best = max(
        Cursor.all_of(folder, name),
        key=lambda cursor: (
            is_at_end(cursor),
            cursor.destination != OFFLINE,
            cursor.position,
            -len(cursor.unstored),
        ),
        default=Cursor(folder.delivery, ""),
    )
    is_offline = best.destination == OFFLINE
    waiting, given_up = best.counts()
    is_unmerged = bool(side_journals(folder))
    has_all = is_at_end(best) and not (best.unstored or is_unmerged)
    return {
        "state": ("offline" if is_offline else "delivered") if has_all else "behind",
        "destination": best.destination or None,
        "missing": max(0.0, 1 - best.position / max(1, summary.position)),
        **({"lacks_attached": True} if is_unmerged else {}),
        "waiting": waiting,
        "given_up": given_up,
        "reasons": [
            {"state": item.state, "kind": item.kind, "reason": item.reason, "count": count}
            for item, count in Counter(best.unstored.values()).items()
        ],
    }


def status_in_words(run: dict[str, Any]) -> str:
    return f"{run['status']}{' (NaN)' * run['has_nan']}"


def trackers_in_words(trackers: dict[str, dict[str, Any]]) -> str:
    def words(standing: dict[str, Any]) -> str:
        if standing["state"] != "behind":
            return {"delivered": "has all", "offline": "has all offline"}[standing["state"]]
        share = math.ceil(100 * standing["missing"])
        parts = [f"{share}%"] if share else []
        if standing["reasons"]:
            parts.append(count_in_words(standing["waiting"], standing["given_up"]))
        parts += ["what is attached"] * ("lacks_attached" in standing)
        return f"lacks {' and '.join(parts) or 'the status'}"

    return ", ".join(f"{name} {words(standing)}" for name, standing in trackers.items())
