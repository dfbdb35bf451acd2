"""`kill -9`, and a disk that fills."""

import json
import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest

from runcast import Run
from support import trackers
from support.loopback import HANG
from support.processes import (
    cli,
    finished,
    is_running,
    only_run,
    python,
    script,
    started,
    wait_until,
)

# The delivery process would outlive the job, and leave `sync` nothing to do.
pytestmark = pytest.mark.usefixtures("in_threads")

ENDLESS = """
import itertools, os, sys, time, runcast
run = runcast.Run(sys.argv[1])
for step in itertools.count():
    run.log_metrics({"x": step}, step)
    os.write(1, b".")
    time.sleep(0.002)
"""


def snapshot():
    files = filter(Path.is_file, Path("runs").rglob("*"))
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in files}


def assert_each_point_is_there(project, count):
    expected = [(step, step) for step in range(count)]
    for tracker in trackers.FOUR:
        assert tracker.read(project).scalars["x"] == expected, tracker


@pytest.mark.parametrize("seed", range(3))
def test_sync_yields_every_call_that_had_returned_before_a_kill(seed, project, servers):
    with started(script(ENDLESS), ",".join(trackers.NAMES), RUNCAST_PROJECT=project) as process:
        process.stdout.read(1)
        time.sleep(2 * seed + 2 * random.Random(seed).random())
        process.kill()
        returned = 1 + len(process.stdout.read())

    [listed] = json.loads(cli("ls", "--json").stdout)
    assert listed["status"] == "crashed"
    assert listed["last_step"] + 1 - returned in (0, 1)
    cli("sync")
    assert_each_point_is_there(project, listed["last_step"] + 1)
    assert trackers.CLEARML.read(project).status == trackers.WANDB.read(project).status == "failed"

    before = snapshot()
    with servers["wandb"].failing("down"), servers["clearml"].failing("down"):
        again = json.loads(cli("sync", "--json").stdout)
    assert [outcome["result"] for outcome in again] == ["unchanged"] * 4
    assert snapshot() == before


def test_sync_itself_may_be_killed(project, servers):
    quick = {"x_file_stream_transmit_interval": 1}
    backends = {**dict.fromkeys(trackers.NAMES), "wandb": {"settings": quick}}
    with Run(backends, project=project, delivery="later") as run:
        for step in range(12_000):
            run.log_metrics({"x": step}, step)
    journal = run.dir / "journal.bin"

    def stored_in(name):
        if name == "wandb":  # Its cursor moves only when the run is read back.
            runs = [run for (key, _), run in servers["wandb"].runs.items() if key == project]
            return sum(len(run.history) for run in runs) / 12_000
        cursors = journal.parent.glob(f"delivery/{name}/*.json")
        position = sum(json.loads(cursor.read_text())["position"] for cursor in cursors)
        return position / journal.stat().st_size

    # Small batches, so that there is a middle to be killed in.
    for name, size in {"tensorboard": 500, "clearml": 500, "wandb": 1}.items():
        small = {"TEST_WAITS": f"_delivery.sender._BATCH_BYTES={size}"}
        with (
            servers["wandb"].failing(HANG, "@[0-9]+;11999"),  # Its last row has to wait.
            started("-m", "runcast", "sync", f"--to={name}", **small) as process,
        ):
            wait_until(lambda: stored_in(name))  # noqa: B023
            os.killpg(process.pid, signal.SIGKILL)
            finished(process, -signal.SIGKILL)
        assert 0 < stored_in(name) < 1
    cli("sync")
    assert_each_point_is_there(project, 12_000)


def test_training_goes_on_with_one_warning_while_the_disk_is_full():
    source = """
        import resource, runcast, time
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        with runcast.Run(["visualdl", "tensorboard"]) as run:
            for step in range(300):
                if step == 100:
                    run.flush()
                    limit = (run.dir / "journal.bin").stat().st_size + 100
                    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
                if step == 200:
                    run.flush()
                    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
                run.log_metrics({"x": step}, step)
    """
    stderr = python(script(source)).stderr
    assert stderr.count("RuncastWarning") == 1
    expected = {"x": [(step, step) for step in range(300)]}
    assert only_run().metrics == expected
    for tracker in (trackers.VISUALDL, trackers.TENSORBOARD):
        assert tracker.read("default").scalars == expected


def test_a_child_delivers_with_no_sdk_in_the_training_process(project, servers):
    source = """
        import os, sys, psutil, runcast
        with runcast.Run(sys.argv[1], delivery="process") as run:
            run.log_metrics({"x": 0, "nan": float("nan")}, 0)
            run.flush()
            [child] = (c for c in psutil.Process().children() if "python" in c.name())
            assert child.nice() > os.nice(0)
        assert not set(sys.argv[1].split(",")) & set(sys.modules)
        print(child.pid)
    """
    path = script(source, "train.py")
    result = python(path, ",".join(trackers.NAMES), RUNCAST_PROJECT=project)

    assert not is_running(int(result.stdout))
    assert result.stderr.count("RuncastWarning: clearml: 'nan'") == 1
    assert_each_point_is_there(project, 1)
    task = trackers.CLEARML.read(project).native.data
    assert (task.script.entry_point.split()[0], task.script.diff) == ("train.py", path.read_text())
    assert task.runtime["hostname"] == os.uname().nodename
    [stored] = (run for (name, _), run in servers["wandb"].runs.items() if name == project)
    assert stored.fields["program"] == str(path)


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGKILL, "failed"), (signal.SIGTERM, "stopped")]
)
def test_the_child_finishes_the_job_and_leaves_no_orphan(sent, status, project):
    environ = {"RUNCAST_PROJECT": project, "RUNCAST_DELIVERY": "process"}
    with started(script(ENDLESS), "clearml,wandb", **environ) as process:
        wait_until(lambda: len(list(Path("runs").glob("*/*/delivery/*/*.json"))) == 2)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sent)
        finished(process, -sent)
        assert len(family) >= 2
        wait_until(lambda: not any(is_running(member.pid) for member in family), 30)

    seen = trackers.CLEARML.read(project)
    assert (seen.status, seen.scalars) == (status, only_run(project).metrics)


def test_a_child_that_dies_is_reported_and_started_again():
    source = """
        import psutil, runcast
        with runcast.Run("tensorboard", delivery="process") as run:
            run.log_metrics({"x": 0}, 0)
            run.flush()
            psutil.Process().children()[0].kill()
            run.log_metrics({"x": 1}, 1)
            run.flush()
    """
    stderr = python(script(source)).stderr
    assert ("ended with code -9, and is started again" in stderr, "timed out" in stderr) == (
        True,
        False,
    )
    assert "has all" in cli("ls").stdout
    assert trackers.TENSORBOARD.read("default").steps("x") == [0, 1]
