"""The part of a run that grows with its steps: curves, media and the console."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from runcast._errors import RuncastError
from runcast._store.best import Best
from runcast._store.curves import CurveIndex
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast.events import Console, Goal, Image, Media, Scalars, SystemSample, Text

SERIES_FIELDS = ("metrics", "system", "texts", "images", "media", "console")


def read_series(folder: RunFolder, index: JournalIndex) -> dict[str, Any]:
    """Those fields of `RunData`, as of the index's position."""
    metrics, system, texts, images, media = (defaultdict[str, list[Any]](list) for _ in range(5))
    console = []
    for event in index.surviving(folder.journal, index.position):
        if isinstance(event, (Scalars, SystemSample)):
            curves, step = metrics if type(event) is Scalars else system, event.step
            for key, value in event.values.items():
                curves[key].append((step, value))
        elif isinstance(event, Media):
            media[event.key].append(event)
            if isinstance(event, Text):
                texts[event.key].append((event.step, event.text))
            elif isinstance(event, Image):
                images[event.key].append((event.step, folder.path / event.file))
        elif isinstance(event, Console):
            console.append(f"{event.text}\n")
    series = map(dict, (metrics, system, texts, images, media))
    return dict(zip(SERIES_FIELDS, (*series, "".join(console)), strict=True))


class UnreadSeries:
    """Stands for a long run's series until one is used, and answers what its index can."""

    def __init__(self, folder: RunFolder, uid: str, curves: CurveIndex) -> None:
        self._folder, self._uid, self._curves = folder, uid, curves

    def keys(self) -> Collection[str]:
        return self._curves.as_of(math.inf)

    def best(self, key: str, goal: Goal) -> Best | None:
        self._check_folder()
        if (best := self._curves.best(key, goal)) is None:
            return None
        points = {**self._curves.as_of(best[0]), key: best}
        return Best(*best, {name: value for name, (_, value) in points.items()})

    def read(self) -> dict[str, Any]:
        self._check_folder()
        return read_series(self._folder, self._curves.index)

    def _check_folder(self) -> None:
        if not self._folder.exists() or self._folder.read_info().uid != self._uid:
            raise RuncastError(
                f"The run in {self._folder.path} was moved or deleted after read_runs, which "
                "reads a long run's series at their first use. runcast.read reads them at once."
            )
