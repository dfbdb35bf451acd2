"""Copies what the process prints, for the run's journal. The output itself is untouched."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from runcast._hooks.exits import call_at_fork
from runcast._hooks.patches import Hook, Patches
from runcast._hooks.screen import Screen
from runcast._values.redaction import redact_text

MAX_CHARACTERS = 64_000
"""What is kept of the lines between two readings. The end counts, as it holds any traceback."""
MAX_IN_ALL = 32_000_000
"""After this many characters, only the last reading gives any more."""

BAR_SECONDS = 30.0
"""How often a progress bar that is still being drawn is recorded."""

_MOST_PASSED_ON = 100_000
"""Characters between two readings. Redacting them takes the time of the thread that prints."""
_FOLDING_SECONDS = 1.0
_KEY_MARK = "PRIVATE KEY-----"
_CUT = "[...]"
_FULL = "[The console has reached its limit. Of the rest, only the end is kept.]"


class _Copying(threading.local):
    """Whether this thread is inside a tap, since one stream may write to another."""

    is_active = False


_copying = _Copying()


class ConsoleCapture:
    """Owns the text printed since the last reading. Any thread adds, and one at a time reads."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._size = self._total = 0
        self._screen = Screen(MAX_CHARACTERS)
        self._lines: list[str] = []
        self._folding = threading.Lock()
        self._bar, self._bar_due_at = "", time.monotonic() + BAR_SECONDS
        self._write: Callable[[str], None] | None = None
        self._line, self._passed_on = "", 0
        _hook.hold(self)
        _tap_streams()

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._size += len(text)
        if self._size > MAX_CHARACTERS and not self._folding.locked():
            with self._folding:
                self._fold()
        if self._write:
            self._pass_on(self._write, text)

    def pass_lines_to(self, write: Callable[[str], None]) -> None:
        """Those that have not been read, and from now on each as it is printed."""
        self._write, self._line, self._passed_on = write, "", 0
        self._pass_on(write, "\n".join([*self._lines, "".join(tuple(self._pieces))]))

    def stop(self) -> None:
        """The last one to stop gives the streams back."""
        _hook.release(self)

    def read(self, *, is_last: bool = False) -> str:
        """The whole lines since the last reading. Of a progress bar only its last state is left."""
        if is_last:
            self.stop()
        else:
            _tap_streams()  # The program may have put others in their place.
            if self._total > MAX_IN_ALL:
                return ""
        # A signal handler that ends the run may have interrupted its own thread's `add`.
        has_lock = self._folding.acquire(timeout=_FOLDING_SECONDS)
        try:
            self._fold(is_last)
            lines, self._lines = [*self._lines, *self._bar_if_due()], []
        finally:
            if has_lock:
                self._folding.release()
        self._total += sum(map(len, lines)) + len(lines)
        lines += [_FULL] if self._total > MAX_IN_ALL and not is_last else []
        return redact_text("\n".join(lines))

    def _bar_if_due(self) -> list[str]:
        if time.monotonic() < self._bar_due_at:
            return []
        self._bar_due_at = time.monotonic() + BAR_SECONDS
        before, self._bar = self._bar, self._screen.redrawn()
        return [self._bar] if self._bar not in ("", before) else []

    def _pass_on(self, write: Callable[[str], None], text: str) -> None:
        whole, newline, line = (self._line + text).rpartition("\n")
        self._line = line[max(0, line.rfind("\r", 0, -1)) :][:MAX_CHARACTERS]
        self._passed_on += len(whole)
        if _KEY_MARK in whole:  # Its lines can be told only together, so they wait for the reading.
            self._passed_on = _MOST_PASSED_ON + 1
        if newline and self._passed_on <= _MOST_PASSED_ON:
            if not whole.isprintable():
                (screen := Screen(MAX_CHARACTERS)).write(whole)
                whole = "\n".join(screen.take_all())
            write(redact_text(whole) + newline)

    def _fold(self, is_last: bool = False) -> None:
        """The limit counts what is left after this, so a busy progress bar pushes no line out."""
        pieces, self._pieces, self._size = self._pieces, [], 0
        screen = self._screen
        screen.write("".join(tuple(pieces)))
        lines = self._lines + (screen.take_all() if is_last else screen.take_settled())
        sizes = itertools.accumulate(len(line) + 1 for line in reversed(lines))
        kept = max(1, sum(1 for _ in itertools.takewhile(lambda n: n <= MAX_CHARACTERS, sizes)))
        self._lines = lines if kept >= len(lines) else [_CUT, *lines[-kept:]]


def _tap_streams(*cell: object) -> None:
    if patches := _hook.patches:
        for stream in (sys.stdout, sys.stderr):
            # While rich draws a bar, it puts a proxy in their place, whose text it prints again.
            _tap(patches, getattr(stream, "rich_proxied_file", stream))


def _follow_notebook_cells(patches: Patches) -> None:
    """IPython replaces each stream's `write` during a cell, and so undoes a tap afterwards."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None:
        shell.events.register("pre_run_cell", _tap_streams)
        patches.undoing.append(lambda: shell.events.unregister("pre_run_cell", _tap_streams))


def _tap(patches: Patches, stream: Any) -> None:
    """On the stream itself, to copy a log handler that holds it too."""
    write = getattr(stream, "write", None)
    if write is None or getattr(write, "_is_runcast_tap", False) is True:
        return

    def write_and_copy(text: Any, *more: Any, **options: Any) -> Any:
        if _copying.is_active or not isinstance(text, str):
            return write(text, *more, **options)
        for capture in _hook.holders:
            capture.add(text)
        try:
            _copying.is_active = True
            return write(text, *more, **options)
        finally:
            _copying.is_active = False

    write_and_copy._is_runcast_tap = True  # type: ignore[attr-defined]
    with contextlib.suppress(AttributeError):
        patches.replace(stream, "write", write_and_copy)


_hook = Hook(_follow_notebook_cells)
call_at_fork(_hook.release_all)
