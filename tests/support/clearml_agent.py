"""Runs a task as a ClearML agent does: with a real one, or with a stand-in for version 3.0.3.

Either uses the tests' own Python environment, and installs nothing.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

from support.clearml_runs import call
from support.processes import TESTS, started, wait_until

VARIABLE = "CLEARML_AGENT_PYTHON"
"""With `--live`: a Python that has clearml-agent installed."""

_ENDED = ("completed", "failed", "stopped")


def task_of(id):
    return call("tasks.get_by_id", task=id)["task"]


class Agent:
    def __init__(self):
        self.queue = f"runcast-test-{uuid.uuid4().hex[:8]}"
        self.queue_id = call("queues.create", name=self.queue)["id"]

    def enqueue(self, id):
        call("tasks.enqueue", task=id, queue=self.queue_id)

    def wait(self, id):
        """Returns what the task printed."""
        wait_until(lambda: time.sleep(0.3) or task_of(id)["status"] in _ENDED, 280)
        time.sleep(0.2)
        log = call("events.get_task_log", task=id, navigate_earlier=False)["events"]
        return "\n".join(event["msg"] for event in log)

    def run(self, id, status="completed"):
        self.enqueue(id)
        printed = self.wait(id)
        assert task_of(id)["status"] == status, printed
        return printed


@contextlib.contextmanager
def real_agent():
    agent, home = Agent(), tempfile.mkdtemp()
    environ = {
        **os.environ,
        "HOME": home,
        "CLEARML_AGENT__AGENT__DISABLE_AGENT_UPDATE_CHECK": "1",  # It would reach an outside host.
        "CLEARML_WORKER_ID": agent.queue,
        "CLEARML_AGENT_SKIP_PYTHON_ENV_INSTALL": "1",
        "CLEARML_AGENT_SKIP_PIP_VENV_INSTALL": sys.executable,
        "CLEARML_AGENT_EXTRA_PYTHON_PATH": str(TESTS),
    }
    serve = ("daemon", "--queue", agent.queue)
    command = [os.environ[VARIABLE], "-m", "clearml_agent", *serve]
    with subprocess.Popen(command, env=environ, cwd=home, stdout=subprocess.DEVNULL) as daemon:
        try:
            yield agent
        finally:
            daemon.terminate()


@contextlib.contextmanager
def stand_in_agent(server):
    agent, is_over = Agent(), threading.Event()

    def serve():
        while not is_over.wait(0.05):
            for task in list(server.tasks.values()):
                if task["status"] == "queued" and task["execution"]["queue"] == agent.queue_id:
                    with tempfile.TemporaryDirectory() as folder:
                        _execute(task, Path(folder), is_over)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield agent
    finally:
        is_over.set()
        thread.join()


def _execute(task, folder, is_over):
    """commands/worker.py: `execute`, `TaskStopSignal` and `handle_task_termination`."""
    id = task["id"]
    call("tasks.started", task=id)
    task["last_worker"] = "stand-in"
    folder, words = _check_out(task["script"], folder)
    output = folder / "agent.log"
    start = f"import os, sys; os.chdir({str(folder)!r}); os.execv(sys.executable, sys.argv[1:])"
    redirect = f"import os; os.dup2(os.open({str(output)!r}, 1089), 1); os.dup2(1, 2); {start}"
    is_aborted, next_look = False, 0
    with started("-c", redirect, sys.executable, *words, CLEARML_TASK_ID=id) as job:
        while job.poll() is None and not is_over.wait(0.05):
            if time.monotonic() > next_look:
                next_look = time.monotonic() + 5
                is_aborted |= task["status_message"] == "stopping"
                if is_aborted and not task["runtime"].get("_abort_callback_timeout"):
                    break
    line = {"task": id, "type": "log", "level": "info", "timestamp": round(time.time() * 1000)}
    call("events.add", **line, msg=output.read_text())
    ending = "stopped" if is_aborted else "failed" if job.returncode else "completed"
    call(f"tasks.{ending}", task=id)


def _check_out(script, folder):
    """Returns the working directory, and the arguments for Python."""
    entry, diff = os.path.normpath(os.path.expandvars(script["entry_point"])), script["diff"]
    is_module = entry.startswith("-m ")
    is_too_long = not is_module and max(map(len, entry.split("/"))) > 255
    words = [entry] if is_too_long else shlex.split(entry)
    if diff and not diff.startswith("diff "):
        name = script["working_dir"].partition(":")[2] or "untitled.py"
        (folder / (name if is_module else Path(words[0]).name)).write_text(diff)
        return folder, words
    subprocess.run(["git", "clone", "-q", script["repository"], folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "-q", script["version_num"]], check=True)
    if diff:
        subprocess.run(["git", "-C", folder, "apply"], input=diff, text=True, check=True)
    return folder / script["working_dir"], words
