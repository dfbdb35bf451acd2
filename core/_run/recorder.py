"""The state behind a `Run`: whether this process logs, and opening and ending the run.

A recorder holds no reference to its `Run`, so that it can end the run once the `Run` is gone.
"""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from runcast._config.settings import Settings
from runcast._delivery.dispatch import Dispatch
from runcast._problems import Problems, RuncastError, RunInUseError, describe, say
from runcast._process import rank
from runcast._process.guests import Door, is_child_of
from runcast._run import lifetime
from runcast._run.recording import OwnRecording, Recording
from runcast._store.claim import check_claim
from runcast._store.folder import RunFolder
from runcast._store.journal import encode, encode_scalars
from runcast._store.overview import Overview
from runcast._store.scribe import Backlog
from runcast._values.scalars import to_step
from runcast.events import Event, Hparams, Rewind, Scalars, Status

_REOPEN_SECONDS = 5.0
_STANDING_SECONDS = 0.5

given_time: ContextVar[float | None] = ContextVar("given_time", default=None)
"""Set while a front logs something that happened at another time."""


def now() -> float:
    return given_time.get() or time.time()


class Recorder:
    def __init__(
        self, settings: Settings, id: str, family: str | None = None, host_pid: int | None = None
    ) -> None:
        """`family` is shared by a `Run` and its copies. `host_pid` has the one this came from."""
        self.settings = settings
        self.family = family or secrets.token_hex(8)
        self.folder = RunFolder(settings.project_dir / id)
        self._door = Door(settings.project_dir, self.family)
        self._start_afresh(host_pid)
        lifetime.members.add(self)

    def _start_afresh(self, host_pid: int | None) -> None:
        self.lock = threading.RLock()
        self.problems = Problems(self.settings.on_error)
        self.outcome: Status = "finished"
        """The status that the run ends with, unless one is given."""
        self.recording: Recording | None = None
        self._pid = os.getpid()
        self._host_pid = host_pid
        self.is_silent = False
        """Whether this process is known not to log. `is_primary` finds out."""
        self._has_guests = False
        self._was_handed_over = False
        self._backlog = Backlog(self.problems)
        self._overview = Overview()
        self._next_attempt = 0.0

    @property
    def is_primary(self) -> bool:
        # Until the run opens, a process group may yet come up and say otherwise.
        if self.recording is None and not self.is_silent:
            self.is_silent = not rank.is_primary(self.settings.rank)
        return not self.is_silent

    @property
    def last_step(self) -> int | None:
        with self.lock:
            is_current = self.recording is not None and not self._has_guests
            return (self._overview if is_current else self.overview()).steps.last

    def overview(self) -> Overview:
        with self.lock:
            return self._overview.catch_up(self.folder.journal)

    def checked(self, step: object) -> int | None:
        try:
            return None if step is None else to_step(step)
        except (ValueError, TypeError, OverflowError) as error:
            message = f"Cannot use the step: {error}. The value is logged as if it had none."
            self.problems.report(message, topic="step")
            return None

    def place(self, step: int | None, keys: Iterable[object]) -> int:
        """Put a point on the step axis. Hold the lock from here until it is recorded."""
        self.open()
        if step is None and self._has_guests:
            self.overview()
        return self._overview.steps.place(step, keys)

    def record(self, event: Event, *, may_open: bool = True) -> None:
        record = encode(event)
        with self.lock:
            if recording := (self.open() if may_open else self.recording):
                recording.scribe.append(record)
            else:
                self._backlog.add(record)
                lifetime.watch()

    def record_scalars(self, step: int | None, values: dict[str, float]) -> None:
        """`place` and `record` in one, for the call that training makes at every step."""
        with self.lock:
            if (recording := self.recording) is None or step is None:
                self.record(Scalars(now(), self.place(step, values), values))
            else:
                self._overview.steps.place(step, values)
                recording.scribe.append(encode_scalars(now(), step, values))

    def submit(self, what: str, size: int, make_event: Callable[[RunFolder], Event]) -> None:
        """Record what `make_event` returns. It is called in the background."""
        with self.lock:
            if recording := self.open():
                recording.scribe.submit(what, size, lambda folder: encode(make_event(folder)))

    def rewind(self, step: int, after: int = 0) -> None:
        with self.lock:
            self.open()
            self.save()  # Queued media is from before the rewind.
            last = self.last_step
            if last is not None and last > step:
                self.record(Rewind(time.time(), step, after))
                self._overview.steps.rewind(step)
                id = self.folder.path.name
                say(f"run {id} had reached step {last}, and goes on from step {step}.")

    def open(self) -> Recording | None:
        """The open run. None while its folder cannot be written."""
        if self.recording is None and time.monotonic() >= self._next_attempt:
            with self.lock:
                try:
                    self.recording = self.recording or self._begin()
                except OSError as error:
                    self._next_attempt = time.monotonic() + _REOPEN_SECONDS
                    self._backlog.report(self.folder, error)
        return self.recording

    def save(self) -> Recording | None:
        """Get all that was logged into the journal and onto the disk."""
        with self.lock:
            if recording := self._open_if_owed():
                recording.scribe.wait_for_media()
                recording.scribe.sync()
            return recording

    def end(self, status: Status | None = None, patience: float | None = None) -> Dispatch | None:
        """Record the end, and leave delivery to go on behind. `patience` is for queued media."""
        with self.lock:
            if recording := self._open_if_owed():
                recording.scribe.wait_for_media(patience)
                self._close(recording, status or self.outcome)
            return recording.dispatch if recording else None

    def abandon(self) -> None:
        """End the run without waiting, since garbage collection can strike in any thread."""
        if recording := self._open_if_owed():
            recording.scribe.after_media(lambda: self._close(recording, self.outcome))

    def hand_over(self) -> None:
        """Give way to a newer `Run` with this id in this process, as when a cell is run again."""
        self.end()
        self._was_handed_over = True

    def switch(self, id: str) -> None:
        """Log to another run from now on."""
        with self.lock:
            if id == self.folder.path.name:
                return
            if self.recording is not None:
                self.problems.notice(
                    f"Resuming run {id}. What was logged before the checkpoint was loaded stays "
                    f"in {self.folder.path}."
                )
                hparams = self.overview().hparams
                self.end()
                self._backlog.add(encode(Hparams(time.time(), hparams)))
            self.folder = RunFolder(self.settings.project_dir / id)
            self._overview = Overview()

    def expect_guests(self) -> None:
        """A copy has gone to another process, which may want to log."""
        lifetime.doorman.enlist(self._admit_guest)
        if not self.is_silent:
            lifetime.watch()

    def become_guest(self) -> None:
        """In a forked child: forget the parent's open run without touching it."""
        self._start_afresh(host_pid=self._pid)

    def _admit_guest(self) -> None:
        try:
            with self._door.answering() as id:
                if id is not None:
                    self.switch(id)
                    self._has_guests = True
                    self.open()
        except RunInUseError:
            pass  # The guest finds the other claim too, and raises where the user sees it.
        except (OSError, RuncastError) as error:
            self.problems.report_later(f"Cannot open the run for a child: {describe(error)}")

    def _begin(self) -> Recording:
        lifetime.watch()
        host, folder = self._host_pid, self.folder
        recording: Recording
        if host is not None and is_child_of(host) and self._door.knock(folder.path.name, host):
            check_claim(folder, self.family)
            recording = Recording(self.settings, folder, self._backlog, self.problems)
        else:
            self._take_from_older_run()
            recording = OwnRecording(
                self.settings,
                folder,
                self.family,
                self._backlog,
                self.problems,
                self._standing,
            )
        lifetime.holders[folder.path] = self
        self.overview()
        return recording

    def _standing(self) -> dict[str, Any] | None:
        # The holder of the lock may be waiting for the very thread that asks.
        if not self.lock.acquire(timeout=_STANDING_SECONDS):
            return None
        try:
            size = self.folder.journal_size()
            overview = self.overview() if self._has_guests else self._overview
            backends = {**overview.backends}
            return {"position": size, "last_step": overview.steps.last, "backends": backends}
        finally:
            self.lock.release()

    def _take_from_older_run(self) -> None:
        if holder := lifetime.holders.get(self.folder.path):
            if self._was_handed_over:
                raise RunInUseError(
                    f"Two Run objects are logging to {self.folder.path} in turns. Give them "
                    "different ids, or share one with run=."
                )
            holder.hand_over()

    def _open_if_owed(self) -> Recording | None:
        if self.recording is None and self._backlog.records and self.is_primary:
            self._next_attempt = 0.0
            try:
                self.open()
            except RuncastError as error:
                self.problems.report_later(str(error))
        return self.recording

    def _close(self, recording: Recording, status: Status) -> None:
        if self.recording is not recording:
            return
        self.recording, self.outcome = None, "finished"
        try:
            recording.end(status)
        except OSError as error:
            self._backlog.report(self.folder, error)
        finally:
            lifetime.holders.pop(recording.folder.path, None)
        if recording.dispatch:
            lifetime.wait_at_exit(recording.dispatch, self.settings.close_timeout)
