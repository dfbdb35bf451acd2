"""A new user's slips, and what each is told."""

from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast.callbacks.writer import SummaryWriter


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: Run({"clearml": {"output_uri": "s3:/bucket"}}), "must be a folder, a URL"),
        (lambda: Run({"clearml": {"output_uri": False}}), "log_model=False"),
        (lambda: Run({"wandb": {"settings": "off"}}), "must be a mapping"),
        (lambda: Run([]).native("wandb"), "has no backend 'wandb'"),
        (lambda: SummaryWriter(project_name="digits"), "Did you mean 'project'"),
    ],
)
def test_a_slip_in_the_set_up_raises_with_its_fix(slip, words):
    with pytest.raises((ValueError, TypeError), match=words):
        slip()


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda run: run.rewind("3"), "give a whole number"),
        (lambda run: run.log_histogram("x", [1], bins="auto"), "bins must be a number"),
        (lambda run: run.log_checkpoint("best"), "give its files, best.pdopt, best.pdparams"),
        (lambda run: run.log_hparams("config.yaml"), "load it"),
    ],
)
def test_a_slip_in_a_call_warns_with_its_fix(slip, words):
    for name in ("best.pdparams", "best.pdopt"):
        Path(name).touch()
    with pytest.warns(RuncastWarning, match=words), Run([]) as run:
        slip(run)


def test_a_resume_says_what_it_supersedes_and_that_it_keeps_its_name(capsys):
    with Run([], id="job", name="baseline") as run:
        run.log_metrics({"x": 1}, 9)
    with pytest.warns(RuncastWarning, match="not renamed"), Run([], id="job", name="new") as run:
        run.rewind(4)
    assert "had reached step 9, and continues from step 4" in capsys.readouterr().err
    assert runcast.read(run.dir).name == "baseline"


def test_an_exception_that_leaves_a_front_is_the_status_of_a_run_that_it_was_lent():
    run = Run([])
    run.log_metrics({"x": 1})
    with pytest.raises(MemoryError), SummaryWriter(run=run):
        raise MemoryError
    assert runcast.read(run.dir).status == "running"
    run.finish()
    assert runcast.read(run.dir).status == "failed"
