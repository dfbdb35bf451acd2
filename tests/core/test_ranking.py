"""The one rule for the alias `best`, and for what `keep=` spares."""

import math
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast._store.ranking import holders_of, surplus_among

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")


@pytest.fixture(autouse=True)
def weights(in_empty_folder):
    Path("w.pt").write_text("weights")


def best_steps(run):
    holders = holders_of(runcast.read(run.dir).checkpoints)
    return {alias: c.step for alias, c in holders.items() if alias != "latest"}


@pytest.mark.parametrize(
    ("scores", "aliases", "step"),
    [
        ([3, 1, 2], [], 1),
        ([3, 1, 2], ["best"], 1),
        ([1, 1], [], 0),
        ([1, 1], ["best"], 1),
        ([math.nan, 2, -math.inf, None], ["best"], 1),
        ([math.nan, 2, 3], [], 1),
    ],
)
def test_best_follows_the_score_across_jobs(scores, aliases, step):
    for at, score in enumerate(scores):
        with Run([], id="job") as run:
            run.log_checkpoint("w.pt", at, aliases, monitor="loss", score=score, goal="min")
    assert best_steps(run) == {"best": step}


def test_the_score_and_the_goal_come_from_the_curve():
    with Run([]) as run:
        run.define_metric("acc", goal="max")
        for step, value in enumerate([0.2, 0.9, 0.4]):
            run.log_metrics({"acc": value}, step)
        for step in range(3):
            run.log_checkpoint("w.pt", step, monitor="acc")
    assert [c.score for c in runcast.read(run.dir).checkpoints] == [0.2, 0.9, 0.4]
    assert best_steps(run) == {"best": 1}


def test_a_best_with_no_score_is_judged_by_the_curve():
    with Run([]) as run:
        for step, (value, monitor) in enumerate([(0.448, None), (0.039, "mIoU")]):
            run.log_metrics({"mIoU": value}, step)
            run.log_checkpoint("w.pt", step, ["best"], monitor=monitor, goal="max")
    assert best_steps(run) == {"best": 0}


def test_with_no_monitor_the_users_alias_holds_and_keep_spares_the_best_score():
    with Run([]) as run:
        run.define_metric("loss", goal="min")
        for step, value in enumerate([3, 1, 2, 4]):
            run.log_metrics({"loss": value}, step)
            run.log_checkpoint("w.pt", step, ["best"] * (step == 2), keep=1)
    checkpoints = runcast.read(run.dir).checkpoints
    assert best_steps(run) == {"best": 2}
    assert [c.step for c in surplus_among(checkpoints, checkpoints[-1])] == [0]


@pytest.mark.parametrize(
    ("first", "second", "step"),
    [
        ({"aliases": ["best"], "step": -1}, {"monitor": "other", "score": 1, "goal": "min"}, 1),
        ({"aliases": ["best"]}, {"aliases": ["best"], "monitor": "acc", "goal": "max"}, 0),
        ({"monitor": "acc", "goal": "max"}, {"aliases": ["best"], "monitor": "acc"}, 0),
    ],
)
def test_best_among_checkpoints_that_were_logged_in_other_ways(first, second, step):
    with Run([]) as run:
        run.define_metric("loss", goal="min")
        for at, (options, accuracy) in enumerate([(first, 0.9), (second, 0.2)]):
            run.log_metrics({"loss": 1, "acc": accuracy}, at)
            run.log_checkpoint("w.pt", **{"step": at, **options})
    assert best_steps(run) == {"best": step}


def test_a_link_to_a_folder_is_not_left_out_in_silence():
    for name in ("save", "shards"):
        Path(name).mkdir()
        Path(name, "part").write_text(name)
    Path("save/more").symlink_to("../shards")
    with Run([]) as run:
        with pytest.warns(RuncastWarning, match="save/more is a link to a folder"):
            run.log_checkpoint("save")
        run.log_checkpoint(["save", "save/more"])
    assert len(runcast.read(run.dir).checkpoints[-1].files) == 2
