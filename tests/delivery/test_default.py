"""`delivery="auto"`: one child for a process's runs, and threads for whatever needs them."""

import io
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from runcast import Run
from runcast._delivery import process, process_main
from runcast._store.journal import read_events
from runcast.events import Source
from support import trackers
from support.processes import is_running, only_run, python, script

pytestmark = pytest.mark.usefixtures("default_delivery")


@pytest.fixture
def no_child():
    process.stop_shared_process()
    yield
    process.stop_shared_process()


def children():
    return [c for c in psutil.Process().children() if "process_main" in " ".join(c.cmdline())]


def test_a_sweeps_trials_share_a_child_that_ends_with_the_job(project):
    source = f"""
        import os, sys, psutil, runcast
        children = set()
        for trial in range(2):
            with runcast.Run({trackers.NAMES}, project=f"{project}-{{trial}}") as run:
                run.log_metrics({{"x": trial}}, 0)
                os.waitpid(os.fork() or os._exit(0), 0)
            children.update(child.pid for child in psutil.Process().children())
        assert not set({trackers.NAMES}) & set(sys.modules)
        loaded = " ".join(m.path for pid in children for m in psutil.Process(pid).memory_maps())
        assert "numpy" in loaded and "libtorch" not in loaded and "libpaddle" not in loaded
        print(*children)
    """
    result = python(script(source))
    assert not is_running(int(result.stdout))
    assert "Warning" not in result.stderr
    for trial in range(2):
        for tracker in trackers.FOUR:
            assert tracker.read(f"{project}-{trial}").scalars == {"x": [(0, trial)]}


def test_the_child_takes_on_what_the_parent_has_changed_and_keeps_its_own_variables(monkeypatch):
    monkeypatch.setenv("DROPPED", "1")
    monkeypatch.setenv("CHANGED", "1")
    before = process.Surroundings.now()
    monkeypatch.setenv("SET_BY_AN_SDK", "1")
    environ = {name: value for name, value in before.environ.items() if name != "DROPPED"}
    Path("trial").mkdir()
    after = before._replace(environ={**environ, "CHANGED": "2"}, working_dir="trial")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    process_main._Workers(io.BytesIO(), before)._move_to(after)
    assert list(map(os.getenv, ["DROPPED", "CHANGED", "SET_BY_AN_SDK"])) == [None, "2", "1"]
    assert Path.cwd().name == "trial"


def test_a_program_that_has_imported_an_sdk_keeps_it_in_a_thread(project):
    source = f"""
        import os, threading, clearml, runcast
        key, secret = (os.environ.pop(f"CLEARML_API_{{part}}_KEY") for part in ("ACCESS", "SECRET"))
        clearml.Task.set_credentials(key=key, secret=secret)
        with runcast.Run(["clearml", "tensorboard"], project="{project}") as run:
            run.log_metrics({{"x": 1}}, 0)
            print(*(thread.name for thread in threading.enumerate()))
    """
    threads = python(script(source)).stdout.split()
    assert ("runcast-clearml" in threads, "runcast-tensorboard" in threads) == (True, False)
    assert trackers.CLEARML.read(project).scalars == {"x": [(0, 1)]}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    "tracker", [trackers.WANDB, trackers.WANDB_OFFLINE, trackers.CLEARML], ids=str
)
def test_native_moves_its_backend_here_and_each_point_arrives_once(tracker, is_open, project):
    [name] = tracker.backends
    with Run(tracker.backends, project=project) as run:
        run.log_metrics({"x": 0}, 0)
        if is_open:
            run.flush()
        run.log_metrics({"x": 1}, 1)
        assert type(run.native(name)).__module__.startswith(name)
        run.log_metrics({"x": 2}, 2)
    seen = tracker.read(project)
    assert seen.scalars == {"x": [(0, 0), (1, 1), (2, 2)]}
    assert seen.status == {"wandb": "finished", "clearml": "completed"}[name]


@pytest.mark.usefixtures("no_child")
def test_a_child_that_dies_is_started_again_for_all_of_its_runs(recwarn):
    runs = [Run("tensorboard", project=name) for name in "ab"]
    for run in runs:
        run.log_metrics({"x": 0}, 0)
        run.flush()
    children()[0].kill()
    for run in runs:
        run.log_metrics({"x": 1}, 1)
        run.finish()
    assert sum("code -9, and is started again" in str(found.message) for found in recwarn) == 2
    assert [trackers.TENSORBOARD.read(name).steps("x") for name in "ab"] == [[0, 1]] * 2


