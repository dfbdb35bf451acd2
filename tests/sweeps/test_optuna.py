import json
import math
import re
from pathlib import Path

import optuna
import pytest

import runcast
from runcast.callbacks.lightning import RunLogger
from runcast.callbacks.paddle import OptunaPruning, RunCallback
from runcast.integrations.optuna import track
from support import lit, pad, trackers
from support.processes import cli, finished, python, script, started


def runs_by_name(project="default"):
    return {data.name: data for data in map(runcast.read, Path("runs", project).iterdir())}


def test_each_trial_has_its_parameters_result_and_true_status():
    @track([])
    def objective(trial, run):
        trial.suggest_int("n", trial.number, trial.number)
        run.log_metrics({"loss": 1}, 5)
        if error := {1: optuna.TrialPruned, 2: KeyError}.get(trial.number):
            raise error
        return math.nan if trial.number == 3 else 0.5

    study = optuna.create_study(study_name="study")
    with pytest.raises(KeyError):
        study.optimize(objective, n_trials=3)
    study.optimize(objective, n_trials=1)

    runs = [runs_by_name()[f"trial-{number}"] for number in range(4)]
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED", "FAIL", "FAIL"]
    assert [run.status for run in runs] == ["finished", "pruned", "failed", "failed"]
    assert [(run.hparams, run.group) for run in runs] == [({"n": n}, "study") for n in range(4)]
    assert runs[0].metrics["objective"] == [(5, 0.5)]
    assert study.trials[0].user_attrs["runcast_id"] == runs[0].id


def test_several_objectives_and_a_lightning_fit():
    @track([])
    def objective(trial, run):
        lit.trainer(RunLogger(run=run)).fit(lit.Model())
        return 1, 2

    optuna.create_study(directions=["minimize"] * 2).optimize(objective, n_trials=2)
    for data in runs_by_name().values():
        assert (len(data.metrics["mark"]), data.metrics["objective/1"]) == (8, [(7, 2)])


@pytest.mark.parametrize(
    ("monitor", "key"), [("loss", "eval/loss"), ("train/loss", "train/epoch_loss")]
)
def test_paddle_is_pruned_after_its_epoch_is_logged(monitor, key):
    @track([])
    def objective(trial, run):
        pad.fit(pad.model(), OptunaPruning(trial, monitor), RunCallback(run=run), epochs=5)

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0, n_warmup_steps=1))
    study.optimize(objective, n_trials=1)
    data = runs_by_name()["trial-0"]
    assert data.status == "pruned"
    assert [value for _, value in data.metrics[key]] == list(
        study.trials[0].intermediate_values.values()
    )
    assert len(data.metrics["eval/loss"]) == 2


def test_threads_and_processes_on_one_storage_give_one_run_each_everywhere(project):
    optuna.create_study(storage="sqlite:///study.db", study_name="shared")
    source = """
        import optuna
        from runcast.integrations.optuna import track

        @track("visualdl,tensorboard,wandb,clearml")
        def objective(trial, run):
            run.log_hparams({"fixed": 1})
            return trial.suggest_int("n", trial.number, trial.number)

        study = optuna.load_study(storage="sqlite:///study.db", study_name="shared")
        study.optimize(objective, n_trials=3, n_jobs=2)
    """
    path = script(source)
    with (
        started(path, RUNCAST_PROJECT=project) as one,
        started(path, RUNCAST_PROJECT=project) as two,
    ):
        assert "Warning" not in finished(one).stderr + finished(two).stderr
    for tracker in trackers.FOUR:
        trials = sorted((s.hparams["n"], s.scalars["objective"]) for s in tracker.runs(project))
        assert trials == [(n, [(0, n)]) for n in range(6)]

    compared = ("ls", "--group=shared", "--metric=objective", "--mode=max")
    listed = json.loads(cli(*compared, "--json").stdout)
    assert [(run["value"], run["hparams"]) for run in listed] == [
        (n, {"n": n}) for n in range(5, -1, -1)
    ]
    assert cli(*compared).stdout.split()[:9:2] == ["id", "name", "status", "objective", "n"]
    assert "Did you mean 'objective'" in cli("ls", "--metric=objectiv", code=1).stderr


@pytest.mark.usefixtures("in_threads")
def test_200_trials_that_are_never_finished_leak_nothing():
    source = """
        import gc, threading, time, psutil, runcast

        trackers = ["visualdl", "tensorboard", "clearml", "wandb"]

        def usage_after(trials):
            for trial in trials:
                run = runcast.Run(trackers, group="loop")
                run.log_hparams({"n": trial})
                run.log_metrics({"x": trial})
                time.sleep(0.02)
            del run
            busy = {f"runcast-{name}" for name in ("media", "timer", *trackers)}
            unsettled = runcast._run.process_runs.current().sessions
            while unsettled or busy & {thread.name for thread in threading.enumerate()}:
                time.sleep(0.1)
            time.sleep(0.5)
            gc.collect()
            kinds = (str(type(thing)) for thing in gc.get_objects())
            held = sum("runcast" in kind or "wandb_run.Run" in kind for kind in kinds)
            return threading.active_count(), psutil.Process().num_fds(), held

        print(*usage_after(range(20)), *usage_after(range(20, 200)))
    """
    result = python(script(source), WANDB_MODE="offline", CLEARML_OFFLINE_MODE=1)
    threads, files, objects, *later = map(int, result.stdout.split())
    # Before 3.11.8, Python's `ast` module can fail when two threads use it, as W&B's SDK does.
    assert re.findall("Warning(?!.*AST constructor recursion depth).*", result.stderr) == []
    assert (later[0] <= threads + 4, later[1] <= files + 4) == (True, True), result.stdout
    assert max(objects, later[2]) < 55, result.stdout  # One trial that is kept makes about 60.
    listed = json.loads(cli("ls", "--json").stdout)
    assert len(listed) == 200
    assert "behind" not in {t["state"] for run in listed for t in run["trackers"].values()}


def test_the_studys_directions_set_the_goals():
    @track([], metric="score")
    def objective(trial, run):
        for value in (1, 5):
            run.log_metrics({"score/0": value, "score/1": value})
        return 3, 3

    optuna.create_study(directions=["maximize", "minimize"]).optimize(objective, n_trials=1)
    data = runs_by_name()["trial-0"]
    assert (data.best("score/0").value, data.best("score/1").value) == (5, 1)
