"""Has `Task.current_task()` give a run's task, without the side effects of `Task.init`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from runcast._hooks.patches import Hook, Patches
from runcast.backend import RuncastError

# These ask in order to learn whether `Task.init` has been called.
_SET_UP_OF_SDK = ("clearml.task", "clearml.backend_interface", "clearml.binding")


@dataclass(frozen=True)
class _Offer:
    """One open run's way to its task, and where that run was made."""

    native: Callable[[], Any]
    pid: int
    thread: int


@contextlib.contextmanager
def as_current_task(native: Callable[[], Any]) -> Iterator[None]:
    _hook.hold(offer := _Offer(native, os.getpid(), threading.get_ident()))
    try:
        yield
    finally:
        _hook.release(offer)


def _install(patches: Patches) -> None:
    def wrap(_: ModuleType) -> None:
        from clearml import Task

        patches.replace(Task, "current_task", _CurrentTask(vars(Task)["current_task"]))

    patches.on_import("clearml", wrap)


_hook = Hook(_install)


class _CurrentTask:
    """Stands for the class method. A task of `Task.init` comes first."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self) -> Any:
        from clearml import Task

        task = self.original.__get__(None, Task)()
        is_set_up = sys._getframe(1).f_globals.get("__name__", "").startswith(_SET_UP_OF_SDK)
        if task or is_set_up or threading.current_thread().name.startswith("runcast-"):
            return task
        offers = [offer for offer in _hook.holders if offer.pid == os.getpid()]
        # Of runs in several threads, only a thread's own is known to be meant.
        own = [offer for offer in offers if offer.thread == threading.get_ident()]
        with contextlib.suppress(RuncastError):  # As offline, or while the server is down.
            if own or len(offers) == 1:
                task = (own or offers)[-1].native()
        return task if isinstance(task, Task) else None
