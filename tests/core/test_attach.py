"""Processes that add to a run which they do not own."""

import pickle
import signal
from pathlib import Path

import numpy as np
import pytest

import runcast
from runcast import Run, RuncastWarning, RunInUseError
from runcast._run import session
from support import trackers
from support.processes import cli, finished, python, script, started, wait_until

EVALUATOR = """
    import os, sys, time, runcast
    key, ending = sys.argv[1:]
    run = runcast.Run(id="train", attach=True)
    run.log_hparams({"lr": 9})
    for step in range(200):
        run.log_metrics({key: step}, step)
    print("logged", flush=True)
    exec(ending)
"""
CURVE = [(step, step) for step in range(200)]


@pytest.fixture(autouse=True)
def quick_timer(monkeypatch):
    monkeypatch.setattr(session, "TIMER_SECONDS", 0.1)


def training(status=None):
    run = Run([], id="train")
    run.log_hparams({"lr": 1})
    Path("model.pt").write_text("weights")
    for step in range(10):
        run.log_metrics({"loss": 1}, step)
    run.log_checkpoint("model.pt", 9, ["best"])
    if status:
        try:
            raise ValueError("diverged")
        except ValueError:
            run.finish(status)
    return run


def owned(data):
    error = data.error and data.error.headline
    return data.status, error, data.hparams, data.checkpoints, data.last_step, data.name


@pytest.mark.parametrize("status", [None, "finished", "failed"])
def test_several_at_once_add_their_points_and_change_nothing_else(status):
    run = training(status)
    before, job = owned(runcast.read(run.dir)), script(EVALUATOR)
    with started(job, "a", "pass") as first, started(job, "b", "1 / 0") as second:
        finished(first)
        finished(second, 1)
    data = runcast.read(run.dir)
    assert (data.metrics["a"], data.metrics["b"], owned(data)) == (CURVE, CURVE, before)
    assert [error.type for error in data.errors if error.attached] == ["ZeroDivisionError"]
    assert list(run.dir.glob("attached/*.bin")) == []


def test_what_a_killed_one_has_logged_is_read_and_merged_once():
    run = training("finished")
    python(script(EVALUATOR), "a", "os.kill(os.getpid(), 9)", code=-signal.SIGKILL)
    assert runcast.read(run.dir).metrics["a"] == CURVE
    [side] = run.dir.glob("attached/*.bin")
    kept = {path: path.read_bytes() for path in (side, side.with_suffix(".txt"))}
    for _ in range(2):  # As if the merging process had been killed before it deleted them.
        for path, content in kept.items():
            path.write_bytes(content)
        with Run([], id="train") as again:
            again.log_hparams({})
    data = runcast.read(run.dir)
    assert (data.metrics["a"], data.status, side.exists()) == (CURVE, "finished", False)
    assert [(error.type, bool(error.attached)) for error in data.errors] == [("Killed", True)]


def test_media_and_files_are_added_and_a_checkpoint_takes_no_alias():
    run = training("finished")
    before = owned(runcast.read(run.dir))
    with pickle.loads(pickle.dumps(attached := Run(id=run.dir, attach=True))), attached:
        attached.log_image("picture", np.zeros((4, 4), np.uint8), 3)
        attached.log_checkpoint("model.pt", 3, ["best"], keep=1, name="export")
        attached.log_summary({"test/acc": 0.5})
        attached.rewind(0)
        with pytest.warns(RuncastWarning, match="attached process cannot"):
            attached.rename("other")
    data = runcast.read(run.dir)
    assert (owned(data), data.summary) == (before, {"test/acc": 0.5})
    assert [artifact.name for artifact in data.artifacts] == ["export"]
    assert data.images["picture"][0][1].is_file()


def test_a_rewind_drops_what_was_attached_for_those_steps(monkeypatch):
    monkeypatch.setattr(session, "TIMER_SECONDS", 60)
    run, attached = training(), Run(id="train", attach=True, close_timeout=0)
    for step in (2, 8):
        attached.log_metrics({"score": step}, step)
    run.rewind(5)
    attached.finish()
    run.finish()
    assert runcast.read(run.dir).metrics["score"] == [(2, 2)]


def test_it_goes_on_when_the_owner_ends_and_another_resumes():
    run, attached = training(), Run(id="train", attach=True)
    attached.log_metrics({"score": 1})
    run.finish("interrupted")
    attached.log_metrics({"score": 2}, 10)
    wait_until(lambda: b"score" in (run.dir / "journal.bin").read_bytes())
    with Run([], id="train") as resumed:
        resumed.log_metrics({"loss": 0}, 10)
        attached.log_metrics({"score": 3}, 11)
        attached.finish()
    assert runcast.read(run.dir).metrics["score"] == [(9, 1), (10, 2), (11, 3)]


def test_the_errors_name_the_fix():
    with pytest.raises(ValueError, match=r"no run to attach to .*runcast ls"):
        Run(id="missing", attach=True)
    with pytest.raises(ValueError, match="needs id="):
        Run(attach=True)
    assert not Path("runs").exists()
    holder = "import runcast, sys; r = runcast.Run([], id='a'); r.log_hparams({}); print(); input()"
    with started("-uc", holder) as process:
        process.stdout.readline()
        with pytest.raises(RunInUseError, match="attach=True"):
            Run([], id="a").log_metrics({"x": 1})


def test_exec_attaches_an_unchanged_script_and_ls_knows_what_is_missing():
    with Run("tensorboard", id="train", project="ocr") as run:
        run.log_hparams({"lr": 1})
    source = """
        import argparse, os, sys, visualdl
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr")
        visualdl.LogWriter("log").add_scalar("eval/acc", 0.5, int(parser.parse_args().lr))
        sys.argv[-1] == "4" and os.kill(os.getpid(), 9)
        sys.exit(3)
    """
    before = owned(runcast.read(run.dir))
    cli("exec", "--attach", "train", "--", script(source), "--lr", 3, code=3)
    assert "tensorboard has all" in cli("ls", COLUMNS=200).stdout
    cli("exec", "--attach", "train", "--", script(source), "--lr", 4, code=-signal.SIGKILL)
    assert "tensorboard lacks what is attached" in cli("ls", COLUMNS=200).stdout
    cli("sync")
    assert trackers.TENSORBOARD.read("ocr").scalars == {"eval/acc": [(3, 0.5), (4, 0.5)]}
    assert owned(runcast.read(run.dir)) == before


def test_its_nan_is_not_the_trainings():
    run = training("finished")
    with pytest.warns(RuncastWarning, match="test/loss"), Run(id="train", attach=True) as attached:
        attached.log_metrics({"test/loss": np.nan})
    assert "NaN" not in cli("ls").stdout
    with pytest.warns(RuncastWarning, match="'loss' is nan"), run:
        run.log_metrics({"loss": np.nan}, 10)


def test_an_evaluation_of_other_weights_is_no_result_at_the_best_step():
    with Run([], id="job") as run:
        run.define_metric("loss", goal="min")
        for step, loss in enumerate([3, 2, 1]):
            run.log_metrics({"loss": loss}, step)
    with Run(id="job", attach=True, delivery="later") as evaluator:
        evaluator.log_metrics({"early": 5}, 1)
        evaluator.log_metrics({"exact": 7}, 2)
    summary = runcast.read(run.dir).summary
    assert {name: v for name, v in summary.items() if "at_best" in name} == {
        "at_best/loss/exact": 7
    }
