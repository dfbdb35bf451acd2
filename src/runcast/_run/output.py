"""What a run records of its process: the console, and the exception that ends it."""

from __future__ import annotations

import dataclasses
import time
import traceback

from runcast._errors import ErrorReporter
from runcast._hooks.console import ConsoleCapture
from runcast._status import status_after
from runcast._values.redaction import redact_text
from runcast.events import Failure, Status

_LONGEST_MESSAGE = 2000
_LONGEST_TRACEBACK = 64_000


class RunOutput:
    """Owns the console until a session takes it, and the latest exception, for any thread."""

    def __init__(self, errors: ErrorReporter, *, has_console: bool) -> None:
        self._errors = errors
        self._has_console = has_console
        self._console: ConsoleCapture | None = None
        self._failure: Failure | None = None

    def start_console(self) -> None:
        if self._has_console and self._console is None:
            with self._errors.surviving("record the console"):
                self._console = ConsoleCapture()

    def take_console(self) -> ConsoleCapture | None:
        self.start_console()
        console, self._console = self._console, None
        return console

    def drop_console(self) -> None:
        """The run has ended without opening."""
        console, self._console = self._console, None
        if console:
            console.stop()

    def note_failure(self, error: BaseException, is_printed: bool) -> None:
        """On its way up, one exception can reach a logger, then `with`, and then exit."""
        if status_after(error) == "failed":
            failure, earlier = _failure_of(error), self._failure
            is_recorded = earlier and earlier.is_in_console and earlier.headline == failure.headline
            is_shown = bool(is_recorded or (is_printed and self._has_console))
            self._failure = dataclasses.replace(failure, is_in_console=is_shown)

    @property
    def has_failure(self) -> bool:
        """An exit with a code, as for a wrong flag, is not worth a run of its own."""
        return self._failure is not None and self._failure.type != "SystemExit"

    def take_failure(self, status: Status) -> Failure | None:
        """If the run opens again and ends alike, its traceback is not shown twice."""
        failure = self._failure if status == "failed" else None
        self._failure = failure and dataclasses.replace(failure, is_in_console=True)
        return failure and dataclasses.replace(failure, time=time.time())


def _failure_of(error: BaseException) -> Failure:
    """It holds only text, so it keeps no frame and no tensor alive."""
    try:
        message = str(error)
    except Exception:  # A user's class can raise anything.
        message = ""
    lines = _shortened("".join(traceback.format_exception(error)).rstrip(), _LONGEST_TRACEBACK)
    return Failure(time.time(), type(error).__name__, _shortened(message, _LONGEST_MESSAGE), lines)


def _shortened(text: str, length: int) -> str:
    text = redact_text(text)
    return text if len(text) <= length else f"{text[: length // 2]}\n[...]\n{text[-length // 2 :]}"
