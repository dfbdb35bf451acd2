"""Lets a spawned or forked rank zero log while its parent keeps the trackers' runs open.

The child asks its parent to open the run, over a local socket. From then on the child appends and
the parent delivers, so fit and test are one run however many children come and go.
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Client, Listener
from typing import Any

from runcast._errors import ErrorReporter, log
from runcast._threads import start_thread

_ANSWER_SECONDS = 15.0
_REQUEST_SECONDS = 2.0
_MAX_BYTES = 32 << 10
_BACKLOG = 64


@dataclass(frozen=True)
class ParentAddress:
    """Where a process takes its children's requests. They inherit it, or get it in a pickle."""

    pid: int
    socket: Any
    secret: str = field(repr=False)

    def ask_to_open(self, owner_token: str, id: str, path: str) -> bool:
        """Whether that process is this one's parent, and now has the run open."""
        parent = multiprocessing.parent_process()  # Under a fork server, not the real parent.
        is_parent = self.pid in (os.getppid(), parent and parent.pid)
        return is_parent and self.ask(owner_token, id, path)

    def ask(self, *request: str) -> bool:
        """That process's answer. False if it has gone."""
        try:
            with Client(self.socket) as connection:
                connection.send_bytes(json.dumps([self.secret, *request]).encode())
                return connection.poll(_ANSWER_SECONDS) and connection.recv_bytes(1) == b"1"
        except (OSError, EOFError):
            log.debug("the parent process did not answer", exc_info=True)
            return False


class ChildHandshake:
    """Owns the parent's socket. The thread `runcast-children` sleeps on it until a child asks."""

    def __init__(self, answer: Callable[..., bool], errors: ErrorReporter) -> None:
        # Linux's abstract names leave no file behind. Other users see them, hence the secret.
        name = f"\0runcast-{secrets.token_hex(8)}" if sys.platform == "linux" else None
        self._listener = Listener(name, backlog=_BACKLOG)
        self._answer = answer
        self._errors = errors
        self._is_stopped = False
        self.address = ParentAddress(os.getpid(), self._listener.address, secrets.token_hex(16))
        if not start_thread("children", self._serve, errors):
            self.close()

    def close(self) -> None:
        self._listener.close()

    def stop(self) -> None:
        """End the thread, which closes the socket."""
        self._is_stopped = True
        with contextlib.suppress(OSError):
            Client(self.address.socket).close()

    def _serve(self) -> None:
        with self._listener:
            while not self._is_stopped:
                with (
                    self._listener.accept() as connection,
                    self._errors.surviving("open a run for a child process"),
                    contextlib.suppress(EOFError, ConnectionError),  # The child has gone.
                ):
                    if connection.poll(_REQUEST_SECONDS):
                        secret, *request = json.loads(connection.recv_bytes(_MAX_BYTES))
                        is_ours = secrets.compare_digest(secret, self.address.secret)
                        connection.send_bytes(b"%d" % (is_ours and self._answer(*request)))
