"""Delivery by a child process, so that no SDK is loaded or takes the GIL where training runs.

The two exchange pickled messages over the child's standard streams. `process_main` is its side.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import queue
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from runcast._delivery.remote import RemoteHandle
from runcast._errors import ErrorReporter, RuncastError, describe, log
from runcast._files import IS_WINDOWS
from runcast._hooks.debug_log import LOG_VARIABLE
from runcast._origin.process import import_path, working_dir
from runcast._threads import deadline_in, start_thread

# The parent decides what a signal to the whole job means, and the child never outlives it for long.
# It leaves the process group, since a notebook's kernel cannot end while it has a child there.
# With `-m` the working directory would come first in the path, where `wandb/` may lie.
_START = """
import os, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGTTIN", "SIGTTOU"):
    hasattr(signal, name) and signal.signal(getattr(signal, name), signal.SIG_IGN)
hasattr(os, "setpgid") and os.getpgrp() != os.getpid() and os.setpgid(0, 0)
sys.path[:] = sys.argv[1:]
from runcast._delivery.process_main import main
main()
"""
GREETING = b"runcast: the messages begin here\n"
"""What comes before it was printed as Python started, as by a `sitecustomize`."""

_NOT_INHERITED = (
    LOG_VARIABLE,  # Its records go through this process's logger.
    # With these an SDK would take the child for a part of the user's own run or task.
    *("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH"),
    *("CLEARML_PROC_MASTER_ID", "TRAINS_PROC_MASTER_ID"),
)
_ANSWER_SECONDS = 10.0
_EXIT_SECONDS = 1.0
_LOOK_SECONDS = 5.0
_EARLY_SECONDS = 60.0
_MOST_RESTARTS = 3


class Surroundings(NamedTuple):
    """What a worker in a thread would find. It can change from one run of a process to the next."""

    environ: dict[str, str]
    working_dir: str
    import_path: list[str]

    @classmethod
    def now(cls) -> Surroundings:
        environ = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        # Under Python 3.13, NumPy cannot be imported in a directory that has been deleted.
        return cls(environ, working_dir() or os.path.abspath(os.sep), import_path())


class DeliveryPopen(subprocess.Popen[bytes]):
    """Its type tells automatic capture that it is none of the program's own subprocesses."""


