"""Keeps the backend's calls and the user's `finish` of their own run from overlapping.

Once `finish` has begun, the SDK refuses some calls and drops others in silence. Until it has
returned, the run's file is not whole and its id cannot be opened again.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from runcast.integrations.wandb import _globals, _private

_LONGEST_WAIT = 60.0  # In an outage a call may last, and must not hold the user for ever.


def finish_in_turn(run: Any, flush: Callable[[], None]) -> threading.RLock:
    """Have the run's `finish` wait for `flush`, and then hold the lock that is returned."""
    name = _private.HOOK.path if _private.find(_private.HOOK, run) else "finish"
    if not isinstance(finish := getattr(run, name), _Finish):
        setattr(run, name, finish := _Finish(run, finish))
    finish.backends.append((flush, turn := threading.RLock()))
    return turn


class _Finish:
    """Stands in for one run's own method, on the user's thread, for all who report into it."""

    def __init__(self, run: Any, finish: Callable[..., None]) -> None:
        self.backends: list[tuple[Callable[[], None], threading.RLock]] = []
        self._run, self._finish = run, finish

    def __call__(self, *arguments: Any, **named: Any) -> None:
        with contextlib.ExitStack() as held:
            for flush, turn in () if _globals.is_finished(self._run) else self.backends:
                flush()
                if turn.acquire(timeout=_LONGEST_WAIT):
                    held.callback(turn.release)
            self._finish(*arguments, **named)
