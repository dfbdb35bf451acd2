"""The delivery of one open run to all of its backends, and the waiting for it."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from runcast._delivery.cursor import MIRROR, NOTIFICATIONS, Cursor
from runcast._delivery.handle import DeliveryHandle
from runcast._delivery.process import DeliveryProcess, can_start_python, deliver_by_shared_process
from runcast._delivery.registry import BackendSpec
from runcast._delivery.remote import RemoteHandle
from runcast._delivery.worker import DeliveryWorker
from runcast._errors import ErrorReporter, RuncastError, say, say_once
from runcast._hooks.imports import forestall_half_imports
from runcast._store.folder import RunFolder
from runcast._threads import deadline_in
from runcast._values.text import for_shell
from runcast.backend import OFFLINE, Backend
from runcast.events import Status

_FIRST_PROGRESS_SECONDS = 5.0
_PROGRESS_SECONDS = 10.0
_MIRRORS_LAST_SECONDS = 5.0


class DeliveryManager:
    """Owns a handle for each backend, and the delivery process if the run has one of its own.

    It has no thread of its own. Any thread may call it, and only `flush`, `wait`, `native` and
    `stop` wait.
    """

    def __init__(
        self,
        specs: Sequence[BackendSpec],
        folder: RunFolder,
        errors: ErrorReporter,
        on_change: Callable[[], None],
        *,
        delivery: str,
        close_timeout: float,
    ) -> None:
        self.has_child = False
        """Whether the shared process works for this run, and so has its surroundings."""
        self._specs, self._delivery = specs, delivery
        self._folder = folder
        self._errors = errors
        self._close_timeout = close_timeout
        self._stop = 0
        self._status: Status | None = None
        self._unfinished_mirror: list[DeliveryHandle] = []
        self._on_change = on_change
        self._was_awaited = False
        self._handles: dict[str, DeliveryHandle] = {}
        self._processes: list[DeliveryProcess] = []
        self._movable: dict[str, BackendSpec] = {}
        self._moved: list[DeliveryHandle] = []
        """The handles that have let go of the run, or soon will."""
        self._spares: list[RunFolder] = []
        self._on_spare: list[BackendSpec] = []
        self._start(specs, folder)

    def _start(self, specs: Sequence[BackendSpec], folder: RunFolder) -> None:
        errors, delivery, on_change = self._errors, self._delivery, self._note_change
        workers: list[DeliveryWorker] = []
        by_own: list[RemoteHandle] = []
        by_shared: list[RemoteHandle] = []
        for spec in specs:
            with errors.surviving(f"start the backend {spec.name}"):
                backend, is_attached = spec.build(), False
                with errors.surviving(f"look for a {spec.name} run of your own"):
                    is_attached = backend.attach(functools.partial(self._flush_one, spec.name))
                if spec.has_servers and not (is_attached or spec.given):
                    self._movable[spec.name] = spec
                must_leave = delivery == "process" or spec.needs_own_process
                # Only another process can tell of a kill, or use a store's library at exit.
                is_free = delivery == "auto" or spec.name in (NOTIFICATIONS, MIRROR)
                may_leave = is_free and _is_the_same_elsewhere(spec, backend)
                # What the user opened or built lives in this process.
                if is_attached or spec.given or not (must_leave or may_leave):
                    if backend.requires:
                        forestall_half_imports()
                    workers.append(DeliveryWorker(backend, folder, errors, say_once, on_change))
                else:
                    here = None if must_leave else backend
                    handle = RemoteHandle(spec, folder, errors, on_change, in_thread=here)
                    (by_own if must_leave else by_shared).append(handle)
        self._handles.update({worker.name: worker for worker in workers})
        if by_own:
            with errors.surviving("start the delivery process"):
                self._processes.append(process := DeliveryProcess(is_shared=False))
                self._handles.update({handle.name: handle for handle in by_own})
                process.deliver(by_own)
        if by_shared:
            self._handles.update({handle.name: handle for handle in by_shared})
            deliver_by_shared_process(by_shared)
            self.has_child = True
        # Only now, so that Ctrl-C in the slow parts above leaves no worker behind.
        for worker in workers:
            worker.start()

    @property
    def is_settled(self) -> bool:
        """Whether all work is over, and the user knows of whatever is missing."""
        is_over = all(handle.progress.is_done for handle in self._handles.values())
        return is_over and (self._was_awaited or not self._behind())

    def flush(self, deadline: float) -> None:
        trackers = (handle for name, handle in self._handles.items() if name != NOTIFICATIONS)
        for handle in _flush(trackers, deadline):
            self._errors.report_later(f"{handle.name}: flush timed out. Delivery goes on.")

    def for_servers(self) -> list[BackendSpec]:
        """Those that could get the run from another folder."""

        def is_offline(name: str) -> bool:
            return {c.destination for c in Cursor.all_of(self._folder, name)} == {OFFLINE}

        return [spec for name, spec in self._movable.items() if not is_offline(name)]

    def move_to(self, folder: RunFolder) -> None:
        """Have the servers get the run from a spare folder, or from its own again."""
        specs, self._on_spare = self._on_spare, []
        if folder.home:
            specs = self._on_spare = self.for_servers()
            self._spares.append(folder)
        for handle in (self._handles[spec.name] for spec in specs):
            handle.ask_to_let_go()
            self._moved.append(handle)
        self._start(specs, folder)

    def wake(self) -> None:
        """Have what the journal holds sent now. It does not wait."""
        for handle in self._handles.values():
            handle.ask_to_flush()

    def finish(self, status: Status | None) -> None:
        """Have what the journal holds now delivered, and the trackers closed. It does not wait.

        The mirror gets the end at once, but closes last, so that it knows what the trackers have.
        """
        self._status = status
        try:
            self._stop = self._folder.journal_size()
        except OSError:  # The workers meet the error too, and try again.
            self._stop = sys.maxsize
        for handle in self._handles.values():
            if handle.name == MIRROR:
                handle.ask_to_flush()
                self._unfinished_mirror = [handle]
            else:
                self._finish(handle)
        self._finish_mirror_if_last()

    def wait(self, deadline: float) -> None:
        """Wait for the trackers to close, and say what has not arrived by then. Only once."""
        if self._was_awaited:
            return
        try:
            if self._unfinished_mirror:
                self._wait_until(deadline - min(_MIRRORS_LAST_SECONDS, self._close_timeout / 2))
                self._finish_mirror()
            self._wait_until(deadline)
        finally:
            self._was_awaited = True  # After Ctrl-C exit does not wait again, but SIGTERM does.
        if behind := self._behind():
            has_journal = os.path.exists(self._folder.journal)
            advice = f"Run: {sync_command(self._folder)}" if has_journal else "The rest is lost."
            say(f"not delivered to {', '.join(behind)}. {advice}")

    def native(self, name: str, deadline: float) -> Any:
        if name not in self._handles:
            raise RuncastError(f"{name} is not open: it did not start")
        return self._handles[name].native(deadline)

    def stop(self) -> None:
        """At exit. Threads end with the process, but the delivery process must be told."""
        for process in self._processes:
            process.stop()

    def disown(self) -> None:
        """In a forked child."""
        for process in self._processes:
            process.disown()

    def _finish(self, handle: DeliveryHandle) -> None:
        is_on_spare = any(spec.name == handle.name for spec in self._on_spare)
        stop = self._spares[-1].journal_size() if is_on_spare else self._stop
        # With no journal, or on a disk that has been failing, there is no use in trying again.
        may_pass = stop and (is_on_spare or not self._on_spare)
        handle.ask_to_finish(stop, self._status, self._close_timeout if may_pass else 0)

    def _note_change(self) -> None:
        self._finish_mirror_if_last()
        if self._spares and all(handle.progress.is_done for handle in [*self._moved]):
            for spare in self._spares[: -1 if self._on_spare else None]:
                shutil.rmtree(spare.path, ignore_errors=True)
        self._on_change()

    def _finish_mirror_if_last(self) -> None:
        others = (h for h in [*self._handles.values()] if h not in self._unfinished_mirror)
        if self._unfinished_mirror and all(handle.progress.is_done for handle in others):
            self._finish_mirror()

    def _finish_mirror(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread has done it.
            self._finish(self._unfinished_mirror.pop())

    def _wait_until(self, deadline: float) -> None:
        pause = _FIRST_PROGRESS_SECONDS
        while (busy := self._busy(min(deadline, deadline_in(pause)))) and (
            time.monotonic() < deadline
        ):
            pause, left = _PROGRESS_SECONDS, deadline - time.monotonic()
            shares = (f"{handle.name} ({self._share_of(handle)})" for handle in busy)
            say(f"waiting for {', '.join(shares)}, {left:.0f} s at most")

    def _behind(self) -> list[str]:
        """Each tracker that lacks something, with the reason."""
        behind = [
            f"{s.name} (it did not start)" for s in self._specs if s.name not in self._handles
        ]
        return behind + [
            f"{name} ({(handle.progress.error or 'out of time').partition('. ')[0]})"
            for name, handle in self._handles.items()
            if not handle.progress.delivered
        ]

    def _share_of(self, handle: DeliveryHandle) -> str:
        sent = handle.progress.sent
        if not self._stop:
            return "media is being encoded"
        if sent >= self._stop:
            return "not yet confirmed"
        return f"{100 * sent // self._stop}% sent" if sent else "starting"

    def _flush_one(self, name: str) -> None:
        _flush([self._handles[name]], deadline_in(self._close_timeout))

    def _busy(self, deadline: float) -> list[DeliveryHandle]:
        for handle in self._handles.values():
            handle.wait(deadline)
        return [handle for handle in self._handles.values() if not handle.progress.is_done]


def _is_the_same_elsewhere(spec: BackendSpec, backend: Backend) -> bool:
    try:
        json.dumps(spec.options, default=os.fspath)  # A copy of any other object would not be it.
    except (TypeError, ValueError):
        return False
    return can_start_python() and backend.works_in_another_process()


def _flush(handles: Iterable[DeliveryHandle], deadline: float) -> list[DeliveryHandle]:
    """Returns those that ran out of time with no error of their own."""
    tickets = {handle: handle.ask_to_flush() for handle in handles}
    for handle, ticket in tickets.items():
        handle.wait(deadline, lambda progress: progress.flushes >= ticket)  # noqa: B023
    late = (handle for handle, ticket in tickets.items() if handle.progress.flushes < ticket)
    return [handle for handle in late if not (handle.progress.error or handle.progress.is_done)]


def sync_command(folder: RunFolder) -> str:
    return command_line("sync", str(folder.path))


def command_line(*words: str) -> str:
    return " ".join(map(for_shell, ["runcast", *words]))
