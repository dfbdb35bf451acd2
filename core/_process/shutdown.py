"""Calls back when the process ends: at exit, with the reason for it, and on SIGTERM.

SIGTERM is only watched where it would have killed the process outright, and it still does.
"""

from __future__ import annotations

import atexit

# It refuses new work from its own exit hook on, and SDKs need it. Imported first, it runs last.
import concurrent.futures.thread  # noqa: F401
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from runcast.events import Status

# How long the main thread gets to notice SIGTERM before it counts as stuck in a C call.
_STUCK_SECONDS = 2.0


def status_after(error: BaseException | None) -> Status:
    """How a run ends when `error` leaves it."""
    if isinstance(error, SystemExit):
        if isinstance(error.__context__, KeyboardInterrupt) or _is_named(error, "SIGTERMException"):
            return "interrupted"  # Lightning turns both signals into an exit.
        return "failed" if error.code else "finished"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if _is_named(error, "TrialPruned"):
        return "pruned"
    return "finished" if error is None or isinstance(error, GeneratorExit) else "failed"


def _is_named(error: BaseException | None, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(error).__mro__)


class Shutdown:
    def __init__(
        self,
        on_exit: Callable[[BaseException | None], None],
        on_sigterm: Callable[[bool], None],
    ) -> None:
        """`on_exit` gets the uncaught exception. `on_sigterm` gets whether the process dies now."""
        self._on_exit = on_exit
        self._on_sigterm = on_sigterm
        self._watches_exit = False
        self._earlier_error: object = None
        self._wakeup: tuple[socket.socket, socket.socket] | None = None
        self._dying = threading.Lock()

    def watch(self) -> None:
        self._earlier_error = getattr(sys, "last_value", None)
        if not self._watches_exit:
            self._watches_exit = True
            # This private hook, which `concurrent.futures` uses too, is the only one that runs
            # before the SDKs' own `atexit` teardown, and in `multiprocessing` children at all.
            with contextlib.suppress(AttributeError, RuntimeError):
                threading._register_atexit(self._exit)  # type: ignore[attr-defined]
            atexit.register(self._exit)  # For what other threads log after the main one ends.
        is_main_thread = threading.current_thread() is threading.main_thread()
        # Again if it is ours already: importing Paddle replaces it without Python's knowledge.
        if is_main_thread and signal.getsignal(signal.SIGTERM) in (
            signal.SIG_DFL,
            self._handle_sigterm,
        ):
            signal.signal(signal.SIGTERM, self._handle_sigterm)
            self._watch_for_stuck_main_thread()

    def leave_to_parent(self) -> None:
        """In a forked child: give SIGTERM its default back."""
        if self._owns_sigterm():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._wakeup is not None:
            _replace_wakeup_descriptor(self._wakeup[1].fileno(), -1)
            for end in self._wakeup:
                end.close()
        self._wakeup, self._dying = None, threading.Lock()

    def _exit(self) -> None:
        error = getattr(sys, "last_value", None)
        # At a prompt or in a notebook, an exception ends nothing.
        is_fatal = error is not self._earlier_error and not hasattr(sys, "ps1")
        self._on_exit(error if is_fatal else None)
        if is_fatal and type(error) is KeyboardInterrupt:
            # Python ends by SIGINT, which stops a shell's loop, only if the last source text that
            # it ran was interrupted. An import in a courier runs such text, and would undo that.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    def _owns_sigterm(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._handle_sigterm

    def _handle_sigterm(self, signum: int, frame: FrameType | None) -> None:
        if not self._owns_sigterm():
            # A later handler, such as Lightning's, called this one. It decides what happens.
            self._on_sigterm(False)
            return
        try:
            if self._dying.acquire(blocking=False):  # A second SIGTERM does not wait.
                self._on_sigterm(True)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _watch_for_stuck_main_thread(self) -> None:
        """A Python handler never runs while the main thread hangs, as in a broken collective."""
        if self._wakeup is not None:
            return
        self._wakeup = reader, writer = socket.socketpair()
        writer.setblocking(False)
        _replace_wakeup_descriptor(-1, writer.fileno())
        threading.Thread(
            target=self._stand_in, args=(reader,), name="runcast-sigterm", daemon=True
        ).start()

    def _stand_in(self, reader: socket.socket) -> None:
        reader.settimeout(None)
        while signals := reader.recv(64):
            if signal.SIGTERM in signals and self._owns_sigterm():
                time.sleep(_STUCK_SECONDS)
                if self._dying.acquire(blocking=False):
                    try:
                        self._on_sigterm(True)
                    finally:
                        os._exit(128 + signal.SIGTERM)


def _replace_wakeup_descriptor(expected: int, new: int) -> None:
    found = signal.set_wakeup_fd(new, warn_on_full_buffer=False)
    if found != expected:
        signal.set_wakeup_fd(found)  # An event loop's.
