"""Real Ray, on one node."""

import shutil
import tempfile
from pathlib import Path

import pytest

import runcast
from support import trackers
from support.processes import TESTS, python, script

pytest.importorskip("ray")

START = """
import json, os, pathlib, tempfile
import ray, runcast
from ray import tune

def checkpoint_of(step):
    folder = tempfile.mkdtemp(dir=".")
    pathlib.Path(folder, "step").write_text(str(step))
    return tune.Checkpoint.from_directory(folder)

def step_in(checkpoint):
    return int(pathlib.Path(checkpoint.path, "step").read_text()) if checkpoint else -1

def is_first_time(name):
    mark = pathlib.Path(HOME, name)
    return not mark.exists() and mark.touch() is None

HOME = os.getcwd()
ray.init(num_cpus=2, object_store_memory=100 << 20, include_dashboard=False)
storage = {"name": "search", "storage_path": os.path.abspath("storage")}
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch, tmp_path):
    # Without this file Ray asks the clouds' metadata services, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tempfile.mkdtemp(prefix="ray")  # The paths of its sockets must be short.
    monkeypatch.setenv("RAY_TMPDIR", folder)
    for name in ("ENABLE_WINDOWS_OR_OSX_CLUSTER", "USAGE_STATS_ENABLED"):
        monkeypatch.setenv(f"RAY_{name}", "0")
    yield
    shutil.rmtree(folder, ignore_errors=True)


def under_ray(source, **environ):
    return python(script(START + source), **environ)


def steps(run, key="loss"):
    return [step for step, _ in run.metrics[key]]


def test_each_trial_is_one_named_run_with_its_true_ending(project):
    under_ray(
        """
class StopsAndPauses(tune.schedulers.FIFOScheduler):
    def on_trial_result(self, controller, trial, result):
        fate, is_due = trial.config["fate"], result["training_iteration"] == 2
        return {"stopped": "STOP", "paused": "PAUSE"}.get(is_due and fate, "CONTINUE")

def train(config):
    run = runcast.Run(["clearml", "tensorboard"])
    run.log_hparams(config)
    last = step_in(tune.get_checkpoint())
    run.rewind(last)
    for step in range(last + 1, 4):
        run.log_metrics({"loss": step}, step)
        if step == 2 and config["fate"] == "broken":
            raise ValueError("no good")
        if step == 2 and config["fate"] == "restored" and is_first_time("died"):
            os._exit(1)
        tune.report({"loss": step}, checkpoint=checkpoint_of(step))

tune.Tuner(
    train,
    param_space={"fate": tune.grid_search(["restored", "broken", "paused", "stopped"])},
    tune_config=tune.TuneConfig(scheduler=StopsAndPauses()),
    run_config=tune.RunConfig(**storage, failure_config=tune.FailureConfig(max_failures=1)),
).fit()
""",
        RUNCAST_PROJECT=project,
        RUNCAST_MIRROR=(mirror := Path("mirror").absolute().as_uri()),
    )
    expected = {
        "restored": ("finished", [0, 1, 2, 3]),
        "broken": ("failed", [0, 1, 2]),
        "paused": ("finished", [0, 1, 2, 3]),
        "stopped": ("pruned", [0, 1]),
    }
    for runs in (runcast.read_runs(), runcast.read_runs(mirror)):
        assert len(runs) == 4
        assert {run.hparams["fate"]: (run.status, steps(run)) for run in runs} == expected
        assert {(run.group, run.name) for run in runs} == {
            ("search", f"train_{r.id}") for r in runs
        }
        assert [run.error.message for run in runs if run.error] == ["no good"]
    seen = trackers.CLEARML.runs(project)
    names = {"finished": "completed", "pruned": "stopped", "failed": "failed"}
    assert {run.hparams["fate"]: (run.status, run.steps("loss")) for run in seen} == {
        fate: (names[status], logged) for fate, (status, logged) in expected.items()
    }


def test_a_trial_that_exploits_another_goes_on_in_a_fork_of_it():
    under_ray("""
def train(config):
    with runcast.Run([]) as run:
        run.log_hparams(config)
        last = step_in(tune.get_checkpoint())
        run.rewind(last)
        for step in range(last + 1, 4):
            run.log_metrics({"score": config["lr"]}, step)
            tune.report({"score": config["lr"]}, checkpoint=checkpoint_of(step))

