"""Why a run failed, and what it used: in its folder, in ClearML and in W&B."""

import json
import time

import pytest

import runcast
from runcast import Run
from runcast._machine import load as sampling
from support import trackers
from support.commands import command
from support.processes import cli, only_run, python, script, wait_until

JOB = """
import runcast
run = runcast.Run(["wandb", "clearml"])
print("loading with password=hunter2")
def train():
    run.log_metrics({"x": 1}, 0)
    raise ValueError("no batch" + " for api_key=" + "hunter" + "2\\nsecond line")
"""
HEADLINE = "ValueError: no batch for api_key=[redacted]"


def wandb_run(servers, project):
    [stored] = (run for (name, _), run in servers["wandb"].runs.items() if name == project)
    return stored


@pytest.mark.parametrize(
    ("ending", "delivery"),
    [("train()", "thread"), ("with run: train()", "process"), ("with run: train()", "later")],
)
def test_the_console_and_the_traceback_arrive_once(ending, delivery, servers, project):
    python(script(JOB + ending), code=1, RUNCAST_PROJECT=project, RUNCAST_DELIVERY=delivery)
    command("sync")
    error, clearml = only_run(project).error, trackers.CLEARML.read(project)
    assert (error.headline, "in train" in error.traceback) == (HEADLINE, True)
    assert clearml.native.data.status_message == HEADLINE
    assert trackers.WANDB.read(project).summary["runcast/error"] == HEADLINE
    in_wandb = "\n".join(wandb_run(servers, project).console)
    for console in (cli("logs", "runs").stdout, clearml.console, in_wandb):
        assert [console.count(text) for text in ("loading with", HEADLINE, "hunter2")] == [1, 1, 0]


def test_a_run_that_is_resumed_loses_its_error(project):
    with pytest.raises(ZeroDivisionError), Run(["wandb", "clearml"], project=project) as run:  # noqa: PT012
        run.log_metrics({"x": 1 / 1})
        run.log_metrics({"x": 1 / 0})
    assert runcast.read(run.dir).error.type == "ZeroDivisionError"
    with run:
        run.log_metrics({"x": 2})
    assert runcast.read(run.dir).error is None
    assert trackers.WANDB.read(project).summary["runcast/error"] == ""
    assert trackers.CLEARML.read(project).native.data.status_message == ""
    assert set(run.urls) == set(runcast.read(run.dir).urls) == {"wandb", "clearml"}
    assert run.urls["wandb"].endswith(f"/{project}/runs/{run.id}")


def test_wandbs_own_switch_for_the_console_is_kept(servers, project, capsys):
    with Run({"wandb": {"settings": {"console": "off"}}}, project=project) as run:
        print("private")
        run.log_metrics({"x": 1})
    assert wandb_run(servers, project).console == []


@pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")
def test_a_console_that_wandb_refuses_is_given_up_and_the_run_ends(servers, project, capsys):
    with servers["wandb"].failing(400, "output.log.*poison"), Run("wandb", project=project) as run:
        run.log_metrics({"x": 1}, 0)
        print("poison")
    [reason] = command("ls")[0]["trackers"]["wandb"]["reasons"]
    assert (reason["kind"], reason["state"]) == ("console", "given up")
    seen = trackers.WANDB.read(project)
    assert (seen.steps("x"), seen.status) == ([0], "finished")


@pytest.mark.parametrize("delivery", ["thread", "later"])
def test_the_machine_shows_where_each_tracker_has_its_own(delivery, servers, project, monkeypatch):
    monkeypatch.setattr(sampling, "FIRST_PAUSE", 0.05)
    started = time.time()
    options = {"wandb": {"settings": {"x_disable_stats": True}}, "clearml": {}}
    with Run(options, project=project, delivery=delivery) as run:
        run.log_metrics({"x": 1}, 7)
        wait_until(lambda: runcast.read(run.dir).system)
    ended = time.time()
    # In a grandchild, since a child of the job would pass for its delivery process.
    python("-c", "import os, sys; sys.exit(os.system(f'{sys.executable} -m runcast sync') > 0)")
    data, seen = runcast.read(run.dir), trackers.CLEARML.read(project)
    assert (data.last_step, list(data.metrics), list(seen.scalars)) == (7, ["x"], ["x"])
    assert seen.system["memory_used_gb"] == [
        (7, pytest.approx(data.system["memory/used_gb"][-1][1]))
    ]
    samples = list(map(json.loads, wandb_run(servers, project).system))
    # During the job, W&B's SDK samples the machine itself, if the user lets it.
    assert len(samples) == (delivery == "later") * len(data.system["memory/used_gb"])
    assert all(started < s["_timestamp"] < ended and s["system.proc.memory.rssMB"] for s in samples)
