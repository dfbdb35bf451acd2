from pathlib import Path

import pytest

import runcast
from support import trackers
from support.processes import python, script
from support.trackers import clearml

AGENT = """
import os, wandb, runcast
from wandb.agents.pyagent import Agent
Agent.HEARTBEAT_SLEEP_SECONDS = 0.2
config = {"method": "grid", "parameters": {"optim.lr": {"values": [1, 2]}}}
sweep = wandb.sweep(config, project=os.environ["RUNCAST_PROJECT"])
wandb.agent(sweep, trial, count=2)
"""


def test_each_trial_of_a_wandb_agent_takes_the_sweeps_id_and_its_folds_their_own(servers, project):
    source = """
def trial():
    main = runcast.Run(["wandb", "visualdl"])
    lr = main.connect({"optim": {"lr": 0.1}})["optim"]["lr"]
    fold = runcast.Run("wandb", name="fold")
    fold.log_metrics({"fold": fold.connect({"optim": {"lr": 0.1}})["optim"]["lr"]})
    main.log_metrics({"score": lr})
"""
    servers["wandb"].trials = [{"optim.lr": 1}, {"optim.lr": 2}]
    stderr = python(script(source + AGENT), RUNCAST_PROJECT=project).stderr

    assert "RuncastWarning" not in stderr
    runs = {seen.native.id: seen for seen in trackers.WANDB.runs(project)}
    for id, lr in (("trial1", 1), ("trial0", 2)):
        seen = runs.pop(id)
        assert (seen.scalars, seen.hparams) == (
            {"score": [(0, lr)]},
            {"optim.lr": lr, "optim/lr": lr},
        )
        assert (seen.status, servers["wandb"].runs[project, id].fields["sweep"]) == (
            "finished",
            "sweep1",
        )
        assert runcast.read(f"runs/{project}/{id}").group == "sweep1"
    assert sorted(seen.scalars["fold"] for seen in runs.values()) == [[(0, 1)], [(0, 2)]]
    assert sorted(seen.hparams["optim/lr"] for seen in trackers.VISUALDL.runs(project)) == [1, 2]


def test_a_trials_own_wandb_run_gets_everything_before_the_agent_finishes_it(servers, project):
    source = """
def trial():
    own = wandb.init()
    kept.append(runcast.Run("wandb"))
    kept[-1].log_metrics({"score": own.config["optim.lr"]})
kept = []
"""
    servers["wandb"].trials = [{"optim.lr": 1}, {"optim.lr": 2}]
    stderr = python(script(source + AGENT), RUNCAST_PROJECT=project).stderr
    assert "RuncastWarning" not in stderr
    assert [seen.scalars for seen in trackers.WANDB.runs(project)] == [
        {"score": [(0, n)]} for n in (1, 2)
    ]


def test_a_clearml_task_is_cloned_and_run_again_with_overrides(project):
    from clearml import Task

    source = """
        import runcast
        with runcast.Run(["clearml", "tensorboard"]) as run:
            defaults = {"optim": {"lr": 0.1}, "amp": False, "seed": None, "token": "s3cr3t"}
            config = run.connect(defaults)
            print("training with", config["optim"])
            run.log_hparams({"optim": {"lr": 0.1}})
            run.log_metrics({"eval/score": config["optim"]["lr"]}, 7)
            run.flush()
    """
    python(script(source, "train.py"), "--fast", RUNCAST_PROJECT=project)
    base = trackers.CLEARML.read(project).native
    assert "training with {'lr': 0.1}" in clearml.console_of(base)
    assert base.data.script.entry_point == "train.py --fast"

    clone = Task.clone(base)
    clone.update_parameters({"General/optim/lr": 0.5, "General/amp": True, "General/seed": 3})
    # The script is what the task recorded, as it is for an agent.
    Path("again.py").write_text(clone.data.script.diff)
    python("again.py", CLEARML_TASK_ID=clone.id, RUNCAST_PROJECT=project, RUNCAST_DIR="agent")

    assert len(trackers.CLEARML.runs(project)) == 2
    expected = {"optim/lr": 0.5, "amp": True, "seed": 3, "token": "[redacted]"}
    for seen in (
        clearml.read(Task.get_task(clone.id)),
        trackers.TENSORBOARD.read(project, "agent"),
    ):
        assert (seen.scalars, seen.hparams) == ({"eval/score": [(7, 0.5)]}, expected)


@pytest.mark.parametrize("chdir", [False, True])
def test_a_hydra_multirun_gives_one_run_per_job(chdir):
    source = """
        import hydra, runcast

        @hydra.main(version_base=None)
        def main(config):
            run = runcast.Run("tensorboard")
            run.log_metrics({"score": run.connect(config).lr})

        main()
    """
    fixed = ["+data='a b'", "+sizes=[1, 2]"]
    python(script(source), "-m", "+lr=1,2,3", *fixed, f"hydra.job.chdir={chdir}")
    runs = sorted(map(runcast.read, Path("runs/default").iterdir()), key=lambda data: data.name)
    assert [(data.name, data.hparams, data.status) for data in runs] == [
        (f"+lr={n}", {"lr": n, "data": "a b", "sizes": [1, 2]}, "finished") for n in (1, 2, 3)
    ]
    [group] = {data.group for data in runs}
    assert group.startswith("script-")
