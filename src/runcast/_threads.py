"""Background threads, and waiting for them. A deadline is a value of `time.monotonic`."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable

from runcast._errors import ErrorReporter, describe, log


def deadline_in(seconds: float) -> float:
    return time.monotonic() + seconds


def start_thread(name: str, work: Callable[[], object], errors: ErrorReporter) -> bool:
    """Start a daemon thread whose death is reported. False if Python will not, as at exit."""

    def run() -> None:
        try:
            work()
        except BaseException as error:
            message = f"The thread runcast-{name} has stopped ({describe(error)})."
            errors.report_later(message, cause=error)

    try:
        threading.Thread(target=run, name=f"runcast-{name}", daemon=True).start()
    except RuntimeError:
        log.debug("cannot start the thread runcast-%s", name, exc_info=True)
        return False
    return True


class Notifier:
    """Wakes the threads that wait for something to become true. Any thread may use it.

    Unlike a `threading.Condition` it has no lock, which Ctrl-C could leave held, and which a
    signal handler or a finalizer could find taken by the code that it interrupted.
    """

    def __init__(self) -> None:
        self._waiters: set[queue.SimpleQueue[None]] = set()

    def notify(self) -> None:
        for waiter in self._waiters.copy():
            waiter.put(None)

    def wait_for(self, condition: Callable[[], object], deadline: float) -> bool:
        """Returns whether the condition came true before the deadline."""
        waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._waiters.add(waiter)
            while not condition():
                if (seconds := deadline - time.monotonic()) <= 0:
                    return False
                with contextlib.suppress(queue.Empty):
                    waiter.get(timeout=min(seconds, threading.TIMEOUT_MAX / 2))
            return True
        finally:
            self._waiters.discard(waiter)
