"""Delivery by a child process, so that no SDK is loaded or takes the GIL where training runs.

The two exchange pickled messages over the child's standard streams. `_delivery.child` is its side.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from runcast._delivery.errand import Errand
from runcast._delivery.registry import BackendSpec
from runcast._problems import Problems, RuncastError
from runcast._store.folder import RunFolder
from runcast.events import Status

# With `-m` the working directory would come first in the path, where `wandb/` may lie.
_START = "import sys; sys.path[:] = sys.argv[1:]; from runcast._delivery.child import main; main()"
# With these an SDK would take the child for a part of the user's own run or task.
_NOT_INHERITED = (
    *("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH"),
    *("CLEARML_PROC_MASTER_ID", "TRAINS_PROC_MASTER_ID"),
)
_EXIT_SECONDS = 1.0

_children: set[Child] = set()


class Child:
    def __init__(
        self,
        specs: Sequence[BackendSpec],
        folder: RunFolder,
        problems: Problems,
        announce: Callable[[str], None],
    ) -> None:
        self.errands = {spec.name: _RemoteErrand(spec.name, self) for spec in specs}
        self._problems = problems
        self._announce = announce
        self._sending = threading.RLock()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
            creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
        )
        _children.add(self)
        self.send(specs, folder.path, os.getpid())
        threading.Thread(target=self._listen, name="runcast-child", daemon=True).start()

    def send(self, *message: object) -> None:
        assert self._process.stdin is not None
        # If it has died, the listener says so.
        with self._sending, contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(pickle.dumps(message))

    def hang_up(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def stop(self) -> None:
        _children.discard(self)
        self.hang_up()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with (
            self._process.stdout as raw,
            open(raw.fileno(), "rb", closefd=False) as messages,
            contextlib.suppress(EOFError, pickle.UnpicklingError),
        ):
            while True:
                self._take(*pickle.load(messages))
        code = self._process.wait()
        was_stopped = self not in _children
        self.stop()
        for errand in self.errands.values():
            if not errand.progress.is_done and not was_stopped:
                errand.progress.trouble = f"the delivering process ended with code {code}"
                self._problems.report_later(
                    f"{errand.name}: {errand.progress.trouble}. Nothing is lost: the run is kept "
                    "for `runcast sync`."
                )
            errand.progress.is_done = True
            errand.notify()

    def _take(self, kind: str, subject: Any, detail: Any) -> None:
        if kind == "progress":
            self.errands[subject].progress = detail
            self.errands[subject].notify()
        elif kind == "announce":
            self._announce(subject)
        else:
            tell = self._problems.notice if kind == "notice" else self._problems.report_later
            tell(subject, topic=detail)


class _RemoteErrand(Errand):
    def __init__(self, name: str, child: Child) -> None:
        super().__init__(name)
        self._child = child
        self._flushes_asked = 0

    def ask_to_flush(self) -> int:
        self._flushes_asked += 1
        self._child.send(self.name, "ask_to_flush")
        return self._flushes_asked

    def ask_to_finish(self, stop: int, status: Status | None, retry_seconds: float) -> None:
        self._child.send(self.name, "ask_to_finish", stop, status, retry_seconds)

    def native(self, deadline: float) -> Any:
        raise RuncastError(
            f"{self.name} is open in another process. native() needs delivery='thread', and does "
            "not work under a W&B agent."
        )


def stop_children() -> None:
    for child in list(_children):
        child.stop()


def disown_children() -> None:
    """In a forked process: its copy of a pipe would keep a child from noticing the parent's end."""
    while _children:
        _children.pop().hang_up()
