"""How a process's end reaches its runs."""

import shutil
import signal
import subprocess
import sys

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
        ("try: sys.exit(3)\nfinally: print()", 3, "failed"),
        ("try: sys.exit(3)\nexcept SystemExit: pass", 0, "finished"),
        ("import threading; threading.Timer(0.5, lambda: 1 / 0).start()", 0, "failed"),
        (
            "import threading; (t := threading.Thread(target=[].pop)).start(); t.join()",
            0,
            "finished",
        ),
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


@pytest.mark.parametrize("more", ["", "earlier(*given)"])
def test_a_handler_that_puts_ours_back_gets_to_save(more):
    source = f"""
def note(*given):
    signal.signal(signal.SIGTERM, earlier)
    {more}
earlier = signal.signal(signal.SIGTERM, note)
signal.raise_signal(signal.SIGTERM)
ctypes.CDLL(None).usleep(500_000)
print("saved")
"""
    waits = "_hooks.signals._STUCK_SECONDS=0.05 _hooks.signals.SIGTERM_SECONDS=0.05"
    assert python(script(BEGIN + source), TEST_WAITS=waits).stdout == "saved\n"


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


HOOK = "atexit.register(lambda: (run.log_metrics({'x': 2}, 1), run.log_image('i', [[1]], 1), %s))\n"


@pytest.mark.parametrize("finish", ["None", "run.finish()"])
@pytest.mark.parametrize(
    ("ending", "code", "status"), [("", 0, "finished"), ("1 / 0", 1, "failed")]
)
@pytest.mark.parametrize("registered", ["before the import", "before the run", "after the run"])
def test_what_an_exit_hook_logs_is_kept_and_leaves_the_status(
    registered, ending, code, status, finish
):
    hook = "import atexit\n" + HOOK % finish
    source = {
        "before the import": hook + BEGIN,
        "before the run": "import runcast\n" + hook + BEGIN,
        "after the run": BEGIN + hook,
    }[registered]
    stderr = python(script(source + ending), "tensorboard", code=code).stderr
    data = only_run()
    assert (data.status, data.metrics, list(data.images)) == (
        status,
        {"x": [(0, 1), (1, 2)]},
        ["i"],
    )
    assert stderr.count("Traceback") == code
    # It is delivered, unless Python is too far gone, and then the user is told how.
    is_delivered = trackers.TENSORBOARD.read("default").steps("x") == [0, 1]
    assert is_delivered != ("runcast sync" in stderr)
    assert is_delivered or registered == "before the import" or sys.version_info >= (3, 12)


def test_a_run_that_only_an_exit_hook_opens_has_the_status_of_the_job():
    source = """
        import atexit, logging

        @atexit.register
        def report():
            import runcast
            runcast.Run([]).log_metrics({"x": 1}, 0)

        1 / 0
    """
    assert python(script(source), code=1).stderr.count("Traceback") == 1
    assert (only_run().status, only_run().metrics) == ("failed", {"x": [(0, 1)]})


@pytest.mark.parametrize("has_opened", [True, False])
def test_a_destructor_logs_while_python_shuts_down(has_opened):
    source = f"""
        import runcast

        class Trainer:
            def __init__(self):
                self.run = runcast.Run("tensorboard")

            def __del__(self):
                self.run.log_metrics({{"last": 1}}, 1)
                self.run.finish()

        trainer = Trainer()
        if {has_opened}:
            trainer.run.log_metrics({{"x": 1}}, 0)
    """
    stderr = python(script(source)).stderr
    assert not any(word in stderr for word in ("Traceback", "Warning")), stderr
    assert (only_run().status, only_run().metrics["last"]) == ("finished", [(1, 1)])


def test_sigterm_ends_the_first_process_of_a_container():
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this machine allows no PID namespace")
    ending = "assert os.getpid() == 1; os.kill(1, signal.SIGTERM); time.sleep(5); print('runs on')"
    done = subprocess.run([*unshare, sys.executable, script(BEGIN + ending)], capture_output=True)
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, b"")
    assert only_run().status == "interrupted"
