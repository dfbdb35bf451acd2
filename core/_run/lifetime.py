"""All the runs of this process, and what becomes of them at a fork, at exit and on SIGTERM."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from runcast._delivery import remote
from runcast._delivery.dispatch import Dispatch
from runcast._process.guests import Doorman
from runcast._process.shutdown import Shutdown, status_after
from runcast.events import Status

# Schedulers commonly follow SIGTERM with SIGKILL after 30 seconds.
SIGTERM_SECONDS = 20.0


class Member(Protocol):
    outcome: Status

    def end(self, status: Status | None = None, patience: float | None = None) -> object: ...
    def hand_over(self) -> None: ...
    def expect_guests(self) -> None: ...
    def become_guest(self) -> None: ...


members: weakref.WeakSet[Member] = weakref.WeakSet()
holders: dict[Path, Member] = {}
"""Who has each run open."""
unwaited: dict[Dispatch, float] = {}
"""Deliveries that exit must wait for, each with its `close_timeout`."""
last_calls: list[Callable[[], None]] = []
"""Called before the runs end with the process, by fronts that hold something back."""
doorman = Doorman()


def watch() -> None:
    """Opening a run does this. A front does it sooner if its framework will handle SIGTERM."""
    shutdown.watch()


def wait_at_exit(dispatch: Dispatch, close_timeout: float) -> None:
    unwaited[dispatch] = close_timeout
    dispatch.when_delivered(lambda: unwaited.pop(dispatch, None))


def _end_all(status: Status | None, longest: float | None) -> None:
    started = time.monotonic()
    for call in list(last_calls):
        call()
    for member in list(members):
        member.end(status, patience=None if longest is None else longest / 4)
    for dispatch, timeout in unwaited.copy().items():
        unwaited.pop(dispatch, None)
        dispatch.wait(started + min(timeout, longest or timeout))
    remote.stop_children()


def _on_exit(error: BaseException | None) -> None:
    _end_all(None if error is None else status_after(error), None)


def _on_sigterm(dies_now: bool) -> None:
    for member in list(members):
        member.outcome = "interrupted"
    if dies_now:
        _end_all(None, SIGTERM_SECONDS)


def _in_parent() -> None:
    for member in list(members):
        member.expect_guests()


def _in_child() -> None:
    global doorman
    doorman = Doorman()
    holders.clear()
    unwaited.clear()
    remote.disown_children()
    shutdown.leave_to_parent()
    for member in list(members):
        member.become_guest()


shutdown = Shutdown(_on_exit, _on_sigterm)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_in_parent, after_in_child=_in_child)