class DeliveryProcess:
    """Owns the child process and its two pipes. Any thread may call it, and it has no lock.

    The threads `runcast-send` and `runcast-receive` serve the pipes, so that no caller waits on a
    child that is stuck. A shared child stays for the process's later runs. Any other has a low
    priority, and ends with its first run.
    """

    def __init__(self, *, is_shared: bool) -> None:
        self.is_over = False
        self._is_shared = is_shared
        self._handles: dict[int, RemoteHandle] = {}
        self._answers: dict[int, queue.SimpleQueue[Any]] = {}
        self._numbers = itertools.count()
        self._errors = ErrorReporter()
        self._was_stopped = self._has_answered = False
        self._spawn()
        if not start_thread("receive", self._receive_until_over, self._errors):
            self.stop()
            raise RuncastError("Python starts no more threads")

    def deliver(self, handles: Sequence[RemoteHandle]) -> None:
        numbered = {next(self._numbers): handle for handle in handles}
        for number, handle in numbered.items():
            handle.send = functools.partial(self._send, number)
        self._handles.update(numbered)
        for number, handle in numbered.items():
            self._start(number, handle)
        if self.is_over:
            self._release_handles()

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """What the function returns in the child. None if it raises, or if no answer comes."""
        number = next(self._numbers)
        answer = self._answers[number] = queue.SimpleQueue[Any]()
        try:
            self._send(number, "call", function, *arguments)
            return None if self.is_over else answer.get(timeout=_ANSWER_SECONDS)
        except queue.Empty:
            return None
        finally:
            del self._answers[number]

    def stop(self) -> None:
        self._was_stopped = True
        self._outbox.put(pickle.dumps((None, "stop")))
        self._reap()

    def disown(self) -> None:
        """A fork's copy of the pipe would keep the child from noticing its parent's end."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _spawn(self) -> None:
        around = Surroundings.now()
        outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        outbox.put(pickle.dumps((os.getpid(), self._is_shared, around)))
        self._outbox = outbox
        python, environ = sys.executable, around.environ
        if IS_WINDOWS and sys.prefix != sys.base_prefix:
            # As `multiprocessing` does: a venv's python.exe is a launcher, and would be the parent.
            python = getattr(sys, "_base_executable", python)
            environ = {**environ, "__PYVENV_LAUNCHER__": sys.executable}
        self._process = process = DeliveryPopen(
            [python, "-c", _START, *around.import_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environ,
            cwd=around.working_dir,
            creationflags=0
            if self._is_shared
            else getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
        )
        start_thread("send", lambda: self._send_all(outbox, process), self._errors)
        for number, handle in self._unfinished().items():
            self._start(number, handle)

    def _start(self, number: int, handle: RemoteHandle) -> None:
        """The child ignores a second start, so a restart may overlap with `deliver`."""
        self._send(number, "start", handle.assignment, Surroundings.now())
        for method, arguments in handle.requests.copy().items():
            self._send(number, method, *arguments)

    def _send(self, number: int, method: str, *arguments: object) -> None:
        self._outbox.put(pickle.dumps((number, method, *arguments)))

    def _send_all(self, outbox: queue.SimpleQueue[bytes], process: DeliveryPopen) -> None:
        assert process.stdin is not None
        # If the child has died, the other thread says so.
        with contextlib.suppress(OSError), process.stdin as pipe:
            while True:
                try:
                    message = outbox.get(timeout=_LOOK_SECONDS if self._handles else None)
                except queue.Empty:
                    _kill_if_stopped(process)
                    continue
                if not message:
                    return
                while message:
                    message = message[pipe.write(message) :]

    def _reap(self) -> None:
        self._outbox.put(b"")
        for _ in range(2):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
                return
            self._process.kill()

    def _receive_until_over(self) -> None:
        """A child that dies is started again, unless it keeps dying as soon as it starts."""
        early_deaths = 0
        try:
            while True:
                is_early_until = deadline_in(_EARLY_SECONDS)
                self._receive()
                early_deaths = early_deaths + 1 if time.monotonic() < is_early_until else 0
                handles = self._unfinished().values()
                cannot_start = self._is_shared and not self._has_answered
                if (
                    self._was_stopped
                    or cannot_start
                    or not handles
                    or early_deaths > _MOST_RESTARTS
                ):
                    return
                for errors in {handle.errors for handle in handles}:
                    errors.notice(f"{self._ending().capitalize()}, and is started again.")
                self._spawn()
                self._release_callers()
        finally:
            self.is_over = True
            self._release_callers()
            self._release_handles()

    def _receive(self) -> None:
        assert self._process.stdout is not None
        try:
            with (
                self._process.stdout as replies,
                open(replies.fileno(), "rb", closefd=False) as messages,
                contextlib.suppress(EOFError, pickle.UnpicklingError),
            ):
                self._has_answered |= any(line.endswith(GREETING) for line in messages)
                while True:
                    self._take(*pickle.load(messages))
        finally:
            self._reap()

    def _take(self, number: int | None, kind: str, subject: object, detail: object) -> None:
        if kind == "log":
            log.debug("in the delivery process: %s", subject)
        elif kind == "warning":
            self._errors.notice(str(subject))
        elif number is not None and (answer := self._answers.get(number)):
            answer.put(subject)
        elif number is not None and (handle := self._handles.get(number)):
            handle.take(kind, subject, detail)
            if not handle.is_remote:
                self._handles.pop(number, None)
            if not (self._is_shared or self._handles):
                self._outbox.put(b"")

    def _unfinished(self) -> dict[int, RemoteHandle]:
        return {number: h for number, h in self._handles.copy().items() if h.is_remote}

    def _release_callers(self) -> None:
        for answer in self._answers.copy().values():
            answer.put(None)

    def _release_handles(self) -> None:
        """A child that dies at its work might take training with it, so no thread takes that on."""
        for number in self._unfinished():
            if (handle := self._handles.pop(number, None)) is None:
                continue
            if self._was_stopped:
                handle.publish(is_done=True, error=self._ending())
            elif self._has_answered:
                handle.give_up(self._ending())
            else:
                handle.do_without_child(self._ending())

    def _ending(self) -> str:
        return f"the delivering process ended with code {self._process.returncode}"


def _kill_if_stopped(process: DeliveryPopen) -> None:
    """As by SIGSTOP. It would deliver nothing and keep its locks, while a dead one is replaced."""
    with contextlib.suppress(AttributeError, ChildProcessError):  # Only Unix has such a state.
        if os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG):
            process.kill()


_shared: list[DeliveryProcess] = []
"""The last one is in use. Two threads may each start one at the same moment, which is harmless."""


def can_start_python() -> bool:
    """In a frozen or embedded program, `sys.executable` is that program."""
    name = os.path.basename(sys.executable or "").lower()
    return name.startswith(("python", "pypy")) and not getattr(sys, "frozen", False)


def deliver_by_shared_process(handles: Sequence[RemoteHandle]) -> None:
    """A sweep's trials then load each SDK once, as they would in threads."""
    try:
        if not _shared or _shared[-1].is_over:
            _shared.append(DeliveryProcess(is_shared=True))
    except Exception as error:  # An audit hook or a sandbox may refuse with any error.
        for handle in handles:
            handle.do_without_child(f"no delivering process could start ({describe(error)})")
    else:
        _shared[-1].deliver(handles)


def call_in_shared_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """For work that would take the GIL from training. If no child does it, this thread does."""
    children = _shared[-1:]
    result = children[0].call(function, arguments) if children else None
    return function(*arguments) if result is None else result


def stop_shared_process() -> None:
    while _shared:
        _shared.pop().stop()


def disown_shared_process() -> None:
    """In a forked child."""
    while _shared:
        _shared.pop().disown()
