"""Servers that are down, hang or refuse. Each job is a process of its own."""

import contextlib
import json
import re
import shlex
from pathlib import Path

import pytest

from runcast import Run, RuncastWarning
from support import trackers
from support.loopback import HANG
from support.processes import cli, finished, only_run, python, script, started, wait_until

# The delivery process would outlive a killed job, and deliver once the fault is over.
pytestmark = pytest.mark.usefixtures("in_threads")

SERVED = (trackers.WANDB, trackers.CLEARML)
JOB = """
import os, sys, time, runcast
quick = {"settings": {"x_file_stream_transmit_interval": 1}}
timeout = float(os.environ.get("TIMEOUT", 90))
run = runcast.Run({"wandb": quick, "clearml": {}, "visualdl": {}}, close_timeout=timeout)

def log(steps, key="x"):
    for step in steps:
        run.log_metrics({key: step}, step)

def meet():
    print(flush=True)
    sys.stdin.readline()
"""


def meet(process):
    """Wait for the job's `meet`. Returns what lets it go on."""
    line = process.stdout.readline()
    assert line == "\n", line or process.stderr.read()
    return lambda: print(file=process.stdin, flush=True)


def assert_has_all(project, count):
    for tracker in SERVED:
        assert tracker.read(project).scalars["x"] == [(step, step) for step in range(count)]


def failed_attempts():
    """When each one to ClearML came. A server that is down sees none, so the job's log tells."""
    lines = Path("log").read_text().splitlines() if Path("log").exists() else []
    return [float(line.split()[0]) for line in lines if re.search("clearml: .*tried again", line)]


@pytest.mark.parametrize("fault", ["down", HANG, 429, 503])
def test_a_fault_at_the_start_blocks_nothing_and_delivery_catches_up(fault, servers, project):
    clearml, wandb = servers.values()
    before = clearml.failed_requests, wandb.failed_requests
    logs = "import logging; logging.getLogger('runcast').setLevel(10)\n"
    logs += "logging.basicConfig(filename='log', format='%(created)f %(message)s')\n"
    source = script(logs + JOB + "log(range(50)); meet(); log(range(50, 100))")
    with contextlib.ExitStack() as stack:
        with clearml.failing(fault), wandb.failing(fault):
            process = stack.enter_context(started(source, RUNCAST_PROJECT=project))
            go_on = meet(process)
            wait_until(lambda: list(only_run(project).dir.glob("delivery/visualdl/*.json")))
            assert len(trackers.VISUALDL.read(project).scalars["x"]) == 50
            if fault != "down":
                wait_until(lambda: clearml.failed_requests > before[0])
                wait_until(lambda: wandb.failed_requests > before[1])
            if fault != HANG:
                wait_until(lambda: len(failed_attempts()) >= 3)
                first, second, third, *_ = failed_attempts()
                assert (second - first >= 0.5, third - second >= 1) == (True, True)  # It backs off.
        assert clearml.failed_requests - before[0] < 15
        go_on()
        stderr = finished(process).stderr
    assert_has_all(project, 100)
    # A request that hangs fails when the fault ends, and so is reported too.
    assert stderr.count("RuncastWarning: clearml") == 1
    assert "not delivered" not in stderr


@pytest.mark.parametrize("fault", ["down", 500])
def test_a_fault_in_the_middle_loses_and_doubles_nothing(fault, servers, project):
    clearml, wandb = servers.values()
    steps = "log(range(50)); run.flush(); meet(); log(range(50, 100)); run.flush(); meet()"
    with started(script(JOB + steps), RUNCAST_PROJECT=project) as process:
        go_on, before = meet(process), wandb.failed_requests
        with clearml.failing(fault), wandb.failing(fault):
            go_on()
            meet(process)
            wait_until(lambda: fault == "down" or wandb.failed_requests > before)
        go_on()
        stderr = finished(process).stderr
    assert (stderr.count("RuncastWarning: clearml"), "not delivered" in stderr) == (1, False)
    assert_has_all(project, 100)


@pytest.mark.parametrize("delivery", ["thread", "process"])
@pytest.mark.parametrize(("fault", "ending"), [("down", ""), (HANG, "run.finish()")])
def test_the_end_waits_no_longer_than_it_may_and_prints_the_command(
    fault, ending, delivery, servers, project
):
    clearml, wandb = servers.values()
    source = script(JOB + f"log([0]); run.flush(60); meet(); log(range(1, 50)); {ending}")
    quick = {"TIMEOUT": 2, "TEST_WAITS": "_delivery.manager._FIRST_PROGRESS_SECONDS=1"}
    with started(source, RUNCAST_PROJECT=project, RUNCAST_DELIVERY=delivery, **quick) as process:
        go_on = meet(process)
        with clearml.failing(fault), wandb.failing(fault):
            go_on()
            stderr = finished(process).stderr  # It ends while the fault lasts.

    assert re.search(r"waiting for wandb \((\d\d?% sent|not yet confirmed)\)", stderr)
    [command] = re.findall(r"not delivered to wandb .*, clearml .* Run: runcast (.*)", stderr)
    assert "Traceback" not in stderr
    assert "wandb lacks" in cli("ls").stdout
    cli(*shlex.split(command))
    assert_has_all(project, 50)
    assert [tracker.read(project).status for tracker in SERVED] == ["finished", "completed"]


