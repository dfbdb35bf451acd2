"""All the runs of this process, and what becomes of them at a fork, at exit and on SIGTERM."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable

from runcast._delivery.process import disown_shared_process, stop_shared_process
from runcast._errors import ErrorReporter
from runcast._hooks import exits, signals
from runcast._hooks.patches import Hook
from runcast._ranks.handshake import ChildHandshake, ParentAddress
from runcast._run.session import RunSession
from runcast._run.state import RunState
from runcast._status import status_after
from runcast._threads import deadline_in
from runcast.events import Status

EXIT_MEDIA_SECONDS = 60.0


class ProcessRuns:
    """Owns the hooks that the process's runs share, and ends those runs with the process.

    There is one, which a fork replaces in the child. Any thread may use it, and it has no lock:
    each collection is changed by single operations, and copied before it is walked.
    """

    def __init__(self) -> None:
        self._states: weakref.WeakValueDictionary[str, RunState] = weakref.WeakValueDictionary()
        """By their owner tokens."""
        self.sessions: set[RunSession] = set()
        """Those that are open, or that exit must still wait for."""
        self.before_exit: list[Callable[[float], None]] = []
        """Called with a deadline before the runs end, to log whatever is being held back."""
        self.exit_status: Status | None = None
        """How the program went, once its main thread has ended."""
        self.has_exited = False
        """Whether nothing is left to end a run that opens from now on."""
        self.was_terminated = False
        self._errors = ErrorReporter()
        self._handshake: ChildHandshake | None = None
        self._sigterm = signals.SigtermHandler(self._note_sigterm, self._on_sigterm)
        self._failures = exits.FailureWatch(self._on_thread_error)
        self._failure_hook = Hook(self._failures.install)
        self._earlier_error: BaseException | None = None
        self._watched: weakref.WeakSet[RunState] = weakref.WeakSet()
        """Those that need the hooks, until they end."""
        self._open_at_exit: list[RunState] | None = None
        """None until the main thread has returned."""
        self._error_after_main: BaseException | None = None

    def add(self, state: RunState) -> None:
        self._states[state.owner_token] = state

    def all_states(self) -> list[RunState]:
        return [state for ref in self._states.valuerefs() if (state := ref())]

    def watch(self, state: RunState) -> None:
        """Opening a run does this. An adapter does it sooner if its framework handles SIGTERM."""
        self.watch_failures(state)
        # Another thread may get here after the exception that ends the main one.
        if self.exit_status is None and threading.current_thread() is threading.main_thread():
            self._earlier_error = exits.uncaught_error()
            if "signals" in state.settings.capture:
                self._sigterm.install()

    def watch_failures(self, state: RunState) -> None:
        self._watched.add(state)
        if self.exit_status is None and "failures" in state.settings.capture:
            self._failure_hook.hold(self)

    def unwatch(self, state: RunState) -> None:
        self._watched.discard(state)

    def unhook_if_idle(self) -> None:
        """After the last run has been delivered. Only the main thread may give a signal back."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and not (self._watched or self.sessions or self.exit_status or self.has_exited):
            self._sigterm.uninstall()
            self._failure_hook.release(self)
            handshake, self._handshake = self._handshake, None
            if handshake:
                handshake.stop()

    def expect_children(self) -> ParentAddress | None:
        """Where a copy of a run in a child process can ask this one to open it."""
        for state in (state for state in self.all_states() if not state.is_silent):
            if state.session is None or state.session.is_open:
                self.watch(state)
            with self._errors.surviving("listen for child processes"):
                self._handshake = self._handshake or ChildHandshake(self._open_run, self._errors)
        return self._handshake.address if self._handshake else None

    def on_exit(self, *, is_last: bool) -> None:
        error = exits.uncaught_error()
        error = None if error is self._earlier_error else error
        exit = None if error or self.exit_status else self._failures.failing_exit()
        status = self.exit_status or status_after(error or exit)
        is_first = self.exit_status is None
        if error and is_first:
            self._expect(status)
            for state in self.all_states():
                state.note_failure(error, is_printed=True)
        for state in self.all_states() if exit else ():
            if state.expected_status in (None, "finished") and state in self._watched:
                state.expected_status = "failed"
                state.note_failure(exit)
        if is_first:
            self._open_at_exit = [state for state in self._watched if state.session]
        elif late := self._error_after_main:
            for state in (*(self._open_at_exit or ()), *self._watched):
                self._fail(state, late)
                if state.session and state.expected_status == "failed":
                    state.open()  # It was ended as the main thread returned.
        self.has_exited = is_last
        self._close_all(status, EXIT_MEDIA_SECONDS)
        self._wait_for_delivery(math.inf)
        if is_last:
            stop_shared_process()
        if type(error) is KeyboardInterrupt:
            signals.keep_exit_by_sigint()

    def interrupt(self) -> None:
        """End the runs as SIGTERM does, for another signal handler that will kill the process."""
        self._note_sigterm()
        self._on_sigterm()

    def pass_to_child(self, child: ProcessRuns) -> None:
        """In a forked child, let go of what is the parent's without disturbing it."""
        self._sigterm.uninstall()
        self._failure_hook.release(self)
        if self._handshake:
            self._handshake.close()
        for session in self.sessions:
            if session.delivery:
                session.delivery.disown()
        disown_shared_process()
        child.before_exit = self.before_exit
        for state in self.all_states():
            state.reset(child, self._handshake.address if self._handshake else None)

    def _open_run(self, owner_token: str, id: str, path: str) -> bool:
        state = self._states.get(owner_token)
        return state is not None and state.open_for_child(id, path)

    def _note_sigterm(self) -> None:
        self.was_terminated = True
        self._expect("interrupted")

    def _expect(self, status: Status) -> None:
        for state in self.all_states():
            if state.session is None or state.session.is_open:
                state.expected_status = status

    def _on_thread_error(self, error: BaseException) -> None:
        """It fails the runs that the thread has made, and all if the program was waiting for it."""
        thread = threading.current_thread()
        if self._open_at_exit is not None and not thread.daemon:
            self._error_after_main = error
        for state in list(self._watched):
            if state.thread == thread.ident:
                self._fail(state, error)

    def _fail(self, state: RunState, error: BaseException) -> None:
        if "failures" in state.settings.capture:
            state.expected_status = "failed"
            state.note_failure(error, is_printed=True)

    def _on_sigterm(self) -> None:
        deadline = deadline_in(signals.SIGTERM_SECONDS)
        for state in self.all_states():
            state.release_lock()
        self.has_exited = True
        # Some supervisors kill after 10 seconds, so media may not hold the status back for long.
        self._close_all("interrupted", signals.SIGTERM_SECONDS / 4)
        self._wait_for_delivery(deadline)
        stop_shared_process()

    def _close_all(self, exit_status: Status, media_seconds: float) -> None:
        deadline = deadline_in(media_seconds)
        for state in self.all_states():
            state.errors.stop_raising()
        for call in list(self.before_exit):
            with self._errors.surviving("log what was held back"):
                call(deadline)
        statuses = {state: state.default_status for state in self.all_states()}
        self.exit_status = exit_status
        for state, status in statuses.items():
            with self._errors.surviving(f"end the run in {state.folder.path}"):
                state.close(status, deadline)
        for session in self._closed_sessions():
            session.give_up_media(deadline)

    def _wait_for_delivery(self, limit: float) -> None:
        deadlines = {s: min(limit, deadline_in(s.close_timeout)) for s in self._closed_sessions()}
        for session, deadline in deadlines.items():
            session.wait_for_delivery(deadline)
        for state in self.all_states():
            if state.session and state in (self._open_at_exit or ()):
                state.session.say_how_it_went()
        for session in deadlines:
            if session.delivery:
                session.delivery.stop()

    def _closed_sessions(self) -> list[RunSession]:
        """Another thread may have opened one meanwhile, which the next exit hook ends."""
        return [session for session in self.sessions.copy() if not session.is_open]


_current = ProcessRuns()


def current() -> ProcessRuns:
    return _current


def _after_fork_in_child() -> None:
    global _current
    parents, _current = _current, ProcessRuns()
    parents.pass_to_child(_current)


# On import, so that the last hook follows those that the user registers before a run opens.
exits.call_at_exit(lambda: _current.on_exit(is_last=False), lambda: _current.on_exit(is_last=True))
if exits.is_in_exit_hook():
    _current.on_exit(is_last=True)
exits.call_at_fork(_after_fork_in_child, before=lambda: _current.expect_children())
