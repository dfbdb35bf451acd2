"""Calls back when the process ends: at exit, on SIGTERM, and when it fails."""

from __future__ import annotations

import atexit
import contextlib
import dis
import faulthandler
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from runcast._errors import ErrorReporter
from runcast._process.interrupt import is_interactive
from runcast._process.patches import replace_attribute
from runcast._process.status import status_after
from runcast._process.threads import start_thread

# Schedulers commonly follow SIGTERM with SIGKILL after 30 seconds.
SIGTERM_SECONDS = 20.0

# How long the main thread gets to notice SIGTERM before it counts as stuck in a C call.
_STUCK_SECONDS = 2.0
_TERMINATED = 128 + signal.SIGTERM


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


def keep_exit_by_sigint() -> None:
    """Python ends by SIGINT, which stops a shell's loop, only if the last source text that it ran
    was interrupted. An SDK's import runs such text, and would undo that.
    """
    with contextlib.suppress(KeyboardInterrupt):
        exec("raise KeyboardInterrupt")


def ignore_dying_workers() -> None:
    """On the main thread, as it ends the runs. A loader raises there when its worker is killed."""
    if hasattr(signal, "SIGCHLD"):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


class FailureWatch:
    """Owns the hooks for the failures that Python tells no exit hook of. Any thread calls them."""

    def __init__(self, on_thread_error: Callable[[BaseException], None]) -> None:
        self._on_thread_error = on_thread_error
        self._undo: list[Callable[[], None]] = []
        self._exit: tuple[SystemExit, FrameType] | None = None

    def install(self) -> None:
        if self._undo:
            return
        exit, hook = sys.exit, threading.excepthook

        def noting_exit(code: Any = None, /) -> None:
            try:
                exit(code)
            except SystemExit as error:
                if threading.current_thread() is threading.main_thread():
                    *_, (outermost, _) = traceback.walk_stack(sys._getframe())
                    has_failed = status_after(error) == "failed"
                    self._exit = (SystemExit(error.code), outermost) if has_failed else None
                raise

        def noting_error(arguments: threading.ExceptHookArgs) -> None:
            hook(arguments)
            if self._undo and isinstance(arguments.exc_value, Exception):
                self._on_thread_error(arguments.exc_value)

        self._undo = [
            replace_attribute(sys, "exit", noting_exit),
            replace_attribute(threading, "excepthook", noting_error),
        ]

    def uninstall(self) -> None:
        undo, self._undo, self._exit = self._undo, [], None
        for one in undo:
            one()

    def failing_exit(self) -> SystemExit | None:
        """At exit. One that the program has caught is none, since it then returns as usual."""
        if self._exit is None or is_interactive():
            return None
        error, frame = self._exit
        has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        return None if has_returned else error


class SigtermHandler:
    """Owns SIGTERM where it would kill the process outright, and still lets it do so.

    It runs on the main thread. The thread `runcast-sigterm` takes over if that one is stuck, as in
    a broken collective, and ends the process when `SIGTERM_SECONDS` have passed.
    """

    def __init__(self, on_signal: Callable[[], None], before_death: Callable[[], None]) -> None:
        self._on_signal = on_signal
        self._before_death = before_death
        self._pipe: tuple[socket.socket, socket.socket] | None = None
        self._dying = threading.Lock()

    def install(self) -> None:
        """On the main thread."""
        # Again if it is ours already: importing Paddle replaces it without Python's knowledge.
        if signal.getsignal(signal.SIGTERM) not in (signal.SIG_DFL, self._handle):
            return
        self._disarm()
        signal.signal(signal.SIGTERM, self._handle)
        if not hasattr(faulthandler, "register"):  # Windows sends no SIGTERM.
            return
        if self._pipe is None:
            self._pipe = reader, writer = socket.socketpair()
            writer.setblocking(False)
            start_thread("sigterm", lambda: self._enforce(reader), ErrorReporter())
        # This writes as the signal comes, and any `signal.signal` takes it off. So the thread never
        # hears of a signal that another handler has taken, even if that one puts ours back.
        faulthandler.register(signal.SIGTERM, self._pipe[1], all_threads=False, chain=True)
        signal.siginterrupt(signal.SIGTERM, True)

    def uninstall(self) -> None:
        """On the main thread. A handler that has been put on top stays."""
        current = signal.getsignal(signal.SIGTERM)
        if self._pipe is not None and current is not None:
            self._disarm()
            signal.signal(signal.SIGTERM, current)  # Disarming puts an earlier action back.
        if current == self._handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        pipe, self._pipe = self._pipe, None
        for end in reversed(pipe or ()):
            end.close()

    def _disarm(self) -> None:
        if self._pipe is not None:
            faulthandler.unregister(signal.SIGTERM)

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        self._on_signal()
        # A later handler, such as Lightning's, has called this one, and it decides.
        if signal.getsignal(signal.SIGTERM) != self._handle or sys._getframe().f_back is not frame:
            return
        if self._dying.locked() and "PADDLE_TRAINER_ID" in os.environ:
            return  # Paddle's launcher sends three in a row, and then waits 30 seconds.
        try:
            if self._dying.acquire(blocking=False):  # A second SIGTERM does not wait.
                ignore_dying_workers()
                start_thread("sigterm-limit", _exit_when_time_is_up, ErrorReporter())
                self._before_death()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
            os._exit(_TERMINATED)  # A container's first process outlives the default action.

    def _enforce(self, reader: socket.socket) -> None:
        with contextlib.suppress(OSError):  # The pipe is closed.
            reader.settimeout(None)
            if reader.recv(1):
                time.sleep(_STUCK_SECONDS)
                if self._dying.acquire(blocking=False):
                    start_thread("sigterm-exit", self._die, ErrorReporter())
                _exit_when_time_is_up()

    def _die(self) -> None:
        try:
            self._on_signal()
            self._before_death()
        finally:
            os._exit(_TERMINATED)


def _exit_when_time_is_up() -> None:
    time.sleep(SIGTERM_SECONDS + 2 * _STUCK_SECONDS)
    os._exit(_TERMINATED)
