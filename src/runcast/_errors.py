"""How an error reaches the user: once, with its cause, and without stopping the training."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import warnings
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Literal

OnError = Literal["warn", "raise"]

log = logging.getLogger("runcast")
"""All of it is at the DEBUG level, since a root handler would repeat the warnings."""


class RuncastError(Exception):
    """Something could not be logged, delivered or read."""


class RunInUseError(RuncastError):
    """Another live process is logging to a run with this id."""


class OutdatedCopyError(RuncastError):
    """A destination has a later part of the run than the folder that `sync` was given."""


class RuncastWarning(UserWarning):
    """Something could not be logged or delivered. Everything else continues."""


class ErrorReporter:
    """Applies one run's `on_error`, and remembers what it has said. Any thread may use it."""

    def __init__(self, on_error: OnError = "warn") -> None:
        self._raises = on_error == "raise"
        self._told: set[Hashable] = set()
        self._postponed: deque[RuncastError] = deque()

    def report(
        self, message: str, *, topic: Hashable = None, cause: BaseException | None = None
    ) -> None:
        """Report a failure from the user's own thread. A topic warns only once."""
        log.debug(message, exc_info=cause)
        if self._raises:
            raise RuncastError(message) from cause
        self.notice(message, topic=topic)

    def report_later(
        self, message: str, *, topic: Hashable = None, cause: BaseException | None = None
    ) -> None:
        """Report a failure from a place that must not raise, such as a background thread."""
        log.debug(message, exc_info=cause)
        if not self._raises:
            self.notice(message, topic=topic)
        elif self._is_new(topic or message):
            error = RuncastError(message)
            error.__cause__ = cause
            self._postponed.append(error)

    def notice(self, message: str, *, topic: Hashable = None) -> None:
        """Warn once of something that is no failure, so never raise."""
        if self._is_new(topic or message):
            warn(message)

    @contextlib.contextmanager
    def guarding(self, what: str) -> Iterator[None]:
        """Report whatever goes wrong while the user's thread logs `what`."""
        try:
            yield
        except RuncastError:
            raise
        except Exception as error:  # A user's object can raise anything.
            self.report(f"Cannot log {what}: {str(error).rstrip('.')}.", topic=what, cause=error)
        self.raise_postponed()

    @contextlib.contextmanager
    def surviving(self, what: str) -> Iterator[None]:
        """Report whatever stops `what` in the background or at exit, and go on."""
        try:
            yield
        except Exception as error:
            message = f"Cannot {what} ({describe(error)}). RUNCAST_LOG=debug shows the traceback."
            self.report_later(message, topic=(what, type(error).__name__), cause=error)

    def has_told(self, topic: Hashable) -> bool:
        return topic in self._told

    def raise_postponed(self) -> None:
        if self._postponed:
            raise self._postponed.popleft()

    def stop_raising(self) -> None:
        """Warn from now on, also of what was postponed, since no call may be left to raise it."""
        self._raises = False
        while self._postponed:
            warn(str(self._postponed.popleft()))

    def _is_new(self, topic: Hashable) -> bool:
        is_new = topic not in self._told
        self._told.add(topic)
        return is_new


def warn(message: str) -> None:
    try:
        # No line of code is to blame, least of all in a background thread.
        warnings.warn_explicit(printable_lines(message), RuncastWarning, "runcast", 0)
    except Exception:  # Under `-W error`, with stderr closed, or while Python shuts down.
        say(message)


def say(message: str) -> None:
    """Print one line for the user. A closed or broken stream is no reason to stop."""
    with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
        sys.stderr.write(f"runcast: {printable_lines(message)}\n")
        sys.stderr.flush()


@functools.lru_cache(maxsize=64)
def say_once(message: str) -> None:
    """So that the trials of a sweep do not each repeat where the viewer looks."""
    say(message)


def printable(text: str) -> str:
    """Control characters are spelt out, so that a run's text cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
