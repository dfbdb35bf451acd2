"""Holds Ctrl-C and SIGTERM back while an iteration ends, so that no half-made update is saved."""

from __future__ import annotations

import os
import signal
import threading
from types import FrameType
from typing import Any

from runcast._errors import say

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class HeldSignals:
    """At the end of the block, the first signal that came does what it would have done at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_forced = False
        """Whether a second Ctrl-C has broken in."""
        self._has_had_ctrl_c = False
        self._pid = os.getpid()
        self._handlers: dict[int, Any] = {}
        self._on_child: Any = None

    def __enter__(self) -> HeldSignals:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._hold:
                signal.signal(number, handler)
        try:
            if self.received in self._handlers and not self._is_forced:
                signal.raise_signal(self.received)
        finally:
            if self._on_child is not None:
                signal.signal(signal.SIGCHLD, self._on_child)

    def explain(self, error: BaseException) -> bool:
        """Whether `error` came of a request to stop, as when that killed a loader's workers."""
        is_request = self.received is not None or isinstance(error, KeyboardInterrupt)
        return is_request and not self._is_forced

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:
            # A forked worker must outlive Ctrl-C to serve the last batch, yet stay killable.
            if number == signal.SIGTERM:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            return
        # Launchers repeat SIGTERM unasked, so only Ctrl-C can insist.
        if number == signal.SIGINT:
            if self._has_had_ctrl_c:
                self._is_forced = True
                raise KeyboardInterrupt
            self._has_had_ctrl_c = True
            say("stopping after this iteration. Press Ctrl-C again to stop now, without saving.")
        if self.received is None:
            self.received = number
            self._mute_worker_deaths()

    def _mute_worker_deaths(self) -> None:
        """If the signal kills a loader's workers, Paddle would raise amid an update or a save."""
        if hasattr(signal, "SIGCHLD") and callable(signal.getsignal(signal.SIGCHLD)):
            self._on_child = signal.signal(signal.SIGCHLD, lambda number, frame: None)
