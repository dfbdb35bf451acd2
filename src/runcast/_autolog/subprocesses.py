"""Carries capture into the Python programs that a script starts, as PaddleX starts a suite.

Only the subprocess's environment is changed. However many programs lie between, the one that logs
asks the first captured process to open the run, and appends to it while that one delivers.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import os
import pickle
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from runcast._autolog.capture import Capture
from runcast._delivery.manager import sync_command
from runcast._delivery.process import DeliveryPopen
from runcast._delivery.registry import BackendSpec
from runcast._errors import ErrorReporter, say
from runcast._hooks.exits import uncaught_error
from runcast._hooks.patches import Call
from runcast._ranks.handshake import ChildHandshake, ParentAddress
from runcast._status import status_after
from runcast._store.folder import RunFolder
from runcast._threads import deadline_in
from runcast.adapter import Adapter
from runcast.events import Status

VARIABLE = "RUNCAST_PARENT"
EXIT_SECONDS = 5.0
"""How long the end of the run waits for a subprocess that logs to it."""

_STARTUP = str(Path(__file__).with_name("startup"))


def watch(capture: Capture) -> None:
    server = _Server(capture)

    @contextlib.contextmanager
    def starting(call: Call) -> Iterator[None]:
        is_worker = threading.current_thread().name.startswith("runcast-")
        given = call.named()["env"]
        # An environment that the script has made from scratch is meant to be as it is.
        is_inherited = given is None or 2 * len(given) > len(os.environ)
        is_ours = is_worker or isinstance(call.args[0], DeliveryPopen)
        if capture.run.is_primary and is_inherited and not is_ours:
            pairs = (os.environ if given is None else given).items()
            env = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
            env["PYTHONPATH"] = with_startup(env.get("PYTHONPATH", ""))
            env[VARIABLE] = os.environ[VARIABLE] if capture.is_subprocess else server.invitation()
            call.replace("env", env)
        yield

    capture.patches.around(subprocess.Popen, "__init__", starting, family="subprocess")


def with_startup(path: str) -> str:
    """A `PYTHONPATH` with which Python runs our `sitecustomize`."""
    is_there = path.split(os.pathsep)[0] == _STARTUP
    return path if is_there else os.pathsep.join(filter(None, (_STARTUP, path)))


def inherited_capture() -> Capture:
    """In a subprocess, a capture that reports to the run of the program that started it."""
    (restore, parts), address, log_model, keep = pickle.loads(
        base64.b64decode(os.environ[VARIABLE])
    )
    run = restore(*parts)
    state = run._state
    capture = Capture(Adapter(run=run, log_model=log_model, keep=keep), log_model, keep)
    capture.is_subprocess = True
    # The parent names the run, and a name of its own would count as a renaming.
    state.settings = dataclasses.replace(state.settings, name=None)
    state.reset(state.process, _Parent(**vars(address), capture=capture))
    capture.ask_to_attach = lambda host: address.ask("attach", str(os.getpid()), str(host.path))

    def tell_status() -> None:
        if state.session is not None:
            status = state.expected_status or status_after(uncaught_error())
            address.ask("end", str(os.getpid()), status)

    capture.before_end.append(tell_status)
    return capture


@dataclasses.dataclass(frozen=True)
class _Parent(ParentAddress):
    """A subprocess's way to the first captured process. The thread that opens the run uses it."""

    capture: Capture

    def ask_to_open(self, owner_token: str, id: str, path: str) -> bool:
        name, job = self.capture.suggested_name, self.capture.job
        return self.ask("open", str(os.getpid()), id, name or "", path, job or "")


class _Server:
    """Owns the socket on which subprocesses ask. It answers on the thread `runcast-children`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._handshake: ChildHandshake | None = None
        self._pid: int | None = None
        """The subprocess that began to log last."""
        self._status: Status = "finished"

    def invitation(self) -> str:
        capture = self._capture
        if self._handshake is None:
            self._handshake = ChildHandshake(self._answer, ErrorReporter())
            capture.before_end.append(self._take_status)
        # Any program may print its environment, and only this process needs the credentials.
        restore, (settings, *rest) = capture.run.__reduce__()
        specs = (BackendSpec(s.name, s.public_options()) for s in settings.backends if not s.given)
        run = (restore, (dataclasses.replace(settings, backends=tuple(specs)), *rest))
        content = (run, self._handshake.address, capture.log_model, capture.keep)
        return base64.b64encode(pickle.dumps(content)).decode()

    def _answer(
        self, request: str, pid: str, value: str, name: str = "", path: str = "", job: str = ""
    ) -> bool:
        capture = self._capture
        if request == "end":
            self._status = cast(Status, value)
            return True
        if request == "attach":
            return capture.gives_up_run(RunFolder(Path(value)))
        if name:
            capture.has_suite = True
            capture.suggest_name(name, job or None, keeps_id=True)
        if not (capture.patches.is_on and capture.state.open_for_child(value, path)):
            return False
        self._pid, self._status = int(pid), "failed"  # One that is killed says nothing more.
        capture.begin()
        return True

    def _take_status(self) -> None:
        """A program may exit with 0 although its training failed."""
        # Ctrl-C reaches both, and the subprocess may have saves left to log.
        deadline = deadline_in(EXIT_SECONDS)
        while _is_running(self._pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        state = self._capture.state
        if _is_running(self._pid):
            say(
                f"process {self._pid} still logs to this run. To deliver the rest when it has "
                f"ended: {sync_command(state.folder)}"
            )
        elif self._status != "finished" and state.expected_status in (None, "finished"):
            state.expected_status = self._status


def _is_running(pid: int | None) -> bool:
    import psutil  # Late, as few programs get here.

    try:
        return pid is not None and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
