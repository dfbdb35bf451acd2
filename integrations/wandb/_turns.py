"""Keeps the backend's calls and the user's `finish` of their own run from overlapping.

Once `finish` has begun, the SDK refuses some calls and drops others in silence. Until it has
returned, the run's file is not whole and its id cannot be opened again.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from runcast._hooks.patches import Hook, Patches
from runcast.integrations.wandb import _globals, _private

_LONGEST_WAIT = 60.0  # In an outage a call may last, and must not hold the user for ever.

_finish_hooks: weakref.WeakValueDictionary[int, Hook] = weakref.WeakValueDictionary()
"""By the `id` of the user's run. All backends that report into one run share its hook."""


class Turn:
    """While it holds `hook`, the run's `finish` waits for `flush`, and then holds `lock`."""

    def __init__(self, run: Any, flush: Callable[[], None]) -> None:
        self.flush, self.lock = flush, threading.RLock()
        self.hook = _finish_hooks.setdefault(id(run), Hook(functools.partial(_wrap_finish, run)))
        self.hook.hold(self)


def _wrap_finish(run: Any, patches: Patches) -> None:
    name = _private.HOOK.path if _private.find(_private.HOOK, run) else "finish"
    finish, hook = getattr(run, name), _finish_hooks[id(run)]

    def finish_in_turn(*arguments: Any, **named: Any) -> None:
        with contextlib.ExitStack() as held:
            for turn in hook.holders if patches.is_on and not _globals.is_finished(run) else ():
                turn.flush()
                if turn.lock.acquire(timeout=_LONGEST_WAIT):
                    held.callback(turn.lock.release)
            finish(*arguments, **named)

    patches.replace(run, name, finish_in_turn)
