"""Forks, clean copies and the best checkpoint, as each tracker shows them."""

from pathlib import Path

import pytest

from runcast import Run
from support import trackers
from support.processes import cli

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")

SERVERS = [trackers.CLEARML, trackers.WANDB]
ALL_FOUR = [*SERVERS, trackers.VISUALDL, trackers.TENSORBOARD]


def named(tracker, project, name):
    [folder] = Path("runs", project).glob(name)
    found = tracker.runs(project)
    [seen] = [s for s in found if s.hparams.get("which") == folder.name]
    return seen


def test_each_tracker_shows_the_whole_curve_and_names_the_parent(project):
    Path("w.pt").write_text("weights")
    backends = [tracker.name for tracker in ALL_FOUR]
    with Run(backends, project=project, id="parent") as parent:
        parent.log_hparams({"which": "parent"})
        for step in range(4):
            parent.log_metrics({"x": 1}, step)
        parent.log_image("image", [[7]], 1)
        parent.log_checkpoint("w.pt", 1)
    with Run(backends, project=project, id="fork", fork_from=parent, fork_step=1) as run:
        run.log_hparams({"which": "fork"})
        run.log_metrics({"x": 2}, 2)

    forks = {tracker.name: named(tracker, project, "fork") for tracker in ALL_FOUR}
    for tracker in ALL_FOUR:
        seen = forks[tracker.name]
        assert seen.scalars["x"] == [(0, 1), (1, 1), (2, 2)]
        assert ([step for step, _ in seen.images["image"]], seen.models) == ([1], [])
        assert named(tracker, project, "parent").scalars["x"] == [(step, 1) for step in range(4)]
    task = forks["clearml"].native.data
    details = [task.runtime[f"fork_parent{end}"] for end in ("", "_step", "_url")]
    assert (details, task.parent) == (["parent", "1", parent.urls["clearml"]], None)
    summary = forks["wandb"].native.summary
    assert (summary["runcast/parent"], summary["runcast/parent_step"]) == ("parent", 1)
    for viewer in ("visualdl", "tensorboard"):
        assert "A fork of parent at step 1." in forks[viewer].texts["runcast/parent"][0][1]


@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_the_best_model_survives_a_resume_that_has_forgotten_it(tracker, project):
    for step, score in enumerate([0.448, 0.039, 0.1]):
        Path("best.pt").write_text(str(score))
        with Run(tracker.name, project=project, id="job") as run:
            run.log_checkpoint(
                "best.pt", step, ["best"], keep=1, monitor="mIoU", score=score, goal="max"
            )
    seen = tracker.read(project)
    best = seen.model("best")
    assert (best.files, best.metadata["score"]) == ({"best.pt": b"0.448"}, 0.448)
    assert sorted(model.metadata["step"] for model in seen.models) == [0, 2]


def test_a_clean_copy_goes_where_the_run_went_and_uploads_no_model(project):
    Path("w.pt").write_text("weights")
    with Run("clearml", project=project, id="dirty", name="dirty") as run:
        run.log_metrics({"x": 1, "wrong": 97}, 0)
        run.log_checkpoint("w.pt", 0)
    said = cli("fork", "dirty", "--name=clean", "--drop=wrong").stderr
    assert f"the original is still in {run.dir}, clearml ({run.urls['clearml']})." in said
    seen = {seen.name: seen for seen in trackers.CLEARML.runs(project)}
    assert (seen["clean"].scalars, seen["clean"].status) == ({"x": [(0, 1)]}, "completed")
    assert [seen[name].model("latest").files for name in ("clean", "dirty")] == [
        {},
        {"w.pt": b"weights"},
    ]
