"""What people do with ClearML's SDK and `clearml-task`, beside a run."""

import json
import threading
from pathlib import Path

import pytest

from runcast import Run, RuncastWarning
from support import trackers
from support.clearml_agent import task_of
from support.clearml_runs import call, edited_clone, original, results, task_id
from support.commands import sync
from support.processes import python, script

PLAIN = """
    import argparse, json, pathlib, runcast
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--config")
    args = parser.parse_args()
    config = json.loads(pathlib.Path(args.config).read_text()) if args.config else {}
    with runcast.Run("clearml") as run:
        run.log_metrics({"lr": args.lr, "size": args.size, **config}, 0)
"""


def test_a_file_edited_through_the_sdk_reaches_the_script(project, agent):
    from clearml import Task

    Path("base.json").write_text('{"depth": 2}')
    clone = Task.clone(original(project, script(PLAIN), "--size=1", "--config=base.json"))
    clone.set_configuration_object("base.json", config_text='{"depth": 7}')
    clone.set_configuration_object("typo.json", config_text='{"depth": 9}')
    assert "the edit of Configuration/typo.json is not applied" in agent.run(clone.id)
    assert results(clone)[0]["depth"] == 7
    assert clone.get_configuration_objects() == {
        "base.json": '{"depth": 7}',
        "Not applied/Configuration/typo.json": '{"depth": 9}',
    }


def test_the_arguments_of_clearml_task_reach_the_script_and_its_clone(project, agent):
    from clearml import Task

    what = ("--script", script(PLAIN).name, "--packages", "runcast", "--skip-task-init")
    where = ("--project", project, "--name", "plain")
    python("-m", "clearml.cli.task", *what, *where, "--args", "lr=0.33", "size=8")
    [task] = Task.get_tasks(project_name=project)
    assert "RuncastWarning" not in agent.run(task.id)
    assert results(task)[0] == {"lr": 0.33, "size": 8}

    clone = edited_clone(task, {"Args/lr": 0.5})
    assert "RuncastWarning" not in agent.run(clone.id)
    assert results(clone)[0] == {"lr": 0.5, "size": 8}


def test_a_task_that_is_enqueued_again_keeps_its_earlier_attempt(project, agent):
    clone = edited_clone(original(project, script(PLAIN), "--size=1"))
    agent.run(clone.id)
    call("tasks.stopped", task=clone.id, force=True)
    size = {"section": "Args", "name": "size", "value": "2"}
    call("tasks.edit", task=clone.id, hyperparams={"Args": {"size": size}}, force=True)
    assert 'end in "(attempt 1)"' in agent.run(clone.id)
    used = results(clone)[0]
    assert (used["size/size (attempt 1)"], used["size"]) == (1, 2)


def test_library_code_finds_the_task_of_the_run_until_it_ends(project):
    from clearml import Logger, Task

    stock, found = vars(Task)["current_task"], []
    with Run("clearml", project=project) as run:
        assert Task.current_task().id == task_id()
        Logger.current_logger().report_scalar("library", "library", 3, 0)
        with Run("clearml", project=f"{project}-inner") as inner:
            assert Task.current_task() is inner.native("clearml")
        (thread := threading.Thread(target=lambda: found.append(Task.current_task()))).start()
        thread.join()
        assert found == [run.native("clearml")]
    assert (Task.current_task(), vars(Task)["current_task"]) == (None, stock)
    assert trackers.CLEARML.read(project).scalars == {"library": [(0, 3)]}


def test_there_is_no_current_task_offline_or_on_another_rank():
    from clearml import Task

    for run in (lambda: Run({"clearml": {"offline": True}}), lambda: Run("clearml", rank=1)):
        with run():
            assert Task.current_task() is None


def test_a_dataset_is_recorded_in_the_task_of_the_run(project, request):
    if not request.config.getoption("live"):
        pytest.skip("the stand-in has no datasets")
    source = f"""
        import pathlib, runcast
        from clearml import Dataset
        pathlib.Path("rows.csv").write_text("1")
        dataset = Dataset.create("rows", "{project}-data")
        dataset.add_files("rows.csv")
        dataset.finalize(auto_upload=True)
        with runcast.Run("clearml") as run:
            run.log_hparams({{"lr": 0.1}})
            Dataset.get(dataset.id, alias="train")
        pathlib.Path("id").write_text(dataset.id)
    """
    task, id = original(project, script(source)), Path("id").read_text()
    assert task.get_parameters() == {"General/lr": "0.1", "Datasets/train": id}
    assert (task.data.runtime["datasets"], task.status) == ([id], "completed")


@pytest.mark.filterwarnings("ignore:clearml. flush timed out")
def test_an_edit_through_the_sdk_undoes_no_hyperparameter(project):
    with Run("clearml", project=project) as run:
        task = run.native("clearml")
        with task._edit_lock:  # As the SDK edits: it reads them all, and then writes them all.
            shown = task_of(task.id).get("hyperparams", {})
            run.log_hparams({"lr": 0.1})
            run.flush(timeout=0.5)
            call("tasks.edit", task=task.id, hyperparams=shown, force=True)
    assert trackers.CLEARML.read(project).hparams == {"lr": 0.1}


def test_a_summary_beyond_the_last_values_that_the_server_keeps(project):
    run = Run("clearml", project=project)
    run.log_metrics({f"norm/{layer}": 1 for layer in range(2000)}, 0)
    run.flush()
    run.log_summary({"test/acc": 0.5})
    with pytest.warns(RuncastWarning, match="user properties"):
        run.finish()
    task = task_of(task_id())
    assert [entry["value"] for entry in task["hyperparams"]["properties"].values()] == ["0.5"]


def test_verify_repairs_the_plots_of_an_earlier_release(project, servers, monkeypatch):
    with Run("clearml", project=project) as run:
        run.log_table("kept", {"a": [1]}, 0)
    good = trackers.CLEARML.read(project).plots["kept"]
    old = json.dumps({**good[0][1], "layout": {"title": {"text": "a &lt; b"}}})
    with monkeypatch.context() as patch:
        patch.setattr(servers["clearml"], "refuses_what_breaks_pages", False)
        for name in ("kept", "dropped by a resume"):
            place = {"task": task_id(), "iter": 0, "metric": name, "variant": name, "timestamp": 1}
            call("events.add", type="plot", plot_str=old, **place)
    sync("--verify")
    plots = trackers.CLEARML.read(project).plots
    assert (plots["kept"], plots["dropped by a resume"][0][1]["layout"]["title"]) == (good, "a < b")
