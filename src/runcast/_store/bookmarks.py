"""Finds the run and the step of a checkpoint that has no room to say so itself."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from runcast._files import read_json
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex

_EARLIER_FILE = "saves.jsonl"
"""Earlier releases listed a suite's saves there."""


def find_point(folders: Iterable[RunFolder], fingerprint: str, location: str) -> Any:
    """Trainings with one seed can save the very same bytes, so the place and the time decide."""
    entries = (entry for folder in folders for entry in _entries(folder, fingerprint))
    entry = max(entries, key=lambda e: (e["location"] == location, e["time"]), default=None)
    return entry and entry["point"]


def _entries(folder: RunFolder, fingerprint: str) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(OSError, KeyError):
        if mark := JournalIndex().catch_up(folder.journal).bookmarks.get(fingerprint):
            info = read_json(folder.manifest)
            point = {name: info[name] for name in ("project", "id", "uid")}
            point.update(step=mark.step, position=mark.position, dir=str(folder.path))
            yield {"location": mark.location, "time": mark.time, "point": point}
        with (folder.path / _EARLIER_FILE).open(errors="replace") as lines:
            for line in (line for line in lines if fingerprint in line):
                with contextlib.suppress(ValueError):
                    yield json.loads(line)
