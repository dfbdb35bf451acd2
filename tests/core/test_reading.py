"""Reading many runs, and data frames."""

import math

import pytest

import runcast
from runcast import Run, RuncastError, RuncastWarning


@pytest.fixture(autouse=True)
def three_runs(in_empty_folder):
    for id, project, tags, status in [
        ("a", "digits", ["x", "y"], "finished"),
        ("b", "digits", ["x"], "failed"),
        ("c", "words", [], "finished"),
    ]:
        run = Run([], id=id, project=project, tags=tags, group=project[0])
        run.define_metric("loss", goal="min")
        run.log_hparams({"optim": {"lr": len(tags)}})
        run.log_metrics({"loss": 2, "acc": 0}, 5)
        run.log_metrics({"loss": len(tags)}, 1)
        run.finish(status)


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, "abc"),
        ({"project": "words"}, "c"),
        ({"group": "d", "status": "failed"}, "b"),
        ({"tags": ["x", "y"]}, "a"),
        ({"tags": "xy"}, ""),
    ],
)
def test_filters(filters, ids):
    runs = runcast.read_runs(**filters)
    assert [run.id for run in runs] == list(runs.to_pandas()["id"]) == list(ids)


def test_a_frame_has_a_row_for_each_run_or_step():
    runs = runcast.read_runs("runs")
    table = runs.to_pandas()
    assert list(table["hparams/optim/lr"]) == list(table["summary/best/loss"]) == [2, 1, 0]
    steps = runs[1].to_pandas()
    assert (steps.index.name, steps["loss"].to_dict()) == ("step", {1: 1, 5: 2})
    assert math.isnan(steps["acc"][1])


def test_what_cannot_be_read_is_named(tmp_path):
    (tmp_path / "runs/digits/b/run.json").write_text("{")
    with pytest.warns(RuncastWarning, match=r"b[/\\]run.json is damaged"):
        assert [run.id for run in runcast.read_runs()] == ["a", "c"]
    with pytest.raises(RuncastError, match="There is no folder"):
        runcast.read_runs("nowhere")
    with pytest.raises(ValueError, match="'crashed'"):
        runcast.read_runs(status="done")
