"""Which process, script and code a run came from, so that any process can tell a tracker."""

from __future__ import annotations

import contextlib
import functools
import getpass
import os
import platform
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runcast._hooks.imports import import_safely
from runcast._origin.packages import requirements
from runcast._origin.source_text import text_of_script, uncommitted_changes
from runcast._values.redaction import redact_arguments, redact_url

_GIT_SECONDS = 5


@dataclass(frozen=True)
class Origin:
    """The process that logs to a run, or last did."""

    host: str = ""
    pid: int = 0
    user: str = ""
    system: str = ""
    python: str = ""
    executable: str = ""
    folder: str = ""
    program: str | None = None
    module: str | None = None
    """The program's name, if it was started with `python -m`."""
    arguments: tuple[str, ...] = ()
    """With credentials redacted."""

    @property
    def is_this_machine(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_this_process(self) -> bool:
        return self.is_this_machine and self.pid == os.getpid()

    @property
    def is_parent_process(self) -> bool:
        return self.is_this_machine and self.pid == os.getppid()

    @property
    def is_this_job(self) -> bool:
        """Whether this process logs the run, or was started by the one that does."""
        return self.is_this_process or self.is_parent_process


def current_origin() -> Origin:
    program = getattr(sys.modules.get("__main__"), "__file__", None)
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    user = ""
    # A container's user may have no name. While Python shuts down, imports fail and argv is None.
    with contextlib.suppress(KeyError, OSError, ImportError):
        user = getpass.getuser()
    folder = working_dir()
    return Origin(
        host=socket.gethostname(),
        pid=os.getpid(),
        user=user,
        system=_system(),
        python=platform.python_version(),
        executable=sys.executable,
        folder=folder,
        program=program and os.path.normpath(os.path.join(folder, program)),
        module=spec and spec.name.removesuffix(".__main__"),
        arguments=tuple(redact_arguments((sys.argv or [])[1:])),
    )


def _system() -> str:
    if sys.platform == "win32":  # There `platform` starts a shell, which it cannot at shutdown.
        machine = os.environ.get("PROCESSOR_ARCHITECTURE", "")
        return "Windows-{}.{}.{}-{}".format(*sys.getwindowsversion()[:3], machine)
    return f"{platform.system()}-{platform.release()}-{platform.machine()}"


def start_time() -> float:
    """Of this process, in seconds since the epoch."""
    psutil = import_safely("psutil")
    started = float(psutil.Process().create_time())
    if sys.platform == "linux":  # There it counts from a boot time that is cut to whole seconds.
        started += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - float(psutil.boot_time())
    return started


def import_path() -> list[str]:
    return [os.path.join(working_dir(), entry) for entry in sys.path]


def working_dir() -> str:
    """Empty if it has been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


@functools.lru_cache(maxsize=1)
def describe_source(program: str | None, folder: str) -> dict[str, Any]:
    """The fields of a `Source` event. The code that runs does not change, so it is read once."""
    script = Path(os.path.realpath(program)) if program and os.path.isfile(program) else None
    git = functools.partial(_git, script.parent if script else Path(folder))
    fields: dict[str, Any] = {
        "repository": None,
        "branch": None,
        "commit": None,
        "working_dir": ".",
        "diff": "",
    }
    root = git("rev-parse", "--show-toplevel").strip()
    if root and (script is None or git("ls-files", "--", script.name)):
        start = Path(os.path.realpath(folder or root))
        start = start if start.is_relative_to(root) else Path(root)
        remote = next(iter(sorted(git("remote").split(), key=lambda name: name != "origin")), None)
        fields.update(
            repository=remote and redact_url(git("remote", "get-url", remote).strip()),
            branch=git("branch", "--show-current").strip() or None,
            commit=git("rev-parse", "HEAD").strip() or None,
            working_dir=start.relative_to(root).as_posix(),
            diff=uncommitted_changes(git),
            entry_point=script and Path(os.path.relpath(script, start)).as_posix(),
        )
        if script and not remote:
            fields["script"] = text_of_script(script)
    else:
        # Outside a repository the script itself is the code.
        text = text_of_script(script) if script else ""
        fields.update(entry_point=script and script.name, diff=text)
    return {**fields, "packages": requirements(import_path())}


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="surrogateescape")