scheduler = tune.schedulers.PopulationBasedTraining(
    "training_iteration", "score", "max", perturbation_interval=2, synch=True,
    quantile_fraction=0.5, custom_explore_fn=lambda config: {"lr": 5},
)
tune.Tuner(
    train,
    param_space={"lr": tune.grid_search([1, 9])},
    tune_config=tune.TuneConfig(scheduler=scheduler, reuse_actors=True),
    run_config=tune.RunConfig(**storage),
).fit()
""")
    runs = runcast.read_runs()
    loser, winner = (next(run for run in runs if run.hparams["lr"] == lr) for lr in (1, 9))
    [fork] = (run for run in runs if run.parent and run.parent.step == 1)
    assert (loser.status, loser.metrics["score"]) == ("pruned", [(0, 1), (1, 1)])
    assert winner.metrics["score"] == [(step, 9) for step in range(4)]
    assert fork.metrics["score"] == [(0, 9), (1, 9), (2, 5), (3, 5)]
    assert (fork.name, fork.parent.id) == (loser.name, winner.id)


def test_a_restored_trial_finds_each_fold_by_its_name_and_a_new_training_is_a_new_run():
    under_ray("""
import ray.train.v2.api.data_parallel_trainer as of_train

def train(config):
    for fold in range(step_in(tune.get_checkpoint()) + 1, 3):
        with runcast.Run([], name=f"fold{fold}") as run:
            run.log_metrics({"x": fold}, 0)
        tune.report({}, checkpoint=checkpoint_of(fold))
        if fold == 1 and is_first_time("died"):
            os._exit(1)

retrying = tune.FailureConfig(max_failures=1)
tune.Tuner(train, run_config=tune.RunConfig(**storage, failure_config=retrying)).fit()
for x in (3, 4):
    of_train.DataParallelTrainer(
        lambda: runcast.Run([]).log_metrics({"x": x}, 0),
        run_config=ray.train.RunConfig(**{**storage, "name": "again"}),
    ).fit()
""")
    found = sorted((run.metrics["x"], run.name, run.status) for run in runcast.read_runs())
    names = ["fold0", "fold1", "fold2", "again", "again"]
    assert found == [([(0, x)], name, "finished") for x, name in enumerate(names)]


def test_two_lightning_workers_and_a_restart_are_one_run(project):
    under_ray(
        """
import ray.train, ray.train.torch

def train():
    import lightning.pytorch as pl
    from ray.train import lightning as of_ray
    from runcast.callbacks.lightning import ResumeRun, RunLogger
    from support import lit

    class FailsOnce(pl.Callback):
        def on_train_batch_start(self, trainer, *args):
            if (trainer.global_rank, trainer.global_step) == (1, 3) and is_first_time("failed"):
                raise ValueError("no good")

    trainer = lit.trainer(
        RunLogger("wandb"),
        max_epochs=3,
        strategy=of_ray.RayDDPStrategy(),
        plugins=[of_ray.RayLightningEnvironment()],
        callbacks=[ResumeRun(), FailsOnce(), of_ray.RayTrainReportCallback()],
        enable_checkpointing=False,
    )
    last = ray.train.get_checkpoint()
    trainer.fit(lit.Model(), lit.loader(), ckpt_path=last and f"{last.path}/checkpoint.ckpt")

ray.train.torch.TorchTrainer(
    train,
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(**storage, failure_config=ray.train.FailureConfig(1)),
).fit()
""",
        RUNCAST_PROJECT=project,
    )
    [run] = runcast.read_runs()
    assert Path("failed").exists()
    assert (run.name, run.status) == ("search", "finished")
    assert run.metrics["rank"] == [(step, 0) for step in range(6)]
    seen = trackers.WANDB.read(project)
    assert (seen.status, sorted(set(seen.steps("rank")))) == ("finished", list(range(6)))


def test_the_example_prunes_its_paddle_trials():
    python(TESTS.parent / "examples" / "sweep_ray.py")
    runs = sorted(runcast.read_runs(), key=lambda run: run.hparams["lr"])
    assert [run.status for run in runs] == ["pruned", "pruned", "finished"]
    curves = [seen.steps("eval/acc") for seen in trackers.VISUALDL.runs("digits-ray")]
    assert sorted(map(len, curves)) == [1, 1, 4]
