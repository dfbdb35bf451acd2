"""Has the `Task` of `native()` do two things for which the SDK needs `Task.init`.

`Task.current_task()` gives it, and it can `execute_remotely`.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from runcast._hooks.patches import Hook, Patches
from runcast.backend import RuncastError
from runcast.integrations.clearml._api import Api
from runcast.integrations.clearml._task import read_task

# These ask in order to learn whether `Task.init` has been called.
_SET_UP_OF_SDK = ("clearml.task", "clearml.backend_interface", "clearml.binding")
_SOURCE_SECONDS = 60.0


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


def _wrap_current_task(patches: Patches) -> None:
    from clearml import Task

    original = Task.current_task

    def current_task() -> Any:
        """A task of `Task.init` comes first."""
        task = original()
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

    patches.replace(Task, "current_task", staticmethod(current_task))


_hook = Hook(lambda patches: patches.on_import("clearml", lambda _: _wrap_current_task(patches)))


def execute_remotely(
    task: Any,
    flush: Callable[[], None],
    release: Callable[[], None],
    queue_name: str | None = None,
    clone: bool = False,
    exit_process: bool = True,
) -> Any:
    """Stands for the method, on the user's thread.

    `flush` waits until the task has what the journal has, and `release` has the backend leave the
    task's status to the agent from now on.
    """
    from clearml import Task

    if not Task.running_locally():
        return None
    if not (clone or exit_process):
        raise ValueError("A task that enqueues itself must exit. Give clone=True to go on.")
    api = Api()
    queue = _queue_named(api, queue_name) if queue_name else None
    _wait_for_source(api, task.id, flush)
    if clone:
        task = Task.clone(task)
    else:
        release()
    if queue:
        api.call("tasks.enqueue", task=task.id, queue=queue)
    where = f"is in the queue {queue_name}" if queue else "is a draft, to be enqueued"
    print(f"runcast: the task {where}: {task.get_output_log_web_page()}", file=sys.stderr)
    if exit_process:
        raise SystemExit(0)
    task.reload()
    return task


def _wait_for_source(api: Api, task: str, flush: Callable[[], None]) -> None:
    """It is read in the background, and an agent can do nothing without it."""
    deadline = time.monotonic() + _SOURCE_SECONDS
    while time.monotonic() < deadline:
        flush()
        script = (read_task(api, task, "script") or {}).get("script", {})
        if script.get("entry_point"):
            return
        if script.get("requirements"):
            break
        time.sleep(0.2)
    raise RuncastError(
        "The task has no script, so an agent cannot run it. Run the code from a file, with "
        "RUNCAST_SOURCE unset."
    )


def _queue_named(api: Api, name: str) -> str:
    queues = api.call("queues.get_all", only_fields=["id", "name"])["queues"]
    for queue in queues:
        if queue["name"].lower() == name.lower():
            return str(queue["id"])
    known = ", ".join(sorted(queue["name"] for queue in queues)) or "none"
    raise ValueError(f"ClearML has no queue {name!r}. It has: {known}.")
