"""Carries the report of a rank that has failed to rank zero, whose disk it may not share."""

from __future__ import annotations

import time
from pathlib import Path

from runcast._mirror.place import Place

_LARGEST_REPORT = 1 << 20
_MOST_REPORTS = 64
_POLL_SECONDS = 0.5


def _place_of(mirror: str, folder: Path) -> Place:
    return Place.of(mirror) / folder.parent.name / folder.name


def send(mirror: str, report: str) -> None:
    path = Path(report)
    (_place_of(mirror, path.parent) / path.name).upload(path)


def fetch(mirror: str, folder: str, seconds: float) -> None:
    """Move them into rank zero's own folder of reports. It waits that long for the first."""
    place, deadline = _place_of(mirror, Path(folder)), time.monotonic() + seconds
    while not (sizes := place.entries()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for name in [name for name in sizes if name.endswith(".json")][:_MOST_REPORTS]:
        if 0 < (sizes[name] or 0) <= _LARGEST_REPORT:
            (place / name).download(Path(folder, name))
            (place / name).discard()
