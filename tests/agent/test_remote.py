"""The optimizer, Abort under an agent, `execute_remotely`, and folders that an agent shares."""

from pathlib import Path

import pytest

import runcast
from support import trackers
from support.clearml_agent import task_of
from support.clearml_runs import call, edited_clone, original, results
from support.commands import sync
from support.processes import python, script, wait_until

LIGHTNING = """
    import argparse
    from runcast.callbacks.lightning import ClearMLLogger
    from support import lit

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    model = lit.Model(mark=parser.parse_args().lr)
    lit.trainer(ClearMLLogger()).fit(model)
"""
PADDLE = """
    import argparse
    from runcast.callbacks.paddle import ClearMLCallback
    from support import pad

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    args = parser.parse_args()
    pad.fit(pad.model(args.lr), ClearMLCallback())
"""


@pytest.mark.parametrize(
    ("source", "title", "series"),
    [(LIGHTNING, "mark", "mark"), (PADDLE, "train", "lr")],
    ids=["lightning", "paddle"],
)
def test_an_optimizers_trials_differ(source, title, series, project, agent, request):
    if not request.config.getoption("live"):
        pytest.skip("the optimizer reads the server in ways that the stand-in lacks")
    from clearml.automation import DiscreteParameterRange, GridSearch, HyperParameterOptimizer

    optimizer = HyperParameterOptimizer(
        original(project, script(source)).id,
        [DiscreteParameterRange("Args/lr", [0.25, 0.5, 0.125])],
        title,
        series,
        "max",
        GridSearch,
        execution_queue=agent.queue,
        pool_period_min=0.02,
    )
    optimizer.set_report_period(0.05)  # `stop` waits for the next report.
    optimizer.start()
    optimizer.wait()
    best = optimizer.get_top_experiments(3)
    optimizer.stop()
    key = title if title == series else f"{title}/{series}"
    assert [results(task)[0][key] for task in best] == [0.5, 0.25, 0.125]


def test_abort_under_an_agent_lets_the_job_deliver_everything(project, agent):
    source = f"""
        import os, pathlib, time, runcast
        with runcast.Run("clearml", dir={str(Path("shared").absolute())!r}) as run:
            run.log_metrics({{"x": 0}}, 0)
            while "CLEARML_TASK_ID" in os.environ and not run.should_stop:
                time.sleep(0.1)
            run.log_metrics({{"x": 1}}, 1)
    """
    clone = edited_clone(original(project, script(source)))
    agent.enqueue(clone.id)
    wait_until(lambda: results(clone)[0])
    call("tasks.stop", task=clone.id)
    agent.wait(clone.id)
    assert (task_of(clone.id)["status"], results(clone)[0]) == ("stopped", {"x": 1})
    assert sorted(run.status for run in runcast.read_runs("shared")) == ["finished", "interrupted"]


@pytest.mark.parametrize("clone", [False, True])
def test_execute_remotely(clone, project, agent):
    source = f"""
        import argparse, os, runcast
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        args = parser.parse_args()
        run = runcast.Run("clearml")
        run.native("clearml").execute_remotely({agent.queue!r}, clone={clone})
        run.log_metrics({{"lr": args.lr, "is_remote": "CLEARML_TASK_ID" in os.environ}})
    """
    stderr = python(script(source), "--lr=0.5", RUNCAST_PROJECT=project).stderr
    assert "RuncastWarning" not in stderr
    tasks = [seen.native for seen in trackers.CLEARML.runs(project)]
    [task] = [task for task in tasks if f"/{task.id}/" in stderr.partition("is in the queue")[2]]
    assert len(tasks) == 1 + clone
    assert "RuncastWarning" not in agent.wait(task.id)
    assert sync("--verify")["differences"] == []
    assert (task_of(task.id)["status"], results(task)[0]) == (
        "completed",
        {"lr": 0.5, "is_remote": 1},
    )


def test_execute_remotely_names_the_queues_that_there_are(project, agent):
    with (
        runcast.Run("clearml", project=project) as run,
        pytest.raises(ValueError, match=agent.queue),
    ):
        run.native("clearml").execute_remotely("none of them")


def test_a_clone_leaves_the_folder_of_a_fixed_id_to_its_original(project, agent):
    source = f"""
        import os, runcast
        shared = {str(Path("runs").absolute())!r}
        with runcast.Run("clearml", project={project!r}, id="fixed", dir=shared) as run:
            run.log_metrics({{"x": int(os.environ.get("X", 9))}})
    """
    base = original(project, script(source), X=1)
    clone = edited_clone(base)
    agent.run(clone.id)
    python("script.py", X=2)
    assert trackers.clearml.read(base).scalars == {"x": [(0, 1), (1, 2)]}
    assert trackers.clearml.read(clone).scalars == {"x": [(0, 9)]}
    assert {run.id for run in runcast.read_runs("runs")} == {"fixed", f"fixed-{clone.id[:8]}"}


def test_abort_of_an_agents_task_stops_a_further_run(project, agent):
    source = f"""
        import os, pathlib, time, runcast
        with runcast.Run("clearml") as run:
            run.log_metrics({{"x": 0}})
        if "CLEARML_TASK_ID" in os.environ:
            with runcast.Run("clearml", dir={str(Path("folds").absolute())!r}) as fold:
                fold.log_metrics({{"x": 1}})
                while not fold.should_stop:
                    time.sleep(0.1)
    """
    clone = edited_clone(original(project, script(source)))
    agent.enqueue(clone.id)
    wait_until(lambda: list(Path("folds").glob("*/*/delivery/clearml/*.json")))
    call("tasks.stop", task=clone.id)
    agent.wait(clone.id)
    assert [run.status for run in runcast.read_runs("folds")] == ["interrupted"]
