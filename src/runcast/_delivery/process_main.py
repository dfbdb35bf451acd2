"""The process that delivers runs for its parent. `process` is the parent's side."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from runcast._delivery.handle import Progress
from runcast._delivery.process import GREETING, Surroundings
from runcast._delivery.remote import Assignment
from runcast._delivery.worker import DeliveryWorker
from runcast._errors import ErrorReporter, RuncastError, RuncastWarning, describe, log
from runcast._hooks.debug_log import send_log_to
from runcast._store.folder import RunFolder
from runcast._store.merging import settle
from runcast._store.summary import summarize
from runcast._store.writer import WriterInfo
from runcast._threads import deadline_in, start_thread
from runcast.events import Status

GRACE_SECONDS = 10.0
"""How long it may outlive a parent that was killed, to deliver the rest."""

_NICENESS = 10
_POLL_SECONDS = 0.2


class _ParentReporter(ErrorReporter):
    """Passes one worker's troubles to the parent, whose `on_error` applies. Any thread uses it."""

    def __init__(self, send: Callable[[str, object, object], None]) -> None:
        super().__init__()
        self._send = send

    def report_later(
        self, message: str, *, topic: Hashable = None, cause: BaseException | None = None
    ) -> None:
        log.debug(message, exc_info=cause)
        self._send("failure", message, topic)

    def notice(self, message: str, *, topic: Hashable = None) -> None:
        self._send("notice", message, topic)


class _Workers:
    """Owns this process's workers and the pipe to the parent. `runcast-requests` starts them."""

    def __init__(self, replies: BinaryIO, around: Surroundings) -> None:
        self.has_hung_up = threading.Event()
        self._replies, self._around = replies, around
        self._sending = threading.Lock()
        self._started: set[int] = set()
        self._busy: dict[int, tuple[DeliveryWorker, RunFolder]] = {}
        self._is_debugging = self._was_stopped = False

    def send(self, number: int | None, kind: str, subject: object, detail: object = None) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._replies.write(pickle.dumps((number, kind, subject, detail)))

    def serve(self, requests: BinaryIO) -> None:
        try:
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    number, method, *arguments = pickle.load(requests)
                    if method == "stop":
                        self._was_stopped = True
                    elif method == "start":
                        self._start_once(number, *arguments)
                    elif method == "call":
                        answer = partial(self._answer, number, *arguments)
                        start_thread("call", answer, ErrorReporter())
                    elif busy := self._busy.get(number):
                        self.send(number, "sent", busy[0].progress.sent)
                        getattr(busy[0], method)(*arguments)
        finally:
            self.has_hung_up.set()

    def deliver_the_rest(self) -> None:
        """A parent that has said to stop has waited as long as it would. Any other was killed."""
        deadline, busy = deadline_in(GRACE_SECONDS), self._busy.copy().values()
        left = [found for found in busy if not (self._was_stopped and found[0].is_ending)]
        for worker, folder in left:
            if not worker.is_ending:
                status = _last_status(folder)
                worker.ask_to_finish(folder.journal_size(), status, 0)
        for worker, _ in left:
            worker.wait(deadline)

    def _answer(self, number: int, function: Callable[..., object], *arguments: object) -> None:
        result = None
        with contextlib.suppress(Exception):  # The parent then calls it itself, and reports that.
            result = function(*arguments)
        self.send(number, "answer", result)

    def _start_once(self, number: int, assignment: bytes, around: Surroundings) -> None:
        if number in self._started:
            return
        self._started.add(number)
        try:
            self._move_to(around)
            self._start(number, pickle.loads(assignment))
        except Exception as error:  # Such as an option whose class only the parent has.
            self.send(
                number, "refusal", f"the delivering process cannot start it: {describe(error)}"
            )

    def _start(self, number: int, assignment: Assignment) -> None:
        if assignment.is_debugging and not self._is_debugging:
            self._is_debugging = True
            send_log_to(partial(self.send, None, "log"), "[%(threadName)s] %(message)s")
        folder, send = assignment.folder, partial(self.send, number)
        origin = WriterInfo.read(folder).origin
        sys.argv = [origin.program or "", *origin.arguments]  # An SDK records these by itself.

        told = Progress()

        def tell() -> None:
            """Each message takes the GIL from training, and only an ending shows what is sent."""
            nonlocal told
            if worker.is_ending or replace(worker.progress, sent=told.sent) != told:
                send("progress", told := worker.progress)
            if worker.progress.is_done:
                del self._busy[number]

        backend, errors = assignment.spec.build(), _ParentReporter(send)
        worker: DeliveryWorker = DeliveryWorker(
            backend, folder, errors, partial(send, "announce"), tell
        )
        self._busy[number] = (worker, folder)
        worker.start()

    def _move_to(self, around: Surroundings) -> None:
        """Only the variables that the parent has changed, since the SDKs set their own here."""
        before, self._around = self._around.environ, around
        for name in before.keys() - around.environ.keys():
            os.environ.pop(name, None)
        os.environ.update(around.environ.items() - before.items())
        sys.path[:] = around.import_path
        os.chdir(around.working_dir)


def main() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)  # It is also stderr, if the parent has closed that.
    replies, requests = open(os.dup(1), "wb", 0), open(os.dup(0), "rb")  # noqa: SIM115
    # What an SDK prints must not get among the messages, and a prompt must not swallow one.
    os.dup2(2, 1)
    os.dup2(nothing, 0)
    parent_pid, is_shared, around = pickle.load(requests)
    # On a busy machine a low priority would have `finish` wait longer than it does for threads.
    if hasattr(os, "nice") and not is_shared:
        os.nice(_NICENESS)
    with contextlib.suppress(AttributeError, OSError):  # Its share stays, but it preempts nobody.
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    workers = _Workers(replies, around)
    with contextlib.suppress(OSError):  # A parent that was killed has still left its requests.
        replies.write(GREETING)
    warnings.showwarning = partial(_pass_on, workers, warnings.showwarning)
    start_thread("requests", lambda: workers.serve(requests), ErrorReporter())
    while not workers.has_hung_up.wait(_POLL_SECONDS):
        if os.name == "posix" and os.getppid() != parent_pid:
            break
    workers.deliver_the_rest()


def _pass_on(workers: _Workers, show: Callable[..., None], warning: object, *where: Any) -> None:
    """Ours are for the parent's filters and its stream, which may be a notebook's."""
    if isinstance(warning, RuncastWarning):
        workers.send(None, "warning", str(warning))
    else:
        show(warning, *where)


def _last_status(folder: RunFolder) -> Status:
    """After recording why the job died."""
    with contextlib.suppress(RuncastError):  # The folder is gone.
        if summarize(folder).state == "running":
            time.sleep(_POLL_SECONDS)  # Its pipe may close before its lock.
        settle(folder)
        return summarize(folder).status or "failed"
    return "failed"
