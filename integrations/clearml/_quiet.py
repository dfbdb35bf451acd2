"""Keeps what the SDK prints of our uploads, which nobody waits for, out of training's output.

Its own switches are process-wide, and would silence the user's uploads too.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_uploads: dict[int, str] = {}
"""The file that each of our threads is sending."""


@contextlib.contextmanager
def quietly(file: Path) -> Iterator[None]:
    """No progress bar and no line for each failure. The exception says why it failed."""
    _listen_in()
    _uploads[threading.get_ident()] = str(file)
    try:
        yield
    finally:
        del _uploads[threading.get_ident()]


@functools.cache
def _listen_in() -> None:
    from clearml.storage.callbacks import UploadProgressReport

    def report_unless_ours(self: Any, *figures: float) -> None:
        # By the file, since a bucket's driver reports from threads of its own.
        if self._filename not in list(_uploads.values()):
            report(self, *figures)

    report = UploadProgressReport._report
    UploadProgressReport._report = report_unless_ours
    logging.getLogger("clearml.storage").addFilter(lambda record: record.thread not in _uploads)
