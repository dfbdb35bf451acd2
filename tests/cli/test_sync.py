import json
import shutil
import signal
from pathlib import Path

import pytest

from runcast import Run
from support import trackers
from support.processes import cli, finished, script, started, wait_until

OFFLINE = {"WANDB_MODE": "offline", "CLEARML_OFFLINE_MODE": "1"}


def log(backends, **options):
    Path("model.ckpt").write_bytes(b"weights")
    with Run(backends, **options) as run:
        run.log_hparams({"lr": 0.5})
        run.log_metrics({"x": 1}, 0)
        run.log_image("image", [[7]], 0)
        run.log_checkpoint("model.ckpt")
    return run


def states():
    [run] = json.loads(cli("ls", "--json").stdout)
    return {name: tracker["state"] for name, tracker in run["trackers"].items()}


def test_an_offline_sync_and_then_an_online_one_of_a_copy(project):
    log({"wandb": {"offline": True}, "clearml": {}}, project=project, delivery="later")
    Path("model.ckpt").unlink()
    assert states() == {"wandb": "behind", "clearml": "behind"}
    cli("sync", **OFFLINE)
    assert states() == {"wandb": "offline", "clearml": "offline"}
    assert trackers.WANDB_OFFLINE.read(project).steps("x") == [0]
    assert trackers.WANDB.runs(project) == trackers.CLEARML.runs(project) == []

    shutil.copytree("runs", "login node/runs")
    shutil.rmtree("runs")
    cli("sync", "login node")
    for tracker in (trackers.WANDB, trackers.CLEARML):
        seen = tracker.read(project)
        assert (seen.scalars, seen.hparams, list(seen.images)) == (
            {"x": [(0, 1)]},
            {"lr": 0.5},
            ["image"],
        )
        assert seen.model("latest").files == {"model.ckpt": b"weights"}


def test_a_run_goes_to_trackers_that_it_never_had_with_its_own_times(project):
    run = log([], project=project)
    [logged] = (
        json.loads(line) for line in cli("export", "--json", "--only=metrics").stdout.splitlines()
    )
    assert "Choose one with --to" in cli("sync").stderr
    cli("sync", run.dir, "--to", "WandB,clearml", "--to", "tensorboard")

    assert set(states().items()) == {
        (name, "delivered") for name in ("wandb", "clearml", "tensorboard")
    }
    wandb, clearml = (tracker.read(project) for tracker in (trackers.WANDB, trackers.CLEARML))
    times = [
        trackers.TENSORBOARD.read(project).native.Scalars("x")[0].wall_time,
        wandb.native.history(pandas=False)[0]["_timestamp"],
        clearml.native.get_all_reported_scalars("timestamp")["x"]["x"]["x"][0] / 1000,
    ]
    assert times == [pytest.approx(logged["time"], abs=0.001)] * 3
    assert clearml.model("latest").files == {"model.ckpt": b"weights"}


def test_a_tracker_that_fails_gives_exit_code_1_and_stops_no_other(servers, project):
    log(["clearml", "visualdl"], project=project, delivery="later")
    with servers["clearml"].failing("down"):
        outcomes = json.loads(cli("sync", "--json", "--timeout=3", code=1).stdout)
    assert {o["tracker"]: o["result"] for o in outcomes} == {
        "clearml": "failed",
        "visualdl": "delivered",
    }
    assert "Did you mean 'wandb'" in cli("sync", "--to=wand", code=2).stderr


def test_it_leaves_wandb_without_a_traceback(project):
    log(["wandb"], project=project, delivery="later")
    assert "Traceback" not in cli("sync").stderr


def test_a_running_job_is_not_ended(project):
    with Run(["wandb", "clearml"], project=project, delivery="later") as run:
        for step in range(2):
            run.log_metrics({"x": step}, step)
            cli("sync")
            seen = [tracker.read(project) for tracker in (trackers.WANDB, trackers.CLEARML)]
            assert [s.status for s in seen] == ["running", "in_progress"]
            assert [s.steps("x") for s in seen] == [list(range(step + 1))] * 2


def test_a_job_that_delivers_for_itself_is_left_to_it():
    with Run("tensorboard") as run:
        run.log_metrics({"x": 1})
        run.flush()
        assert "its job delivers it" in cli("sync").stdout


def steps_in_tensorboard(project):
    return [seen.steps("x") for seen in trackers.TENSORBOARD.runs(project)]


def test_follow_ends_with_its_run():
    run = Run("tensorboard", delivery="later")
    run.log_metrics({"x": 0}, 0)
    with started("-m", "runcast", "sync", "--follow", run.dir) as process:
        wait_until(lambda: steps_in_tensorboard("default") == [[0]])
        run.log_metrics({"x": 1}, 1)
        wait_until(lambda: steps_in_tensorboard("default") == [[0, 1]])
        run.finish()
        finished(process)
    assert states() == {"tensorboard": "delivered"}


def test_follow_finds_new_runs_and_sees_a_crash(project):
    source = """
        import time, runcast
        run = runcast.Run("clearml", delivery="later")
        run.log_metrics({"x": 1})
        time.sleep(90)
    """
    with started("-m", "runcast", "sync", "--follow") as process:
        with started(script(source), RUNCAST_PROJECT=project):
            wait_until(lambda: [seen for seen in trackers.CLEARML.runs(project) if seen.scalars])
        wait_until(lambda: trackers.CLEARML.read(project).status == "failed")
        process.send_signal(signal.SIGINT)
        finished(process, 130)


def test_another_process_finds_tensorboards_hyperparameters_unchanged():
    with Run("tensorboard") as run:
        run.log_hparams({f"value{index}": index for index in range(20)})
    [outcome] = json.loads(cli("sync", "--verify", "--json").stdout)
    assert outcome["differences"] == []
