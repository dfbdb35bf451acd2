"""Which run a save's results are added to. The suites' own tests run their scripts."""

from pathlib import Path

import pytest

import runcast
from runcast._autolog.switch import start
from runcast._store.folder import RunFolder
from runcast._store.summary import summarize
from runcast.adapter import Adapter


@pytest.fixture
def training():
    with Adapter("tensorboard", id="training") as adapter:
        for step in (1, 2, 3):
            adapter.run.log_metrics({"loss": 1}, step)
            adapter.add_bookmark(f"save-{step}", step)
    return adapter.run


def evaluate(save, backends="tensorboard", **options):
    with start(backends, None, "all", None, options, "eval") as capture:
        capture.suggest_name("model", "evaluation")
        prefix, step = capture.place_results("evaluation", save, "")
        capture.run.log_metrics({f"{prefix}/acc": 0.5}, step)
    return runcast.read(capture.run.dir)


def test_a_save_from_before_a_fork_belongs_to_the_parent(training):
    for id in ("a-fork", "z-fork"):
        with Adapter("tensorboard", id=id, fork_from="training", fork_step=2) as fork:
            fork.run.log_metrics({"loss": 2}, 3)
            fork.add_bookmark(id, 3)
    data = evaluate("save-2")
    assert (data.id, data.metrics["test/acc"]) == ("training", [(2, 0.5)])
    assert evaluate("z-fork").id == "z-fork"


def test_a_save_that_a_resume_has_dropped_gets_a_run_of_its_own(training):
    with runcast.Run("tensorboard", id="training") as run:
        run.rewind(2)
    assert evaluate("save-3").name == "model-evaluation"
    assert evaluate("save-2").id == "training"


@pytest.mark.parametrize(
    "asked", [{"name": "mine"}, {"id": "mine"}, {"tags": ["mine"]}, {"backends": []}]
)
def test_a_run_of_its_own_can_be_asked_for(training, asked):
    before = Path(training.dir, "journal.bin").read_bytes()
    assert evaluate("save-2", **asked).metrics == {"test/acc": [(0, 0.5)]}
    assert Path(training.dir, "journal.bin").read_bytes() == before


def test_the_job_gives_the_type_unless_the_user_has(project):
    backends = {"clearml": {"task_type": "qc"}, "wandb": {}}
    data = evaluate("unknown", backends, project=project, delivery="later")
    options = summarize(RunFolder(data.dir)).backends
    assert (options["clearml"]["task_type"], options["wandb"]["job_type"]) == ("qc", "evaluation")


def test_a_script_that_evaluates_several_saves_adds_only_the_runs_own(training):
    with start("tensorboard", None, "all", None, {}, "eval") as capture:
        places = [capture.place_results("evaluation", f"save-{n}", "") for n in (1, 2, 1)]
        with pytest.raises(ValueError, match="run training did not make theirs"):
            capture.place_results("evaluation", "unknown", "theirs")
    assert places == [("test", 1), ("test", 2), ("test-2", 1)]