@pytest.mark.usefixtures("no_child")
def test_a_child_that_is_stopped_is_replaced(monkeypatch):
    monkeypatch.setattr(process, "_LOOK_SECONDS", 0.1)
    with Run("tensorboard") as run:
        run.log_metrics({"x": 0}, 0)
        run.flush()
        children()[0].suspend()
        run.log_metrics({"x": 1}, 1)
    assert trackers.TENSORBOARD.read("default").steps("x") == [0, 1]


@pytest.mark.usefixtures("no_child")
@pytest.mark.parametrize("fault", ["missing", "failing", "embedded"])
def test_threads_deliver_where_no_child_can_start(fault, monkeypatch):
    program = Path("server" if fault == "embedded" else "python").absolute()
    if fault != "missing":
        program.write_text("#!/bin/sh\ntouch started\nexit 1\n")
        program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    with Run("tensorboard", on_error="raise") as run:
        run.log_metrics({"x": 0}, 0)
    assert Path("started").exists() == (fault == "failing")
    assert trackers.TENSORBOARD.read("default").scalars == only_run().metrics == {"x": [(0, 0)]}


def test_an_option_that_only_the_program_can_load_keeps_its_backend_there(project):
    source = f"""
        import runcast
        class Kind(str):
            pass
        backends = {{"clearml": {{"task_type": Kind("testing")}}}}
        with runcast.Run(backends, project="{project}") as run:
            run.log_metrics({{"x": 1}}, 0)
    """
    assert "Warning" not in python(script(source)).stderr
    assert trackers.CLEARML.read(project).scalars == {"x": [(0, 1)]}


def test_a_notebooks_kernel_ends_as_it_does_with_no_child():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    cell = "import runcast; run = runcast.Run('tensorboard'); run.log_hparams({}); run.flush()"
    try:
        assert client.execute_interactive(cell, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_wait_time = 20  # After half of it comes SIGTERM.
        manager.shutdown_kernel()
    assert only_run().status == "finished"


@pytest.mark.usefixtures("no_child")
def test_what_python_prints_as_it_starts_is_no_message(monkeypatch):
    script("print('Banner of this cluster', end='', flush=True)", "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    with Run("tensorboard", on_error="raise") as run:
        run.log_metrics({"x": 0}, 0)
    assert len(children()) == 1
    assert trackers.TENSORBOARD.read("default").scalars == {"x": [(0, 0)]}


def test_the_child_delivers_the_rest_of_a_job_that_is_killed_in_finish():
    source = """
        import os, threading, runcast
        run = runcast.Run("tensorboard")
        for step in range(100):
            run.log_metrics({"x": step}, step)
        delivery = run._state.session.delivery
        delivery.wait = lambda deadline: threading.Event().wait(0.05) or os.kill(os.getpid(), 9)
        run.finish()
    """
    python(script(source), code=-signal.SIGKILL)  # It reads stderr until the child has ended.
    assert len(trackers.TENSORBOARD.read("default").steps("x")) == 100


def test_automatic_capture_is_not_carried_into_the_child():
    source = """
        import psutil, runcast
        runcast.autolog(run=(run := runcast.Run("tensorboard")))
        run.log_metrics({"x": 0}, 0)
        run.flush()
        print(*("RUNCAST_PARENT" in child.environ() for child in psutil.Process().children()))
    """
    assert python(script(source)).stdout.split() == ["False"]


def test_the_child_records_the_source_and_its_warning_is_the_jobs():
    text = """# coding: gbk
import sys, warnings, runcast
with warnings.catch_warnings(record=True) as caught, runcast.Run("tensorboard") as run:
    run.log_metrics({"x": 1})  # 损失
print(*(warning.message for warning in caught))
print(sys.modules["runcast._origin.process"].describe_source.cache_info().misses)
"""
    Path("train.py").write_bytes(text.encode("gbk"))
    result = python("train.py")
    assert ("train.py is in gbk" in result.stdout, result.stdout.split()[-1]) == (True, "0")
    [source] = (e for e in read_events(only_run().dir / "journal.bin") if isinstance(e, Source))
    assert "损失" in source.diff
