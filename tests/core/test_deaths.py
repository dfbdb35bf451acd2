"""What a run says of a process that has died with no exception."""

import json
import shutil
import signal
import threading
import time
from pathlib import Path

import pytest

import runcast
from runcast import Run, RunInUseError
from runcast._hooks import console
from runcast._store import writer
from support.processes import cli, only_run, python, script

JOB = """
    import ctypes, os, sys, runcast
    if os.name == "posix":
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("before the first call")
    run = runcast.Run([], id="job")
    print("loading")
    for step in range(50):
        run.log_metrics({"x": step}, step)
        print("10%", end="\\r")
        print("step", step, "password=s3cr3t")

    def forward():
        eval(sys.argv[1])

    forward()
"""
KILL = "os.kill(os.getpid(), 9)"


@pytest.mark.parametrize(
    ("death", "number", "headline"),
    [
        ("ctypes.string_at(0)", signal.SIGSEGV, "Crashed: Segmentation fault"),
        ("os.abort()", signal.SIGABRT, "Crashed: Aborted"),
        (KILL, signal.SIGKILL, "Killed: the process was killed, or its machine went down"),
    ],
)
def test_the_last_lines_and_the_place_are_kept(death, number, headline):
    python(script(JOB), death, code=-number)
    lines = ["loading", *(f"step {step} password=[redacted]" for step in range(50))]
    data = only_run()
    assert (data.status, data.error.headline) == ("crashed", headline)
    assert data.console.splitlines() == lines
    assert ("in forward" in data.error.traceback) == (number != signal.SIGKILL)
    assert "_run_timer" not in data.error.traceback
    assert not any(b"s3cr3t" in path.read_bytes() for path in data.dir.glob("last-lines/*"))
    with Run([], id="job", capture=()) as resumed:
        resumed.log_metrics({"x": 0}, 50)
    data = only_run()
    assert (data.console.splitlines(), data.error) == (lines, None)
    assert not (data.dir / "last-lines").exists()


@pytest.mark.parametrize(("count", "is_blamed"), [(3, False), (4, True)])
def test_memory_is_blamed_only_if_the_cgroup_has_counted_a_kill(count, is_blamed):
    python(script(JOB), KILL, code=-signal.SIGKILL)
    counter, info = Path("memory.events").absolute(), Path("runs/default/job/writer.json")
    counter.write_text(f"low 0\nhigh 0\nmax 7\noom 5\noom_kill {count}\noom_group_kill 0\n")
    info.write_text(json.dumps({**json.loads(info.read_text()), "memory_kills": [str(counter), 3]}))
    assert ("probably for memory" in only_run().error.headline) == is_blamed


@pytest.mark.parametrize("when", ["early", "late", "never"])
def test_the_programs_own_faulthandler_stays(when):
    source = """
        import faulthandler, sys, runcast
        sys.argv[1] == "early" and faulthandler.enable()
        with runcast.Run([]) as run:
            run.log_metrics({"x": 1})
            assert faulthandler.is_enabled()
            sys.argv[1] == "late" and faulthandler.enable()
        print(faulthandler.is_enabled())
    """
    assert python(script(source), when).stdout == f"{when != 'never'}\n"


def test_a_handler_that_is_set_during_a_run_stays_and_no_file_is_left_to_the_collector():
    source = """
        import signal, runcast
        for _ in range(2):
            with runcast.Run([]) as run:
                run.log_metrics({"x": 1})
                signal.signal(signal.SIGABRT, lambda *_: print("mine"))
        signal.raise_signal(signal.SIGABRT)
    """
    job = python("-W", "always::ResourceWarning", script(source))
    assert (job.stdout, "ResourceWarning" in job.stderr) == ("mine\n", False)


def test_a_bar_that_runs_for_long_is_recorded_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(console, "BAR_SECONDS", 0)
    capture, found = console.ConsoleCapture(), []
    for text in ("\r10%\r20%", "", "\r30%", "\r100%\n", "half a li"):
        print(text, end="")
        found.append(capture.read())
    capture.stop()
    assert found == ["20%", "", "30%", "100%", ""]


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_job_on_another_node_counts_by_its_heartbeat(monkeypatch, is_alive):
    python(script(JOB), KILL, code=-signal.SIGKILL)
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 10 if is_alive else 0.2)
    info = Path("runs/default/job/writer.json")

    def beat():
        fields = json.loads(info.read_text())
        fields.update(alive_at=time.time(), origin={**fields["origin"], "host": "node-2"})
        info.with_name("next").write_text(json.dumps(fields))
        info.with_name("next").replace(info)

    beat()
    run = Run([], id="job")
    if is_alive:
        threading.Timer(2, beat).start()
        with pytest.raises(RunInUseError, match="on node-2"):
            run.log_metrics({"x": 1}, 50)
    else:
        run.log_metrics({"x": 1}, 50)
        run.finish()
        assert runcast.read(run.dir).status == "finished"


def test_show_and_logs_answer_before_any_sync_and_a_copy_is_not_written_to():
    python(script(JOB), "os.abort()", code=-signal.SIGABRT)
    assert cli("show", "job").stdout.startswith("error     Crashed: Aborted\n")
    assert "step 49 password=[redacted]\nCrashed: Aborted\nFatal" in cli("logs", "job").stdout
    shutil.copytree("runs", "copy")
    before = Path("runs/default/job/journal.bin").read_bytes()
    cli("sync", "runs", "copy")
    assert Path("copy/default/job/journal.bin").read_bytes() == before
    assert b"in forward" in Path("runs/default/job/journal.bin").read_bytes()


@pytest.mark.parametrize("is_early", [True, False])
def test_a_handler_of_a_fatal_signal_keeps_the_job_alive(is_early):
    source = """
        import signal, sys, runcast
        def handle():
            signal.signal(signal.SIGABRT, lambda *_: print("handled"))
        sys.argv[1] == "True" and handle()
        for _ in range(2):
            with runcast.Run([]) as run:
                run.log_metrics({"x": 1})
                sys.argv[1] == "True" or handle()
                signal.raise_signal(signal.SIGABRT)
                signal.raise_signal(signal.SIGABRT)
            signal.raise_signal(signal.SIGABRT)
    """
    assert python(script(source), is_early).stdout == "handled\n" * 6


def test_a_key_that_is_printed_line_by_line_is_in_no_file():
    key = "['-----BEGIN PRIVATE KEY-----', 'MIIEvQIBADANBgkqhkiG9w0BAQEFAASC']"
    python(script(JOB), f"[*map(print, {key}), {KILL}]", code=-signal.SIGKILL, RUNCAST_SOURCE="off")
    assert not any(b"MIIEv" in path.read_bytes() for path in Path("runs").glob("*/*/last-lines/*"))


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_child_that_the_program_has_killed_fails_no_run(has_locks):
    source = """
        import errno, fcntl, multiprocessing, signal, sys, time, runcast
        def refuse(*_):
            raise OSError(errno.ENOSYS, "no locks")
        def work():
            run.log_metrics({"y": 1})
            signal.raise_signal(signal.SIGKILL)
        if sys.argv[1] == "False":
            fcntl.flock = refuse
        run = runcast.Run([])
        run.log_metrics({"x": 1})
        (child := multiprocessing.get_context("fork").Process(target=work)).start()
        child.join()
        signal.raise_signal(signal.SIGTERM)
    """
    python(script(source), has_locks, code=-signal.SIGTERM)
    assert (only_run().status, only_run().errors) == ("interrupted", [])
