"""The W&B run that the user has opened: which it is, and when it finishes."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from runcast._hooks.patches import Hook, Patches
from runcast.integrations.wandb import _private
from runcast.integrations.wandb._limits import STEP_KEY

_lent: weakref.WeakSet[Any] = weakref.WeakSet()
_LONGEST_WAIT = 60.0  # In an outage a call may last, and must not hold the user for ever.

_finish_hooks: weakref.WeakValueDictionary[int, Hook] = weakref.WeakValueDictionary()
"""By the `id` of the user's run. All backends that report into one run share its hook."""


def users_run() -> Any:
    """`wandb.run`, unless one of ours has been lent to it."""
    run = getattr(sys.modules.get("wandb"), "run", None)
    return None if run is None or run in _lent else run


def lend(run: Any) -> None:
    import wandb

    if wandb.run is not run and users_run() is None:
        _lent.add(run)
        # In public only `wandb.init` sets it, and then it would end or return any other open run.
        _private.call(_private.SET_GLOBAL, None, run)


def is_finished(run: Any) -> bool:
    """Nothing public tells it of a run other than `wandb.run`, except by raising."""
    import wandb

    if (known := _private.find(_private.IS_FINISHED, run)) is not None:
        return bool(known)
    try:
        run.define_metric(STEP_KEY, hidden=True)
    except wandb.errors.UsageError:
        return True
    return False


class Turn:
    """While it holds `hook`, the run's `finish` waits for `flush`, and then holds `lock`.

    The backend's calls must not overlap with it. Once `finish` has begun, the SDK refuses some and
    drops others in silence. Until it has returned, the run's file is not whole and its id cannot be
    opened again.
    """

    def __init__(self, run: Any, flush: Callable[[], None]) -> None:
        self.flush, self.lock = flush, threading.RLock()
        self.hook = _finish_hooks.setdefault(id(run), Hook(functools.partial(_wrap_finish, run)))
        self.hook.hold(self)


def _wrap_finish(run: Any, patches: Patches) -> None:
    name = _private.HOOK.path if _private.find(_private.HOOK, run) else "finish"
    finish, hook = getattr(run, name), _finish_hooks[id(run)]

    def finish_in_turn(*arguments: Any, **named: Any) -> None:
        with contextlib.ExitStack() as held:
            for turn in hook.holders if patches.is_on and not is_finished(run) else ():
                turn.flush()
                if turn.lock.acquire(timeout=_LONGEST_WAIT):
                    held.callback(turn.lock.release)
            finish(*arguments, **named)

    patches.replace(run, name, finish_in_turn)
