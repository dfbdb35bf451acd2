"""One backend's delivery in the delivery process, as the training process sees it."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from runcast._delivery.handle import DeliveryHandle
from runcast._delivery.registry import BackendSpec
from runcast._delivery.worker import DeliveryWorker
from runcast._errors import ErrorReporter, RuncastError, log, say_once
from runcast._hooks.imports import forestall_half_imports
from runcast._store.folder import RunFolder
from runcast._threads import deadline_in
from runcast.backend import Backend
from runcast.events import Status

# A move closes the tracker's run, loads the SDK and opens the run again.
_MOVE_SECONDS = 60.0


class Assignment(NamedTuple):
    """What the delivery process needs to start a worker."""

    spec: BackendSpec
    folder: RunFolder
    is_debugging: bool


class RemoteHandle(DeliveryHandle):
    """Stands for a worker in the child, or for the thread that has taken its place.

    The thread `runcast-receive` publishes its progress, and any other may ask and wait.
    """

    def __init__(
        self,
        spec: BackendSpec,
        folder: RunFolder,
        errors: ErrorReporter,
        on_change: Callable[[], None],
        *,
        in_thread: Backend | None,
    ) -> None:
        """`in_thread` is the backend that a thread here would use, if one may take over."""
        super().__init__(spec.name, on_change)
        self.errors = errors
        self.assignment = pickle.dumps(Assignment(spec, folder, log.isEnabledFor(logging.DEBUG)))
        self.requests: dict[str, tuple[object, ...]] = {}
        """The arguments of the last call of each method, which a new worker is given again."""
        self.send: Callable[..., None] = lambda method, *arguments: None
        self._folder, self._in_thread = folder, in_thread
        self._flushes_asked = 0
        self._here: dict[str, DeliveryWorker] = {}
        """One entry at most. `setdefault` lets one thread win, with no lock."""

    @property
    def is_remote(self) -> bool:
        """Whether the child still has work to do for it."""
        return not (self._here or self.progress.is_done)

    def ask_to_flush(self) -> int:
        self._flushes_asked = ticket = self._flushes_asked + 1
        self._ask("ask_to_flush", ticket)
        return ticket

    def ask_to_finish(self, stop: int, status: Status | None, retry_seconds: float) -> None:
        self._ask("ask_to_finish", stop, status, retry_seconds)

    def ask_to_let_go(self) -> None:
        self._ask("ask_to_let_go")

    def native(self, deadline: float) -> Any:
        if (backend := self._in_thread) is None:
            raise RuncastError(
                f"{self.name} is open in another process. native() does not work with "
                "delivery='process', or under a W&B agent."
            )
        if self.is_remote:
            if type(backend).native is Backend.native:
                return backend.native()
            self._move_here(backend)
            deadline = max(deadline, deadline_in(_MOVE_SECONDS))
        if not self._here:
            raise RuncastError(f"{self.name} is not open: {self.progress.error}")
        return self._here[self.name].native(deadline)

    def take(self, kind: str, subject: Any, detail: Any) -> None:
        """A message from its worker in the child."""
        match kind:
            case "progress" if self.is_remote:
                self.publish(**vars(subject))
            case "sent" if self.is_remote:
                self.publish(sent=max(subject, self.progress.sent))
            case "announce":
                say_once(subject)
            case "notice":
                self.errors.notice(subject, topic=detail)
            case "failure":
                self.errors.report_later(subject, topic=detail)
            case "refusal":
                self.do_without_child(subject)

    def do_without_child(self, reason: str) -> None:
        """For when the child could not even start its worker."""
        log.debug("%s: %s", self.name, reason)
        if self._in_thread:
            with self.errors.surviving(f"start the backend {self.name}"):
                self._move_here(self._in_thread)
        if self.is_remote:
            self.give_up(reason)

    def give_up(self, reason: str) -> None:
        self.errors.report_later(f"{self.name}: {reason}. `runcast sync` delivers the rest.")
        self.publish(is_done=True, error=reason)

    def _ask(self, method: str, *arguments: object) -> None:
        self.requests[method] = arguments
        if self._here:
            getattr(self._here[self.name], method)(*arguments)
        else:
            self.send(method, *arguments)

    def _move_here(self, backend: Backend) -> None:
        """The new worker waits for the lock of the old one, and goes on from its cursor."""
        forestall_half_imports()
        worker: DeliveryWorker = DeliveryWorker(
            backend,
            self._folder,
            self.errors,
            say_once,
            lambda: self.publish(**vars(worker.progress)),
        )
        if self._here.setdefault(self.name, worker) is worker:
            self.send("ask_to_let_go")
            for method, arguments in self.requests.copy().items():
                getattr(worker, method)(*arguments)
            worker.start()
