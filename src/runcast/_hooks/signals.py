"""SIGTERM and Ctrl-C: ending the runs before a signal kills, and interrupting the program."""

from __future__ import annotations

import _thread
import contextlib
import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from runcast._errors import ErrorReporter
from runcast._hooks.exits import is_interactive
from runcast._threads import start_thread

# Schedulers commonly follow SIGTERM with SIGKILL after 30 seconds.
SIGTERM_SECONDS = 20.0

# How long the main thread gets to notice SIGTERM before it counts as stuck in a C call.
_STUCK_SECONDS = 2.0
_TERMINATED = 128 + signal.SIGTERM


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


def interrupt_main_thread() -> None:
    """As Ctrl-C does, but without the rest of the process group."""
    if not hasattr(signal, "pthread_kill"):
        _thread.interrupt_main()
    elif signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    elif not is_interactive():
        # A job that a shell script has started with `&` ignores Ctrl-C.
        os.kill(os.getpid(), signal.SIGTERM)
