"""Runs that begin with another's history, and resumes that must not change a finished run."""

import contextlib
import os
import random
import shutil
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast.adapter import Adapter
from support.processes import python, script

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")


def train(run, steps, mark=1):
    for step in steps:
        run.log_metrics({"x": mark}, step)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def parent():
    Path("w.pt").write_text("weights")
    with Run([], id="parent", name="base") as run:
        run.define_metric("x", goal="min")
        run.log_hparams({"lr": 0.1, "depth": 2})
        for step in range(6):
            run.log_metrics({"x": 1}, step)
            run.log_image("image", [[step]], step)
            run.log_checkpoint("w.pt", step)
        run.log_hparams({"late": 1})
        run.log_summary({"test": 1})
    return run


@pytest.mark.parametrize("given", [lambda run: run, lambda run: run.dir, lambda run: run.id])
def test_a_fork_has_the_history_and_outlives_its_parent(given, parent, capfd):
    before = files_of(parent.dir)
    with Run([], name="base", fork_from=given(parent), fork_step=2) as run:
        assert run.last_step == 2
        run.log_hparams({"lr": 0.5})
        run.log_metrics({"x": 2})
    assert files_of(parent.dir) == before
    shutil.rmtree(parent.dir)

    data = runcast.read(run.dir)
    assert (data.parent.id, data.parent.step, data.name) == ("parent", 2, "base-fork")
    assert data.metrics == {"x": [(0, 1), (1, 1), (2, 1), (3, 2)]}
    assert [(step, path.is_file()) for step, path in data.images["image"]] == [
        (step, True) for step in range(3)
    ]
    assert (data.hparams, data.checkpoints) == ({"lr": 0.5, "depth": 2}, [])
    assert data.summary == {"best/x": 1, "best_step/x": 0}
    assert capfd.readouterr().err.splitlines()[:-2] == [
        f"runcast: run {run.id} is a fork of parent at step 2."
    ]


def test_a_live_run_is_forked_and_a_restart_continues_the_fork():
    with Run([], id="live") as live:
        train(live, range(3))
        for step in (3, 4):
            with Run([], id="fork", fork_from="live") as run:
                train(run, [step], mark=2)
        train(live, [3])
    assert runcast.read(run.dir).metrics["x"] == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
    assert runcast.read(live.dir).metrics["x"] == [(step, 1) for step in range(4)]


def test_a_fork_that_logs_nothing_or_only_in_a_child_exists(parent):
    source = """
        import multiprocessing, runcast
        if __name__ == "__main__":
            run = runcast.Run([], id="child", fork_from="parent", fork_step=0)
            work = multiprocessing.get_context("spawn").Process
            (child := work(target=runcast.Run.log_metrics, args=(run, {"x": 2}))).start()
            child.join()
    """
    python(script(source))
    Run([], id="idle", fork_from=parent, fork_step=0).finish()
    assert runcast.read("runs/default/child").metrics["x"] == [(0, 1), (1, 2)]
    assert runcast.read("runs/default/idle").metrics["x"] == [(0, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fork_from": "nobody"}, "fork_from names no run"),
        ({"fork_step": 3}, "fork_step needs fork_from"),
        ({"fork_from": "parent", "id": "parent"}, "Give the fork another id"),
    ],
)
def test_a_fork_that_cannot_be_is_refused_at_once(options, message, parent):
    with pytest.raises(ValueError, match=message):
        Run([], **options)


def test_a_fork_takes_the_hyperparameters_that_its_step_was_trained_with():
    with Run([], id="twice") as run:
        run.log_hparams({"lr": 1})
        train(run, range(6))
    with Run([], id="twice") as run:
        run.log_hparams({"lr": 2})
        run.rewind(2)
        train(run, range(3, 6), mark=2)
    for step, lr in ((2, 1), (3, 2)):
        (fork := Run([], fork_from=run, fork_step=step)).finish()
        assert runcast.read(fork.dir).hparams == {"lr": lr}


