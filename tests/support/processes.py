"""Runs code as a user would: in a process of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

TESTS = Path(__file__).parents[1]
IS_WINDOWS = os.name == "nt"
_CONTROL_C_EXIT = 0xC000013A


@contextlib.contextmanager
def started(*arguments, **environ):
    """A Python process that is killed, with its children, when the block ends."""
    # With this variable a child would lean on the W&B service of the tests' own process.
    inherited = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    python = sys.executable
    if IS_WINDOWS:  # Past the venv's launcher, so that the pid is the job's.
        python, inherited["__PYVENV_LAUNCHER__"] = sys._base_executable, sys.executable
        if "HOME" in environ:
            inherited["USERPROFILE"] = str(environ["HOME"])
    process = subprocess.Popen(
        [python, *map(str, arguments)],
        env={**inherited, "PYTHONPATH": str(TESTS), **{k: str(v) for k, v in environ.items()}},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        _kill_with_children(process)
        process.wait()
        if not IS_WINDOWS:  # A child that has not reached its `exec` still holds the job's locks.
            wait_until(lambda: not any(_is_in_group(pid, process.pid) for pid in psutil.pids()))
        for pipe in (process.stdin, process.stdout, process.stderr):
            pipe.close()


def _kill_with_children(process):
    with contextlib.suppress(ProcessLookupError, psutil.Error):
        if not IS_WINDOWS:
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            for child in children:
                with contextlib.suppress(psutil.Error):
                    child.kill()


def _is_in_group(pid, group):
    with contextlib.suppress(ProcessLookupError, psutil.Error):
        return os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def finished(process, code=0):
    stdout, stderr = process.communicate(timeout=240)
    if IS_WINDOWS and code and code < 0:  # No other signal has an exit code of its own there.
        code = _CONTROL_C_EXIT if code == -signal.SIGINT else process.returncode or code
    assert code is None or process.returncode == code, f"{process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def python(*arguments, code=0, **environ):
    with started(*arguments, **environ) as process:
        return finished(process, code)


def script(source, name="script.py"):
    path = Path(name).absolute()
    path.write_text(textwrap.dedent(source))
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result


def only_run(project="default", root="runs"):
    """The project's one folder, read back."""
    import runcast

    [folder] = Path(root, project).iterdir()
    return runcast.read(folder)


def cli(*arguments, code=0, **environ):
    return python("-m", "runcast", *arguments, code=code, **environ)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
