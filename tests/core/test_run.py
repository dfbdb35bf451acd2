import copy
import gc
import pickle
import re
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import runcast
from runcast import Run, RuncastError, RuncastWarning
from support.backends import Recording
from support.processes import python, script, wait_until


def test_building_a_run_imports_nothing_heavy_and_touches_no_disk():
    source = """
        import os, pickle, sys, runcast
        run = runcast.Run(["clearml", "visualdl", "wandb", "tensorboard"])
        run.id, run.dir, run.is_primary, run.last_step
        heavy = {"torch", "paddle", "lightning", "clearml", "visualdl", "wandb", "tensorboard"}
        print(sorted(heavy & set(sys.modules)))
    """
    assert python(script(source)).stdout == "[]\n"
    assert [path.name for path in Path().iterdir()] == ["script.py"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backends": "wanb"}, "Did you mean 'wandb'"),
        ({"backends": {"wandb": {"entiy": "x"}}}, "Did you mean 'entity'"),
        ({"backends": {"wandb": {"offline": "false"}}}, "True or False"),
        ({"backends": {"clearml": {"task_type": "train"}}}, "must be one of training"),
        ({"backends": ["wandb", "WandB"]}, "given twice"),
        ({"id": "../x"}, "cannot name a folder"),
        ({"dir": "s3://bucket"}, "mounted disk"),
        ({"delivery": "soon"}, "must be one of 'auto'"),
        ({"on_error": "ignore"}, "must be one of 'warn'"),
        ({"close_timeout": -1}, "0 or more"),
        ({"rank": "0"}, "whole number"),
    ],
)
def test_a_set_up_mistake_raises_at_once_and_names_the_fix(arguments, message):
    with pytest.raises(ValueError, match=message):
        Run(**arguments)


def test_a_missing_sdk_names_what_to_install():
    class Needy(Recording):
        requires = ("no_such_sdk.api",)

    with pytest.raises(ModuleNotFoundError, match="pip install no_such_sdk"):
        Run(Needy())


def test_the_environment_gives_the_defaults(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNCAST_BACKENDS", "TensorBoard, visualdl")
    monkeypatch.setenv("RUNCAST_DIR", "elsewhere")
    monkeypatch.setenv("RUNCAST_PROJECT", "../a/b")
    with Run(name="my run") as run:
        run.log_metrics({"x": 1})

    assert run.dir.parent == tmp_path / "elsewhere" / "%2E.%2Fa%2Fb"
    assert re.fullmatch(r"\d{8}-\d{6}-my-run-[0-9a-f]{8}", run.id)
    assert {"tensorboard", "visualdl"} < {path.name for path in run.dir.iterdir()}
    assert runcast.read(run.dir).project == "../a/b"


def test_scalars_are_in_the_journal_when_the_call_returns():
    run = Run([])
    run.log_hparams({"lr": 1})
    run.log_metrics({"x": 1}, 0)
    run.log_text("t", "hello")

    data = runcast.read(run.dir)
    assert (data.hparams, data.metrics, data.texts) == (
        {"lr": 1},
        {"x": [(0, 1)]},
        {"t": [(0, "hello")]},
    )
    assert data.status == "running"


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError(), "failed"),
        (KeyboardInterrupt(), "interrupted"),
        (SystemExit(0), "finished"),
        (SystemExit(2), "failed"),
        (type("TrialPruned", (Exception,), {})(), "pruned"),
    ],
)
def test_with_records_how_the_block_ended(error, status):
    run = Run([])
    run.log_metrics({"x": 1})
    with pytest.raises(type(error)), run:
        raise error
    assert runcast.read(run.dir).status == status


def test_a_run_ends_when_nothing_refers_to_it():
    backend = Recording()
    run = Run(backend)
    run.log_metrics({"x": 1})
    del run
    gc.collect()
    assert wait_until(lambda: backend.statuses) == ["finished"]
    assert backend.steps == [0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_logs_to_the_run_and_never_ends_it(duplicate):
    run = Run([])
    run.log_metrics({"x": 0})
    with duplicate(run) as twin:
        twin.log_metrics({"x": 1})
    del twin
    gc.collect()

    data = runcast.read(run.dir)
    assert (data.status, data.metrics) == ("running", {"x": [(0, 0), (1, 1)]})


def test_threads_share_a_run():
    def work(key):
        for step in range(300):
            run.log_metrics({key: step}, step)

    with Run([]) as run:
        threads = [threading.Thread(target=work, args=(key,)) for key in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert runcast.read(run.dir).metrics == {k: [(s, s) for s in range(300)] for k in "abcd"}


def test_a_cell_that_is_run_again_takes_over_its_id():
    first, second = Run([], id="cell"), Run([], id="cell")
    first.log_metrics({"x": 0})
    second.log_metrics({"x": 1})
    with pytest.raises(runcast.RunInUseError, match="taking turns"):
        first.log_metrics({"x": 2})
    assert runcast.read(second.dir).metrics == {"x": [(0, 0), (1, 1)]}


def test_a_problem_warns_once():
    with Run([]) as run, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuncastWarning)
        for _ in range(3):
            run.log_metrics({"x": [1, 2], "y": 1}, step=0.5)
    assert [str(warning.message)[:19] for warning in caught] == [
        "Cannot use the step",
        "Cannot log 'x': it ",
    ]
    assert len(runcast.read(run.dir).metrics["y"]) == 3


def test_on_error_raise_raises_after_keeping_the_good_values():
    run = Run([], on_error="raise")
    with pytest.raises(RuncastError, match=r"'x'.*use log_text"):
        run.log_metrics({"x": "a", "y": 1})
    assert runcast.read(run.dir).metrics == {"y": [(0, 1)]}


def test_native_gives_the_sdks_own_objects(project):
    import clearml
    import wandb

    with Run(["wandb", "clearml"], project=project) as run:
        assert isinstance(run.native("wandb"), wandb.sdk.wandb_run.Run)
        assert isinstance(run.native("clearml"), clearml.Task)
        assert wandb.run is None
        assert clearml.Task.current_task() is run.native("clearml")
    with pytest.raises(RuncastError, match="needs delivery='thread'"):
        Run("wandb", delivery="later").native("wandb")


def test_reading_what_is_no_run_says_so():
    with pytest.raises(RuncastError, match="not a run's folder"):
        runcast.read(".")


def test_a_bare_finish_sees_the_exception_in_flight():
    run = Run([])
    run.log_metrics({"x": np.ma.masked_invalid([np.nan]).mean()})
    try:
        raise KeyError
    except KeyError:
        run.finish()
    data = runcast.read(run.dir)
    assert (data.status, str(data.metrics)) == ("failed", "{'x': [(0, nan)]}")


def test_a_url_in_runcast_dir_is_refused(monkeypatch):
    monkeypatch.setenv("RUNCAST_DIR", "s3://bucket/runs")
    with pytest.raises(ValueError, match="RUNCAST_DIR='s3://bucket/runs' is a URL"):
        Run([])
