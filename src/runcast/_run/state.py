"""The state behind a `Run`: whether this process logs, to which folder, and in which session."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from runcast._errors import ErrorReporter, RuncastError, RunInUseError, describe, say
from runcast._hooks.exits import is_interactive
from runcast._ranks import rank
from runcast._ranks.handshake import ParentAddress
from runcast._run import alerts, forks
from runcast._run.changes import HparamWatch, RepeatWatch
from runcast._run.inputs import SessionInputs
from runcast._run.other_ranks import Ranks
from runcast._run.output import RunOutput
from runcast._run.restoring import Histories
from runcast._run.session import RunSession
from runcast._run.settings import Settings, check_id, new_id
from runcast._status import is_of_peer
from runcast._stopping import Stopping
from runcast._store.appender import PendingRecords, report_disk_error
from runcast._store.definitions import Axes
from runcast._store.folder import RunFolder
from runcast._store.forking import Cut
from runcast._store.index import JournalIndex, Series
from runcast._store.journal import encode, encode_scalars
from runcast._store.lock import is_locked
from runcast._store.spare import LASTING_ERRORS, temporary_folder
from runcast._threads import deadline_in
from runcast._values.redaction import redact_text
from runcast._values.scalars import to_step
from runcast.events import (
    Alert,
    Event,
    Hparams,
    Level,
    MetricDefinition,
    Relabel,
    Rewind,
    Scalars,
    Status,
    Text,
)

MEDIA_SECONDS = 60.0
"""The longest wait for the media queue where the user has given no timeout."""

_REOPEN_SECONDS = 5.0
_LONGEST_TITLE, _LONGEST_ALERT = 200, 4000

MediaItem = tuple[Series, int, Callable[[int, RunFolder], Event]]
"""Its series, the bytes that it holds, and what makes its event from a step and a folder."""

given_time: ContextVar[float | None] = ContextVar("given_time", default=None)
"""Set while an adapter logs something that happened at another time."""


def now() -> float:
    return given_time.get() or time.time()


class Process(Protocol):
    """What a run needs of `ProcessRuns`, which knows all the runs."""

    sessions: set[RunSession]
    exit_status: Status | None
    has_exited: bool
    was_terminated: bool

    def add(self, state: RunState) -> None: ...
    def all_states(self) -> list[RunState]: ...
    def watch(self, state: RunState) -> None: ...
    def watch_failures(self, state: RunState) -> None: ...
    def unwatch(self, state: RunState) -> None: ...


class RunState:
    """Owns a run's lock, its step axis and its session, which it opens at first use.

    Any thread may use it. It holds no reference to its `Run`, so that it can end the run once the
    `Run` is gone.
    """

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        process: Process,
        owner_token: str | None = None,
        parent: ParentAddress | None = None,
    ) -> None:
        """A `Run` and its copies share an `owner_token`. `parent` has the one this is a copy of."""
        self.settings = settings
        self.owner_token = owner_token or secrets.token_hex(8)
        self.folder = folder
        self.fork = settings.fork
        """The history that the run is to begin with, until it has opened."""
        self.forked_to: Path | None = None
        """The folder of the fork that this process has written."""
        self.media_step: Callable[[int | None], int | None] | None = None
        """From the last step, the one for media that is given none."""
        self.scales_loss = self.holds_hparams = False
        self._as_current = contextlib.ExitStack()
        self._ranks = Ranks(settings, self.owner_token, is_copy=owner_token is not None)
        self.is_silent = False
        self.reset(process, parent)
        self._output.start_console()
        self._become_current()
        if owner_token is None:
            self.join_job()
        elif parent and parent.pid == os.getppid() and not self.is_silent:
            process.watch_failures(self)  # A spawned rank can fail before it knows its rank.

    def reset(self, process: Process, parent: ParentAddress | None) -> None:
        """In a forked child, this forgets the parent's session without touching it."""
        self._ranks.may_report &= not self.is_silent  # A rank's forked helper is no rank.
        self._ranks.reporter = None
        self.errors = ErrorReporter(self.settings.on_error)
        self.expected_status: Status | None = None
        self.session: RunSession | None = None
        """The latest one, which may have ended."""
        self.is_silent = self.settings.is_disabled
        """Whether this process is known not to log. `is_primary` finds out."""
        self._lock = threading.RLock()
        self._pending = PendingRecords(self.errors)
        self._index = JournalIndex()
        self._axes: Axes | None = None
        self._repeats = RepeatWatch(self._index, self.journal, self.errors)
        self._hparams = HparamWatch()
        has_console = not self.is_silent and "console" in self.settings.capture
        self.thread = threading.get_ident()
        """The one that has made the run."""
        self._output = RunOutput(self.errors, has_console=has_console)
        self.stopping = Stopping(self.owner_token, self._end_if_idle)
        self._parent = parent
        self._earlier_status: Status | None = None
        self._was_replaced = self._is_displaced = False
        self._next_attempt = 0.0
        self._histories = Histories(self.settings.project_url, self.errors)
        self.process = process
        process.add(self)

    @property
    def is_primary(self) -> bool:
        # Until the run opens, a process group may yet come up and say otherwise.
        if self.session is None and not self.is_silent:
            self.is_silent = not rank.is_primary(self.settings.rank)
            if self.is_silent:
                self.join_job()
        return not self.is_silent

    @property
    def journal(self) -> Path:
        """The one that has all records so far."""
        spare = (session := self._open_session()) and session.appender.spare
        return (spare or self.folder).journal

    @property
    def default_status(self) -> Status:
        """The status that the run ends with, unless one is given."""
        # What an exit hook logs does not change how the job went.
        exit_status = self.process.exit_status
        at_exit = exit_status and (self._earlier_status or exit_status)
        return self.expected_status or at_exit or "finished"

    @property
    def last_step(self) -> int | None:
        with self._lock:
            is_current = (session := self._open_session()) and not session.has_children
            return (self._index if is_current else self.index()).steps.last

    def index(self) -> JournalIndex:
        with self._lock:
            if self.fork and self.is_primary:
                self.open()
            self._take_own_history()
            return self._index.catch_up(self.journal)

    def take_history(self, folder: RunFolder, uid: str | None = None) -> None:
        """From the mirror, before the run opens. The mirror is asked once for each folder."""
        with self._lock:
            is_new = (
                self.settings.mirror and self.is_primary and self._histories.take_once(folder, uid)
            )
            if is_new and folder.path == self.folder.path:
                definitions, self._index = self._index.definitions, JournalIndex()
                self._index.definitions = definitions

    def wake_delivery(self) -> None:
        """At a checkpoint, from which training may go on when this machine is gone."""
        if (session := self._open_session()) and session.delivery:
            session.delivery.wake()

    def watch(self) -> None:
        """Have the process's hooks serve this run. Opening it does so too."""
        self.process.watch(self)

    def join_job(self) -> None:
        """Under a launcher, hear of failures from now on. Rank zero alone may open the run."""
        is_child = self._parent is not None
        if self._ranks.join(self.folder.path.parent, is_child=is_child):
            self.watch()

    def checked(self, step: object) -> int | None:
        try:
            return None if step is None else to_step(step)
        except (ValueError, TypeError, OverflowError) as error:
            message = f"Cannot use the step: {error}. The value is logged as if it had none."
            self.errors.report(message, topic="step", cause=error)
            return None

    def record(self, event: Event, *, may_open: bool = True) -> None:
        record = encode(event)
        with self._lock:
            if session := self.open() if may_open else self._open_session():
                session.appender.append(record)
            else:
                self._pending.add(record)
                self.watch()

    def record_hparams(self, values: dict[str, Any], *, may_open: bool = True) -> None:
        with self._lock:
            self.record(Hparams(now(), values), may_open=may_open and not self.holds_hparams)
            self._hparams.note(self.folder.id, values)

    def record_scalars(self, step: int | None, values: dict[str, float]) -> None:
        with self._lock:
            # The second branch is the first, cut down for the call that training makes each step.
            if (
                step is None
                or self._axes
                or (session := self.session) is None
                or not session.is_open
            ):
                at = self._place(step, list(values))
                axes = self._axes.place(values) if self._axes else None
                self._repeats.note(at, {k: v for k, v in values.items() if k not in (axes or ())})
                self.record(Scalars(now(), at, values, axes))
            else:
                self._repeats.note(at := step, values)
                self._index.steps.place(step, values)
                session.appender.append(encode_scalars(now(), step, values))
            if not math.isfinite(sum(values.values())):
                self._alert_of_nan(at, values)

    def alert(self, step: int | None, title: str, text: str, level: Level, cause: Any) -> None:
        with self._lock:
            self.open()
            title, text = redact_text(title)[:_LONGEST_TITLE], redact_text(text)[:_LONGEST_ALERT]
            at = (self.last_step or 0) if step is None else step
            self.record(alert := Alert(time.time(), at, title, text, level, cause))
            self._index.alerts += [alert] * (cause == "nan")  # `writer.json` must know of it.
            self.record_text(at, alerts.KEY, f"{level}: {title}. {text}".rstrip())

    def define(self, definition: MetricDefinition) -> None:
        """It does not open the run, which a checkpoint may yet replace."""
        with self._lock:
            self.record(definition, may_open=False)
            # The journal may not have it yet.
            (self.index() if definition.axis else self._index).definitions.add(definition)
            if definition.axis:
                self._find_axes()

    def relabel(self, change: Relabel) -> None:
        if self.settings.attached_to:
            raise ValueError("an attached process cannot change them; use `runcast tag`")
        with self._lock:
            if (session := self.open()) is None:
                raise OSError(f"{self.folder.path} cannot be written")
            session.relabel(change)

    def note_failure(self, error: BaseException | None, *, is_printed: bool = False) -> None:
        """Keep the exception, to be recorded if the run ends as failed."""
        if error is not None and (self._ranks.reporter or not self.is_silent):
            self._output.note_failure(error, is_printed)

    def record_text(self, step: int | None, key: str, text: str) -> None:
        with self._lock:
            self.record(Text(now(), self._place_media(step, [(Text, key)]), key, text))

    def record_media(self, what: str, step: int | None, items: Sequence[MediaItem]) -> None:
        """Queue items at one step. While the queue is full it waits, outside the lock."""
        session, size = self.open(), sum(size for _, size, _ in items)
        if session and not session.media.wait_for_room(size, deadline_in(MEDIA_SECONDS)):
            raise TimeoutError(f"earlier media has filled the queue for {MEDIA_SECONDS:.0f} s")
        with self._lock:
            at = self._place_media(step, [series for series, _, _ in items])
            for _, size, make_event in items:
                if session := self.open():
                    session.submit(what, size, functools.partial(make_event, at))
                else:
                    self._pending.dropped += 1

    def rewind(self, step: int, after: int = 0) -> None:
        if self.settings.attached_to:
            return
        if session := self.open():
            session.merge()  # What is attached or queued is from before the rewind.
        self.save(deadline_in(MEDIA_SECONDS))
        with self._lock:
            last = self.last_step
            if last is None or last <= step:
                return
            self.record(Rewind(time.time(), step, after))
            self._index.steps.rewind(step)
            self._find_axes()
            self._repeats = RepeatWatch(index := self.index(), self.journal, self.errors)
        say(
            f"run {self.folder.id} had reached step {last}, and continues from step {step}. To get "
            f"the dropped points back: runcast fork {self.folder.id} --before-rewind "
            f"{len(index.rewinds)}"
        )

    def fork_if_finished(self, cut: Cut) -> bool:
        """Rather than resume at the cut, if that would drop results. Returns whether it has."""
        parent = cut.parent
        states = self.process.all_states()
        # A logger's run stays open after its fit, until the process ends.
        statuses = [
            state.expected_status if state is self else state.default_status
            for state in states
            if state._owns(parent)
        ]
        is_over = "finished" in statuses if statuses else bool(is_locked(parent.lock))
        if not forks.would_harm_results(cut, self.settings.name, is_over=is_over):
            return False
        self.fork_at(cut)
        return True

    def fork_at(self, cut: Cut) -> None:
        with self._lock:
            if self.folder.path == cut.parent.path:
                self.close(None, deadline_in(0))
            if self.folder.exists():
                self.switch(self.settings.folder_of(new_id(self.settings.name)))
            self.fork = cut

    def open(self) -> RunSession | None:
        """The open session. None while the run's folder cannot be written."""
        with self._lock:
            if self._open_session() is None and time.monotonic() >= self._next_attempt:
                try:
                    self._begin()
                except OSError as error:
                    if self._take_temporary_folder(error):
                        return self.open()
                    self._next_attempt = deadline_in(_REOPEN_SECONDS)
                    report_disk_error(self.errors, self.folder, error)
            return self._open_session()

    def open_if_owed(self, *, has_failed: bool = False) -> RunSession | None:
        """The open session, after opening one if records wait for that."""
        # A job that fails before it has logged anything needs its traceback most. But a run that
        # exists keeps its status, since the job may only have looked at it.
        is_new = has_failed and not (self._parent or self.session or self.is_silent)
        if self.settings.attached_to:
            fails_early = is_new and self._output.has_failure
        else:
            is_new = is_new and not self.folder.exists()
            fails_early = is_new and (self._output.has_failure or self._ranks.has_any_failed())
        is_forking = self.fork and self.settings.fork and self._parent is None
        is_owed = self._pending.records or is_forking or fails_early
        if self._open_session() is None and is_owed and self.is_primary:
            self._next_attempt = 0.0
            try:
                self.open()
            except RuncastError as error:
                self.errors.report_later(str(error), cause=error)
        return self._open_session()

    def open_for_child(self, id: str, path: str) -> bool:
        """If another process holds the run, the child finds out too, and raises to the user."""
        with contextlib.suppress(RunInUseError):
            self.switch(RunFolder(Path(path), check_id(id)))
            if session := self.open():
                session.has_children = True
                return True
        return False

    def native(self, backend: str) -> Any:
        if not self.is_primary:
            return rank.NullExperiment()
        session = self.open()
        if session is None or session.delivery is None:
            raise RuncastError(
                f"{backend} is not open in this process. native() needs delivery='thread' or "
                "'auto', and the process that made the Run rather than a spawned or forked child."
            )
        return session.delivery.native(backend, deadline_in(self.settings.close_timeout))

    def restore_folder(self) -> None:
        if session := self._open_session():
            session.restore_folder()

    def save(self, deadline: float) -> RunSession | None:
        """Get all that was logged onto the disk. Queued media has until the deadline."""
        if session := self.open_if_owed():
            if not session.media.wait(deadline):
                self.errors.report_later(
                    "Out of time while waiting for media. Encoding continues in the background."
                )
            session.sync()
        return session

    def close(self, status: Status | None, deadline: float) -> RunSession | None:
        """End the run, if it is open, and return the session, whose delivery goes on behind."""
        status = "interrupted" if self.stopping.request else status or self.default_status
        is_forced = status == "failed" or (status == "interrupted" and self.process.was_terminated)
        with self._lock:  # Another thread may be opening a session, which must end too.
            if status == "failed" and self._parent:
                self.join_job()
            session = self.open_if_owed(has_failed=is_forced)
            self._as_current.close()
            self._output.drop_console()
            self._hparams.tell_of_redacted()
            self.process.unwatch(self)
            reporter, self._ranks.reporter = self._ranks.reporter, None
        failure = self._output.take_failure(status) if session or reporter else None
        if reporter:
            # After a signal to all, some rank is the first to leave.
            is_expected = failure and is_of_peer(failure) and self.process.was_terminated
            reporter.end(*(("interrupted", None) if is_expected else (status, failure)), deadline)
        if session:
            if failure and rank.job_address() and not session.has_children:
                failure = replace(failure, rank=0, host=socket.gethostname())
            session.close(status, deadline, failure, is_forced=is_forced)
            # Records that are still pending open the run once more, which must end alike.
            self.expected_status = status if self._pending.records else None
        elif not self.is_silent:
            self._pending.report_loss(self.folder)
        return session

    def abandon(self) -> None:
        """The `Run` is gone. This waits for nothing, since it can strike in any thread."""
        self.errors.stop_raising()
        if session := self.close(None, deadline_in(0)):
            session.say_how_it_went()

    def switch(self, folder: RunFolder) -> None:
        """Log to another run from now on."""
        with self._lock:
            is_same = (folder.id, folder.path) == (self.folder.id, self.folder.path)
            if is_same or self.settings.attached_to:
                return
            hparams = None
            if self._open_session():
                self.errors.notice(
                    f"Resuming run {folder.id}. What was logged before the checkpoint was loaded "
                    f"stays in {self.folder.path}."
                )
                hparams, definitions = self.index().hparams, self._index.definitions.all
                self.close(None, deadline_in(0))
                self._pending = PendingRecords(self.errors)
                for event in (Hparams(time.time(), hparams), *definitions):
                    self._pending.add(encode(event))
            self._hparams.note_switch(hparams)
            self.folder, self._index = folder, JournalIndex()

    def release_lock(self) -> None:
        """For a signal handler that has interrupted a log call, and will not return to it."""
        with contextlib.suppress(RuntimeError):  # This thread does not hold it, or no longer.
            while True:
                self._lock.release()

    def _open_session(self) -> RunSession | None:
        return session if (session := self.session) and session.is_open else None

    def _take_temporary_folder(self, error: OSError) -> bool:
        """For a run whose folder cannot be written at all, if it has servers that should get it."""
        settings, own = self.settings, self.folder
        has_servers = settings.mirror or any(spec.has_servers for spec in settings.backends)
        is_owner = not (self._parent or self.session or settings.attached_to or self._is_displaced)
        if not (is_owner and has_servers and error.errno in LASTING_ERRORS):
            return False
        if (top := temporary_folder(0, may_use_memory=False)) is None:
            return False
        self._is_displaced = True
        self.folder = RunFolder(top / settings.project_dir.name / own.id)
        self._index = JournalIndex()
        self.errors.report_later(
            f"Cannot write to {own.path} ({describe(error)}), so the run is kept in "
            f"{self.folder.path}. Give another dir= or RUNCAST_DIR.",
            cause=error,
        )
        return True

    def _take_own_history(self) -> None:
        if self.session is None and self.folder.id == self.settings.id:
            self.take_history(self.folder)

    def _owns(self, folder: RunFolder) -> bool:
        session = None if self.settings.attached_to else self._open_session()
        return session is not None and session.folder.path == folder.path

    def _alert_of_nan(self, step: int, values: dict[str, float]) -> None:
        keys = [] if self._index.has_nan else alerts.nan_keys(values, self._index.definitions)
        if keys and self.scales_loss:
            keys = alerts.unless_skipped(keys, step, self.journal)
        for key in keys[:1]:
            self.alert(step, f"{key} is {values[key]}", "", "error", "nan")
            self.errors.notice(f"{key!r} is {values[key]} at step {step} of run {self.folder.id}.")

    def _alert_of_silence(self, seconds: float) -> None:
        """After its fit, or at a prompt, a run may rest."""
        with self._lock:
            if self._open_session() and self.expected_status != "finished" and not is_interactive():
                text = f"It has logged no new step for {seconds / 60:.0f} minutes."
                self.alert(None, "has gone silent", text, "warn", "silence")

    def _become_current(self) -> None:
        self._as_current.close()
        is_own = self._parent is None and not self.settings.attached_to
        for spec in self.settings.backends if is_own and self.settings.capture else ():
            native = functools.partial(self.native, spec.name)
            self._as_current.enter_context(spec.build().as_current(native))

    def _place(self, step: int | None, keys: Sequence[object]) -> int:
        """Put a point on the step axis. Hold the lock from here until it is recorded."""
        if (session := self.open()) and session.has_children and step is None:
            self.index()
        return self._index.steps.place(step, keys)

    def _end_if_idle(self) -> bool:
        """After its training, the run must not interrupt another cell, or another run's fit."""
        others = (state for state in self.process.all_states() if state is not self)
        is_shared = is_interactive() or any(state._open_session() for state in others)
        if is_idle := self.expected_status == "finished" and is_shared:
            self.close(None, deadline_in(MEDIA_SECONDS))
        return is_idle

    def _place_media(self, step: int | None, series: Sequence[Series]) -> int:
        if step is None and self.media_step:
            step = self.media_step(self.last_step)
        return self._place(step, series)

    def _find_axes(self) -> None:
        """Each axis goes on from its last value, also after a resume or a rewind."""
        if keys := self._index.definitions.axis_keys:
            points = {key: self.index().last_point(self.journal, key) for key in keys}
            latest = {key: point[1] for key, point in points.items() if point}
            self._axes = Axes(self._index.definitions, latest, self.errors)

    def _begin(self) -> None:
        process = self.process
        process.watch(self)
        if reporter := self._ranks.reporter:  # The process group has made it rank zero after all.
            self._ranks.reporter = None
            reporter.end("finished", None, 0)
        self._take_own_history()
        if self._index.position > self.folder.journal_size():  # It has read a spare journal.
            self._index = JournalIndex()
        is_fork = self._write_fork()
        request = (self.owner_token, self.folder.id, str(self.folder.path))
        is_attached = self.settings.attached_to is not None
        is_child = is_attached or bool(self._parent and self._parent.ask_to_open(*request))
        if not is_child:
            self._replace_older_run()
        self._earlier_status = self.session.status if self.session else None
        earlier = {} if is_fork or is_attached else self._index.catch_up(self.journal).hparams
        if self.session and not process.has_exited:
            self._become_current()
        self.session = session = RunSession(
            SessionInputs(
                self.settings,
                self.folder,
                self.errors,
                self._lock,
                self._pending,
                self._index,
                self._ranks.folders,
                self._alert_of_silence,
            ),
            None if is_child else self.owner_token,
            process.sessions.discard,
            ends_as=self.default_status if process.has_exited else None,
        )
        process.sessions.add(session)
        session.start(self._output.take_console())
        if self.settings.allows_stop:
            session.watch_for_stop(self.stopping)
        self._find_axes()
        self._repeats = RepeatWatch(self._index, self.journal, self.errors)
        self._hparams.note_opening(self.folder.id, earlier)

    def _write_fork(self) -> bool:
        """It is on the disk before a parent process is asked to open it."""
        cut, info = self.fork, self.settings.new_info(self.folder.id)
        if cut is None or self.folder.exists():
            self.fork = None
            return False
        try:
            step = forks.branch(cut, self.folder, info)
        except RuncastError as error:  # The parent has been deleted since.
            self.errors.report_later(f"The run starts without its parent's history. {error}")
        else:
            reason = "" if self.settings.fork else ", so that no result of that run is lost"
            say(f"run {info.id} is a fork of {cut.parent.id} at step {step}{reason}.")
        self.fork, self.forked_to = None, self.folder.path
        return True

    def _replace_older_run(self) -> None:
        """One with this id in this process gives way, as when a notebook's cell is run again."""
        for other in self.process.all_states():
            if other._owns(self.folder):
                if self._was_replaced:
                    raise RunInUseError(
                        f"Two Run objects are taking turns logging to {self.folder.path}. Give "
                        "them different ids, or share one with run=."
                    )
                other.close(None, deadline_in(0))
                other._was_replaced = True
