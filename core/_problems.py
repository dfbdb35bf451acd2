"""How trouble reaches the user: once, with its cause, and without stopping the training."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Literal

OnError = Literal["warn", "raise"]


class RuncastError(Exception):
    """Something could not be logged, delivered or read."""


class RunInUseError(RuncastError):
    """Another live process is logging to a run with this id."""


class RuncastWarning(UserWarning):
    """Something could not be logged or delivered. Everything else goes on."""


class Problems:
    """Applies one run's `on_error` policy."""

    def __init__(self, on_error: OnError = "warn") -> None:
        self._raises = on_error == "raise"
        self._told: set[Hashable] = set()
        self._postponed: deque[RuncastError] = deque()

    def report(self, message: str, *, topic: Hashable = None) -> None:
        """Report a failure from the user's own thread. A topic warns only once."""
        if self._raises:
            raise RuncastError(message)
        self.notice(message, topic=topic)

    def report_later(self, message: str, *, topic: Hashable = None) -> None:
        """Report a failure from a place that must not raise, such as a background thread."""
        if not self._is_new(topic or message):
            return
        if self._raises:
            self._postponed.append(RuncastError(message))
        else:
            warn(message)

    @contextlib.contextmanager
    def guarding(self, what: str) -> Iterator[None]:
        """Report whatever goes wrong while `what` is logged."""
        try:
            yield
        except RuncastError:
            raise
        except Exception as error:  # A user's object can raise anything.
            self.report(f"Cannot log {what}: {str(error).rstrip('.')}.", topic=what)
        self.raise_postponed()

    def raise_postponed(self) -> None:
        if self._postponed:
            raise self._postponed.popleft()

    def notice(self, message: str, *, topic: Hashable = None) -> None:
        """Warn of something that is no failure, so never raise."""
        if self._is_new(topic or message):
            warn(message)

    def _is_new(self, topic: Hashable) -> bool:
        is_new = topic not in self._told
        self._told.add(topic)
        return is_new


def warn(message: str) -> None:
    try:
        # No line of code is to blame, least of all in a background thread.
        warnings.warn_explicit(message, RuncastWarning, "runcast", 0)
    except RuncastWarning:
        # `-W error` would cut short a delivery or the other values of a call.
        say(message)


def say(message: str) -> None:
    """Print one line for the user. A closed or broken stream is no reason to stop."""
    with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
        sys.stderr.write(f"runcast: {message}\n")


@functools.lru_cache(maxsize=64)
def say_once(message: str) -> None:
    """So that the trials of a sweep do not each repeat where the viewer looks."""
    say(message)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
