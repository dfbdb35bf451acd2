"""Lets a spawned or forked rank zero log while its parent keeps the trackers' runs open.

The child is a guest. It knocks, by leaving a file with the id that it wants, and waits. The parent
opens that run and removes the file. From then on the child appends and the parent delivers, so
fit and test are one run however many children come and go.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from runcast._store.files import read_json, write_json

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 15.0


def is_child_of(pid: int) -> bool:
    parent = multiprocessing.parent_process()  # Under a fork server, this is not the real parent.
    return pid == os.getppid() or (parent is not None and pid == parent.pid and parent.is_alive())


class Door:
    def __init__(self, project_dir: Path, family: str) -> None:
        self._note = project_dir / f".guest-{family}"

    def knock(self, id: str, host_pid: int) -> bool:
        """Ask the host to open a run. False if nobody answers."""
        self._note.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._note, {"id": id})
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._note.exists():
            if time.monotonic() > deadline or not is_child_of(host_pid):
                self._note.unlink(missing_ok=True)
                return False
            time.sleep(_POLL_SECONDS / 10)
        return True

    @contextlib.contextmanager
    def answering(self) -> Iterator[str | None]:
        """Give the id that a guest waits for, if one does, and let it in afterwards."""
        id = read_json(self._note).get("id")
        try:
            yield id
        finally:
            if id is not None:
                self._note.unlink(missing_ok=True)


class Doorman:
    """One thread that calls each enlisted method now and then, for as long as its object lives."""

    def __init__(self) -> None:
        self._duties: set[weakref.WeakMethod[Callable[[], None]]] = set()
        self._is_working = False
        self._lock = threading.RLock()

    def enlist(self, answer: Callable[[], None]) -> None:
        with self._lock:
            self._duties.add(weakref.WeakMethod(answer))
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, name="runcast-guests", daemon=True).start()

    def _work(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            for duty in self._duties.copy():
                self._perform(duty)
            with self._lock:
                if not self._duties:
                    self._is_working = False
                    return

    def _perform(self, duty: weakref.WeakMethod[Callable[[], None]]) -> None:
        if answer := duty():
            answer()
        else:
            self._duties.discard(duty)