def test_a_resume_says_what_it_drops_and_changes(parent, capfd):
    with Run([], id="parent") as run:
        run.log_hparams({"lr": 0.5, "depth": 2, "new": 1})
        run.rewind(3)
    assert capfd.readouterr().err.splitlines()[:-2] == [
        "runcast: continuing run parent changes lr from 0.1 to 0.5.",
        "runcast: run parent had reached step 5, and continues from step 3. To get the dropped "
        "points back: runcast fork parent --before-rewind 1",
    ]


def test_a_point_with_no_step_follows_a_rewind():
    with Run([]) as run:
        train(run, range(10))
        run.log_metrics({"val": 1}, 10)
        run.rewind(4)
        run.log_metrics({"x": 2})
    assert runcast.read(run.dir).metrics["x"][-2:] == [(4, 1), (5, 2)]


@pytest.mark.parametrize("steps", [[0] * 50, [0, 1, 2] * 3, [5, 1, 9, 1]])
def test_a_step_that_repeats_gets_one_warning_at_once(steps):
    first = next(count for count, step in enumerate(steps) if step in steps[:count])
    with Run([]) as run:
        for count, step in enumerate(steps):
            warns = pytest.warns(RuncastWarning, match=f"'x' is logged again at step {step}")
            with warns if count == first else contextlib.nullcontext():
                run.log_metrics({"x": count, "epoch": 0}, step)


def test_steps_out_of_order_and_equal_values_lose_nothing():
    with Run([]) as run:
        for step in (5, 1, 3, 3, 1):
            run.log_metrics({"x": step}, step)
        run.rewind(1)
        run.log_metrics({"x": 0}, 3)
    assert runcast.read(run.dir).last_values == {"x": 0}


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("FORK_SEEDS", "12").split("-"))))
def test_nothing_that_a_finished_run_recorded_changes(seed, monkeypatch):
    """Random jobs: each starts afresh, forks, or resumes from any checkpoint so far."""
    monkeypatch.setenv("RUNCAST_SOURCE", "off")
    chance, saves, results, curves = random.Random(seed), [], {}, {}
    for job in range(10):
        point, curve = chance.choice([*saves, (None, [])])
        is_asked = point and chance.random() < 0.25
        adapter = Adapter([], fork_from=point["id"] if is_asked else None)
        if point:
            adapter.continue_run(point)
            adapter.rewind_to(point)
        run, curve = adapter.run, list(curve)
        is_continued = point is not None and point["id"] == run.id
        if point and not is_asked:
            assert is_continued == (len(results.get(point["id"], ())) <= len(curve))
        for step in range(len(curve), len(curve) + chance.randrange(1, 6)):
            run.log_metrics({"x": job}, step)
            curve.append((step, job))
            if chance.random() < 0.5:
                saves.append((adapter.resume_point(step), list(curve)))
        adapter.close(status := chance.choice(["finished", "finished", "failed", "interrupted"]))
        curves[run.id] = curve
        if is_continued:
            saves = [s for s in saves if s[0]["id"] != run.id or s[1] == curve[: len(s[1])]]
        if status == "finished":
            results[run.id] = curve
        for id, expected in curves.items():
            found = runcast.read(run.dir.parent / id).metrics["x"]
            assert (found, found[: len(results.get(id, ()))]) == (expected, results.get(id, []))


def test_a_checkpoint_that_a_rewind_left_behind_is_forked_with_its_own_history():
    with contextlib.suppress(KeyboardInterrupt), Adapter([]) as first:
        train(first.run, range(2))
        early = first.resume_point(1)
        train(first.run, range(2, 4))
        late = first.resume_point(3)
        raise KeyboardInterrupt
    for point, mark in ((early, 2), (late, 3)):
        with Adapter([]) as adapter:
            adapter.continue_run(point)
            adapter.rewind_to(point)
            train(adapter.run, range(point["step"] + 1, 6), mark)
    assert [value for _, value in runcast.read(first.run.dir).metrics["x"]] == [1, 1, 2, 2, 2, 2]
    assert [value for _, value in runcast.read(adapter.run.dir).metrics["x"]] == [1, 1, 1, 1, 3, 3]