def test_what_a_server_refuses_for_good_is_reported_once_and_blocks_nothing(servers, project):
    clearml, wandb = servers.values()
    steps = """
log(range(3)); log([3], "poison"); log(range(3, 6))
for step in range(2):
    run.log_image("image", [[step, 1]], step)
"""
    with (
        clearml.failing(413, "poison|png"),
        wandb.failing(413, r"history.jsonl.*poison|/blobs/.*\.png"),
    ):
        stderr = python(script(JOB + steps), RUNCAST_PROJECT=project).stderr

    [listed] = json.loads(cli("ls", "--json").stdout)
    for name in ("wandb", "clearml"):
        for what in ("a row", "an image"):
            assert stderr.count(f"{name}: {what} is given up") == 1, stderr
        kinds = [r["kind"] for r in listed["trackers"][name]["reasons"] for _ in range(r["count"])]
        assert (kinds.count("row"), kinds.count("image")) == (1, 2)
    assert "not delivered to wandb" in stderr
    assert trackers.CLEARML.read(project).scalars == {"x": [(step, step) for step in range(6)]}
    [stored] = (run for (name, _), run in wandb.runs.items() if name == project)
    assert re.findall(r'"x":(\d)', "".join(stored.history)) == list("012345")
    assert stored.state == "finished"


def test_a_proxys_passing_404_is_no_refusal(servers, project):
    python(script(JOB + "log(range(2))"), RUNCAST_PROJECT=project, RUNCAST_DELIVERY="later")
    with servers["clearml"].failing(404, "add_batch"):
        cli("sync", "--timeout=2", "--to=clearml", code=1)
    cli("sync")
    assert_has_all(project, 2)


def test_a_run_is_not_called_delivered_when_finish_returns_with_rows_missing(servers, project):
    with servers["wandb"].failing(400, "history.jsonl"):
        stderr = python(script(JOB + "log(range(2))"), RUNCAST_PROJECT=project, TIMEOUT=5).stderr
    assert "not delivered to wandb" in stderr
    cli("sync")
    assert_has_all(project, 2)


FILES_THEN_CURVES = """
open("model.ckpt", "w").write("weights")
run.log_checkpoint("model.ckpt", 0)
run.log_image("image", [[1]], 0)
run.flush()
log(range(6000))
"""


def test_clearmls_curves_go_on_while_its_file_server_fails(servers, project):
    with servers["clearml"].failing(503, "^/files"):
        source = script(JOB + FILES_THEN_CURVES + "run.flush(); meet()")
        with started(source, RUNCAST_PROJECT=project) as process:
            meet(process)
            assert trackers.CLEARML.read(project).steps("x") == list(range(6000))
    assert "clearml lacks" in cli("ls").stdout
    cli("sync", "--to=clearml")
    seen = trackers.CLEARML.read(project)
    assert (seen.model("latest").files, list(seen.images)) == (
        {"model.ckpt": b"weights"},
        ["image"],
    )
    assert seen.steps("x") == list(range(6000))


@pytest.mark.parametrize("is_fixed_in_time", [True, False])
def test_a_wrong_store_for_checkpoints_costs_neither_curves_nor_the_checkpoint(
    is_fixed_in_time, project, capsys
):
    Path("model.ckpt").write_bytes(b"weights")
    Path("store").write_text("a file, where a folder should be")
    run = Run({"clearml": {"output_uri": "store/models"}}, project=project)
    with pytest.warns(RuncastWarning, match="the rest goes on"):  # noqa: PT031
        run.log_checkpoint("model.ckpt", 0)
        run.flush()
    run.log_metrics({"x": 1}, 1)
    if is_fixed_in_time:
        Path("store").unlink()
    run.finish()
    seen = trackers.CLEARML.read(project)
    assert (seen.steps("x"), seen.status) == ([1], "completed")
    assert ("not delivered" in capsys.readouterr().err) != is_fixed_in_time
    if not is_fixed_in_time:
        with Run({"clearml": {"output_uri": True}}, project=project, id=run.id) as again:
            again.log_hparams({})
        assert trackers.CLEARML.read(project).model("latest").files == {"model.ckpt": b"weights"}
    else:
        assert [path.read_bytes() for path in Path("store").rglob("*.ckpt")] == [b"weights"]


def test_a_server_is_spared_the_points_that_were_superseded_before_it_had_them(project):
    with Run(["wandb", "clearml"], project=project, delivery="later") as run:
        for step in range(5):
            run.log_metrics({"x": -1 if step > 1 else step}, step)
        run.rewind(1)
        run.log_metrics({"x": 2}, 2)
    cli("sync")
    assert_has_all(project, 3)


def test_clearmls_console_is_not_repeated_while_a_file_waits(servers, project):
    Path("model.ckpt").write_bytes(b"weights")
    with Run("clearml", project=project, delivery="later") as run:
        run.log_checkpoint("model.ckpt", 0)
        print("said once")
    with servers["clearml"].failing(503, "^/files"):
        cli("sync", "--timeout=2", code=1)
    cli("sync")
    seen = trackers.CLEARML.read(project)
    assert str(servers["clearml"].events[seen.native.id]).count("said once") == 1
    assert (seen.status, list(seen.model("latest").files)) == ("completed", ["model.ckpt"])
