import re
from pathlib import Path

import pytest

import runcast
from support import trackers
from support.commands import command
from support.processes import TESTS, only_run, python

EXAMPLES = TESTS.parent / "examples"


def runs_of(project):
    return [runcast.read(folder) for folder in Path("runs", project).iterdir()]


@pytest.mark.parametrize("framework", ["lightning", "paddle"])
def test_the_demo_learns_and_prints_one_line_per_tracker(framework):
    result = python(
        EXAMPLES / f"digits_{framework}.py", WANDB_MODE="offline", CLEARML_OFFLINE_MODE=1
    )
    assert float(re.search(r"accuracy: (.*)", result.stdout)[1]) > 0.9
    assert sorted(re.findall(r"^runcast:(.*?):", result.stderr, re.MULTILINE)) == [
        f" {name}" for name in sorted(trackers.NAMES)
    ]
    assert len(trackers.WANDB_OFFLINE.read("digits").scalars["eval/acc"]) == 10


def test_a_handler_for_another_framework_resumes_its_run():
    python(EXAMPLES / "ignite_handler.py", 2)
    first = only_run("ignite")
    run = runcast.Run([], project="ignite", id=first.id)
    run.log_metrics({"train/loss": -1}, 10)  # As by a job that died after its checkpoint.
    run.finish("failed")
    python(EXAMPLES / "ignite_handler.py", 3)

    data = only_run("ignite")
    assert (data.status, data.hparams) == ("finished", {"lr": 0.1})
    assert [checkpoint.step for checkpoint in data.checkpoints] == [4, 8, 12]
    assert trackers.TENSORBOARD.read("ignite").steps("train/loss") == list(range(1, 13))


def test_every_kind():
    python(EXAMPLES / "every_kind.py")
    assert (
        len({type(event) for events in only_run("every-kind").media.values() for event in events})
        == 12
    )


def test_the_optuna_sweep_shows_its_trials_side_by_side():
    python(EXAMPLES / "sweep_optuna.py")
    for tracker in (trackers.VISUALDL, trackers.TENSORBOARD):
        assert len({seen.hparams["lr"] for seen in tracker.runs("digits-optuna")}) == 6


def test_the_hydra_sweep():
    python(EXAMPLES / "sweep_hydra.py", "--multirun", "hidden=16,64")
    assert sorted(run.hparams["hidden"] for run in runs_of("digits-hydra")) == [16, 64]


def test_the_wandb_sweep(servers):
    servers["wandb"].trials = [{"lr": 0.02, "hidden": 16}, {"lr": 0.03, "hidden": 64}]
    python(EXAMPLES / "sweep_wandb.py")
    seen = trackers.WANDB.runs("digits-wandb")
    assert [(run.hparams["lr"], len(run.scalars["eval/acc"])) for run in seen] == [
        (0.02, 3),
        (0.03, 3),
    ]


def test_the_clearml_base_task_has_what_the_optimizer_names():
    python(EXAMPLES / "sweep_clearml.py")
    task = trackers.CLEARML.read("digits-clearml").native
    assert task.get_parameter("General/lr") == "0.01"
    assert len(task.get_all_reported_scalars()["eval"]["acc"]["y"]) == 3


def test_the_sweep_whose_best_run_has_the_worst_end():
    python(EXAMPLES / "sweep_best.py")
    by_last, by_best = (command("ls", flag, "val/loss") for flag in ("--metric", "--best"))
    assert (by_last[0]["name"], by_best[-1]["name"]) == ("hidden-16", "hidden-16")
