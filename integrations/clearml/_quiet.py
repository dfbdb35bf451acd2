"""Keeps the SDK's progress bars for our uploads, which nobody waits for, out of training's output.

Its only switch is process-wide, and would silence the user's own uploads too.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_ours: list[str] = []


@contextlib.contextmanager
def without_progress_bar(file: Path) -> Iterator[None]:
    _watch_reports()
    _ours.append(str(file))
    try:
        yield
    finally:
        _ours.remove(str(file))


@functools.cache
def _watch_reports() -> None:
    from clearml.storage.callbacks import UploadProgressReport

    def report_unless_ours(self: Any, *figures: float) -> None:
        if self._filename not in _ours:
            report(self, *figures)

    report = UploadProgressReport._report
    UploadProgressReport._report = report_unless_ours
