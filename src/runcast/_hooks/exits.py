"""The end of the process and its forks, and the failures that Python tells no exit hook of."""

from __future__ import annotations

import atexit
import contextlib
import dis
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from runcast._hooks.patches import Patches
from runcast._status import status_after


def call_at_exit(after_main_thread: Callable[[], None], last: Callable[[], None]) -> None:
    """Between the two, other threads end, and the `atexit` hooks that are registered later run."""
    # This private hook, which `concurrent.futures` uses too, is the only one that runs before the
    # SDKs' own `atexit` teardown, and in `multiprocessing` children at all.
    with contextlib.suppress(AttributeError, RuntimeError):
        # It refuses new work from its hook on, and SDKs need it. Imported first, it runs last.
        import concurrent.futures.thread  # noqa: F401

        threading._register_atexit(after_main_thread)  # type: ignore[attr-defined]
    atexit.register(last)


def is_in_exit_hook() -> bool:
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def uncaught_error() -> BaseException | None:
    """The last one. At a prompt or in a notebook, an exception ends nothing."""
    return None if is_interactive() else getattr(sys, "last_value", None)


def call_at_fork(in_child: Callable[[], object], before: Callable[[], object] = int) -> None:
    """Python cannot take these off again, so they must do nothing while there is no run."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_child=in_child)


def is_interactive() -> bool:
    return hasattr(sys, "ps1")


class FailureWatch:
    """Hears of `sys.exit(1)`, and of an exception in a thread. Any thread calls its hooks."""

    def __init__(self, on_thread_error: Callable[[BaseException], None]) -> None:
        self._on_thread_error = on_thread_error
        self._exit: tuple[BaseException, FrameType] | None = None

    def install(self, patches: Patches) -> None:
        exit, hook = sys.exit, threading.excepthook

        def noting_exit(code: Any = None, /) -> None:
            try:
                exit(code)
            except SystemExit as error:
                if threading.current_thread() is threading.main_thread():
                    *_, (outermost, _) = traceback.walk_stack(sys._getframe())
                    has_failed = status_after(error) == "failed"
                    # The launchers' `spawn` turns a child's exception into an exit.
                    is_turned = multiprocessing.parent_process() and error.__context__
                    cause = is_turned or SystemExit(error.code)
                    self._exit = (cause, outermost) if has_failed else None
                raise

        def noting_error(arguments: threading.ExceptHookArgs) -> None:
            hook(arguments)
            if patches.is_on and isinstance(arguments.exc_value, Exception):
                self._on_thread_error(arguments.exc_value)

        patches.replace(sys, "exit", noting_exit)
        patches.replace(threading, "excepthook", noting_error)
        patches.undoing.append(lambda: setattr(self, "_exit", None))

    def failing_exit(self) -> BaseException | None:
        """At exit. One that the program has caught is none, since it then returns as usual."""
        if self._exit is None or is_interactive():
            return None
        error, frame = self._exit
        has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        return None if has_returned else error
