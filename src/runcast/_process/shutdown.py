"""Calls back when the process ends: at exit, and on SIGTERM."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from runcast._errors import ErrorReporter
from runcast._process.interrupt import is_interactive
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


class SigtermHandler:
    """Owns SIGTERM where it would kill the process outright, and still lets it do so.

    It runs on the main thread. The thread `runcast-sigterm` takes over if that one is stuck, as in
    a broken collective, and ends the process when `SIGTERM_SECONDS` have passed.
    """

    def __init__(self, on_signal: Callable[[], None], before_death: Callable[[], None]) -> None:
        self._on_signal = on_signal
        self._before_death = before_death
        self._wakeup: tuple[socket.socket, socket.socket] | None = None
        self._dying = threading.Lock()

    def install(self) -> None:
        """On the main thread."""
        # Again if it is ours already: importing Paddle replaces it without Python's knowledge.
        if signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, self._handle):
            signal.signal(signal.SIGTERM, self._handle)
            if self._wakeup is None:
                self._wakeup = reader, writer = socket.socketpair()
                writer.setblocking(False)
                _replace_wakeup_descriptor(-1, writer.fileno())
                start_thread("sigterm", lambda: self._enforce(reader), ErrorReporter())

    def uninstall(self) -> None:
        if self._is_installed():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._wakeup is not None:
            _replace_wakeup_descriptor(self._wakeup[1].fileno(), -1)
            for end in self._wakeup:
                end.close()

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._handle

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        self._on_signal()
        if not self._is_installed():
            return  # A later handler, such as Lightning's, called this one, and it decides.
        if self._dying.locked() and "PADDLE_TRAINER_ID" in os.environ:
            return  # Paddle's launcher sends three in a row, and then waits 30 seconds.
        try:
            if self._dying.acquire(blocking=False):  # A second SIGTERM does not wait.
                ignore_dying_workers()
                self._before_death()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
            os._exit(_TERMINATED)  # A container's first process outlives the default action.

    def _enforce(self, reader: socket.socket) -> None:
        reader.settimeout(None)
        while signals := reader.recv(64):
            if signal.SIGTERM in signals and self._is_installed():
                time.sleep(_STUCK_SECONDS)
                if self._dying.acquire(blocking=False):
                    start_thread("sigterm-exit", self._die, ErrorReporter())
                time.sleep(SIGTERM_SECONDS + _STUCK_SECONDS)
                os._exit(_TERMINATED)

    def _die(self) -> None:
        try:
            self._on_signal()
            self._before_death()
        finally:
            os._exit(_TERMINATED)


def _replace_wakeup_descriptor(expected: int, new: int) -> None:
    found = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
    if found != expected:
        signal.set_wakeup_fd(found)  # An event loop's.
