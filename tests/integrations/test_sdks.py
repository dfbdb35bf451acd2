"""Living beside the SDKs: their variables, their credentials and runs that the user opened."""

import json
import re
from pathlib import Path

import pytest

from runcast import Run
from runcast.integrations.wandb import _private
from support import trackers
from support.processes import only_run, python, script
from support.trackers import clearml, wandb

LOG = """
import sys, runcast
with runcast.Run(sys.argv[1].split(",")) as run:
    run.log_metrics({"x": 1}, 0)
"""
# `Task.init` would otherwise ask ClearML's own site for a newer version.
INIT_TASK = """
import os, runcast
from clearml import Task
from clearml.utilities.check_updates import CheckPackageUpdates
CheckPackageUpdates._package_version_checked = True
task = Task.init(os.environ["RUNCAST_PROJECT"], "the user's", auto_resource_monitoring=False)
"""


def test_the_sdks_variables_switch_to_offline(project):
    variables = {"WANDB_MODE": "offline", "CLEARML_OFFLINE_MODE": "1"}
    python(script(LOG), "wandb,clearml", RUNCAST_PROJECT=project, **variables)

    assert trackers.WANDB.runs(project) == trackers.CLEARML.runs(project) == []
    for tracker in (trackers.WANDB_OFFLINE, trackers.CLEARML_OFFLINE):
        assert tracker.read(project).scalars == {"x": [(0, 1)]}


@pytest.mark.parametrize(
    ("key", "cause"), [(None, "no credentials"), ("b" * 40, "credentials were refused")]
)
def test_without_good_credentials_one_warning_says_what_to_do(key, cause, monkeypatch):
    for name in ("WANDB_API_KEY", "CLEARML_API_ACCESS_KEY", "CLEARML_API_SECRET_KEY"):
        monkeypatch.setenv(name, key) if key else monkeypatch.delenv(name)
    stderr = python(script(LOG), "wandb,clearml,visualdl").stderr

    clearml_warning, wandb_warning = sorted(
        line for line in stderr.splitlines() if "RuncastWarning" in line
    )
    assert cause in clearml_warning
    assert cause in wandb_warning
    assert "clearml-init" in clearml_warning
    assert "wandb login" in wandb_warning
    assert stderr.count("waiting") <= 1  # On a busy machine, for the SDKs to load.
    assert only_run().metrics == trackers.VISUALDL.read("default").scalars == {"x": [(0, 1)]}


def test_a_credential_on_the_command_line_is_not_captured(project):
    variables = {"WANDB_MODE": "offline", "CLEARML_OFFLINE_MODE": "1"}
    python(script(LOG), "wandb,clearml", "--api-key", "s3cr3t", **variables)

    files = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert any(path.suffix == ".wandb" for path in files)
    assert [path for path in files if b"s3cr3t" in path.read_bytes()] == []


def test_the_users_wandb_run_is_adopted_and_left_open(project):
    source = f"""
        import runcast, wandb
        own = wandb.init(project={project!r}, config={{"own": 1}})
        with runcast.Run("wandb") as run:
            run.log_hparams({{"ours": 2}})
            run.log_metrics({{"x": 1}}, 5)
        assert wandb.run is own
        own.log({{"later": 3}})
    """
    python(script(source))
    seen = trackers.WANDB.read(project)
    assert seen.scalars == {"x": [(5, 1)], "later": [(None, 3)]}
    assert seen.hparams == {"own": 1, "ours": 2}


def test_the_users_offline_wandb_run_is_adopted():
    python(script("import wandb; wandb.init(mode='offline')" + LOG), "wandb")
    assert wandb.read_offline(Path("wandb").glob("offline-run-*")).scalars == {"x": [(0, 1)]}
    assert list(Path("runs").rglob("*.wandb")) == []


def test_the_users_clearml_task_is_adopted_left_open_and_gets_no_doubles(project):
    source = """
import torch.utils.tensorboard
with runcast.Run(["clearml", "tensorboard"]) as run:
    run.log_metrics({"train/x": 1}, 5)
assert task.get_status() == "in_progress"
task.get_logger().report_scalar("later", "later", 3, 6)
"""
    python(script(INIT_TASK + source), RUNCAST_PROJECT=project)
    seen = trackers.CLEARML.read(project)
    assert (seen.name, seen.scalars) == ("the user's", {"train/x": [(5, 1)], "later": [(6, 3)]})


def test_the_users_offline_clearml_task_is_adopted(project):
    from clearml import Task

    source = """
import json
open("weights.bin", "w").write("w")
with runcast.Run("clearml") as run:
    run.log_hparams({"lr": 0.5})
    run.log_metrics({"x": 1}, 5)
    run.log_checkpoint("weights.bin")
json.dump(str(task.get_offline_mode_folder()), open("folder.json", "w"))
"""
    python(script(INIT_TASK + source), RUNCAST_PROJECT=project, CLEARML_OFFLINE_MODE=1)
    folder = json.loads(Path("folder.json").read_text())
    seen = clearml.read(Task.get_task(Task.import_offline_session(folder)))
    assert (seen.scalars, seen.hparams, len(seen.models)) == ({"x": [(5, 1)]}, {"lr": 0.5}, 1)


@pytest.mark.parametrize("delivery", ["thread", "process"])
def test_a_healthy_online_run_prints_one_line_per_tracker_and_its_last_lines(project, delivery):
    source = f"""
        import pathlib, runcast

        pathlib.Path("large.ckpt").write_bytes(bytes(12 << 20))
        with runcast.Run({trackers.NAMES}, project="{project}", delivery="{delivery}") as run:
            run.log_metrics({{"x": 1}}, 0)
            run.log_checkpoint("large.ckpt")
    """
    result = python(script(source))
    # W&B's SDK says where its key is from, and a slow machine gets word of the wait.
    passing = re.compile(r"wandb: .* Loaded credentials|runcast: waiting for")
    lines = [
        line for line in (result.stdout + result.stderr).splitlines() if not passing.match(line)
    ]
    assert [line.split()[1] for line in lines[-3:]] == ["clearml", "wandb", "details"]
    assert sorted(line.split(": ")[:2] for line in lines[:-4]) == [
        ["runcast", name] for name in sorted(trackers.NAMES)
    ], lines


@pytest.mark.parametrize("sdk_has_changed", [False, True])
def test_rows_reach_wandbs_service_in_few_trips_or_else_one_by_one(
    sdk_has_changed, project, monkeypatch
):
    if _private.version() < _private.RUN_IN_LOOP.since:
        pytest.skip("this release has no event loop")
    with Run({"wandb": {"offline": True}}, project=project) as run:
        trips, loop = [], _private.find(_private.INTERFACE, run.native("wandb"))._asyncer
        monkeypatch.setattr(loop, "run", lambda job, real=loop.run: trips.append(job) or real(job))
        if sdk_has_changed:
            monkeypatch.setattr("runcast.integrations.wandb._records._send", None)
            monkeypatch.setattr("runcast.integrations.wandb._private._lost", {})
        for step in range(200):
            run.log_metrics({"x": step}, step)
        run.flush()
        assert (len(trips) >= 200) == sdk_has_changed
    assert trackers.WANDB_OFFLINE.read(project).scalars["x"] == [(n, n) for n in range(200)]
