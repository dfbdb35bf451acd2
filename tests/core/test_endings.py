"""How a process's end reaches its runs."""

import signal

import pytest

import runcast
from support import trackers
from support.processes import finished, only_run, python, script, started

BEGIN = """
import ctypes, os, signal, sys, time, runcast
run = runcast.Run(sys.argv[1:], id="job")
run.log_metrics({"x": 1}, 0)
"""


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("", 0, "finished"),
        ("sys.exit()", 0, "finished"),
        ("1 / 0", 1, "failed"),
        ("try: 1 / 0\nexcept Exception: pass", 0, "finished"),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "interrupted"),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM, "interrupted"),
    ],
)
def test_the_status_is_true_and_the_exit_code_is_untouched(ending, code, status):
    python(script(BEGIN + ending), "tensorboard", code=code)
    assert only_run().status == status
    assert trackers.TENSORBOARD.read("default").scalars == {"x": [(0, 1)]}


@pytest.mark.parametrize(
    ("sent", "code", "statuses"),
    [
        (signal.SIGTERM, -signal.SIGTERM, ("killed", "stopped")),
        (signal.SIGINT, -signal.SIGINT, ("killed", "stopped")),
    ],
)
def test_a_signal_reaches_the_servers(project, sent, code, statuses):
    source = script(BEGIN + "run.flush(); print(flush=True); time.sleep(60)")
    with started(source, "wandb", "clearml", RUNCAST_PROJECT=project) as process:
        process.stdout.readline()
        process.send_signal(sent)
        finished(process, code)
    assert (trackers.WANDB.read(project).status, trackers.CLEARML.read(project).status) == statuses


def test_sigterm_ends_a_process_that_is_stuck_in_c():
    stuck = """
import threading
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
libc.pthread_mutex_lock(mutex)
threading.Timer(0.3, lambda: print(flush=True)).start()
libc.pthread_mutex_lock(mutex)
"""
    with started(script(BEGIN + stuck)) as process:
        process.stdout.readline()
        process.terminate()
        finished(process, 128 + signal.SIGTERM)
    assert only_run().status == "interrupted"


def test_the_users_own_sigterm_handler_decides():
    handler = "import signal\nsignal.signal(signal.SIGTERM, lambda *_: print('mine'))"
    ending = "signal.raise_signal(signal.SIGTERM); run.log_metrics({'x': 2})"
    assert python(script(handler + BEGIN + ending)).stdout == "mine\n"
    assert len(only_run().metrics["x"]) == 2


def test_two_live_processes_cannot_claim_one_id():
    with started(script(BEGIN + "print(flush=True); time.sleep(60)")) as process:
        process.stdout.readline()
        with pytest.raises(runcast.RunInUseError, match=f"process {process.pid} "):
            runcast.Run([], id="job").log_metrics({"x": 2})
        assert (only_run().status, only_run().metrics) == ("running", {"x": [(0, 1)]})

    with runcast.Run([], id="job") as run:  # The claim died with its process.
        run.log_metrics({"x": 3})
    assert only_run().metrics == {"x": [(0, 1), (1, 3)]}
