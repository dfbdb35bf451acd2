"""A task through the calls that ClearML's pages make."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

from runcast import Run
from support import trackers
from support.clearml_agent import task_of
from support.clearml_runs import call, original, task_id
from support.commands import sync
from support.processes import python, script

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")


def save(run, name, step, **options):
    Path(name).write_text(f"weights {step}")
    run.log_checkpoint(name, step, **options)


def test_details_and_requirements(project):
    source = """
        import yaml, runcast

        def never_called():
            import optuna

        runcast.Run("clearml").log_metrics({"x": 1})
    """
    task = task_of(original(project, script(source)).id)
    assert task["runtime"]["progress"] == "100"
    assert task["runtime"].keys() >= {"cpu_cores", "memory_gb", "gpu_count", "hostname", "OS"}
    _, *lines = task["script"]["requirements"]["pip"].splitlines()
    names = {line.replace("=", " ").split()[0] for line in lines}
    assert names >= {"pyyaml", "optuna", "runcast", "clearml"}
    assert len(names) < 12, names


def test_a_failure_has_its_reason_and_its_traceback(project):
    source = 'import runcast; run = runcast.Run("clearml"); run.log_metrics({"x": 1}); {}["lr"]'
    python(script(source), RUNCAST_PROJECT=project, code=1)
    seen = trackers.CLEARML.read(project)
    assert (seen.status, seen.native.data.status_reason) == ("failed", "KeyError: 'lr'")
    assert "Traceback" in seen.console


def test_a_late_sync_gives_the_jobs_own_run_time(project):
    with Run("clearml", project=project, delivery="later") as run:
        run.log_metrics({"x": 1})
        time.sleep(1.6)
    sync()
    assert "0:00:02" <= task_of(task_id())["runtime"]["job_run_time"] < "0:00:30"


def test_a_sync_that_adds_to_a_task_keeps_its_times(project):
    with Run("clearml", project=project) as run:
        run.log_metrics({"x": 1})
    before = task_of(task_id())
    with Run("clearml", project=project, id=run.id, delivery="later") as run:
        save(run, "w.pt", 1)
    sync()
    after = task_of(task_id())
    assert (after["started"], after["status"]) == (before["started"], "completed")


def test_every_sample_shows(project):
    with Run("clearml", project=project) as run:
        for step, shade in enumerate([0, 100, 200, 200]):
            run.log_image("samples/one", np.full((2, 2), shade, np.uint8), step)
    query = [{"task": task_id(), "metric": "samples"}]
    [found] = call("events.debug_images", metrics=query, iters=10)["metrics"]
    assert [iteration["iter"] for iteration in found["iterations"]] == [3, 2, 1, 0]


def test_histograms_are_one_surface_also_across_a_resume(project):
    for steps in (range(60), range(50, 120)):
        with Run("clearml", project=project, id="same") as run:
            run.rewind(steps[0] - 1)
            for step in steps:
                run.log_histogram("weights/fc", np.linspace(0, 1 + step, 100), step)
    [plot] = call("events.get_task_plots", task=task_id(), iters=100)["plots"]
    [surface] = json.loads(plot["plot_str"])["data"]
    assert (surface["type"], surface["y"][0], surface["y"][-1]) == ("surface", 0, 119)
    assert 25 <= len(surface["y"]) <= 50
    assert np.sum(surface["z"], axis=1) == pytest.approx(100, abs=0.3)
    assert np.average(surface["x"], weights=surface["z"][-1]) == pytest.approx(60, abs=2)
    assert sync("--verify")["differences"] == []


def test_the_newest_model_of_a_name_is_found_by_it(project):
    with Run("clearml", project=project, name="digits") as run:
        for step, name in enumerate(["w.pt", "other.pdparams", "w.pt"]):
            save(run, name, step)
    models = trackers.CLEARML.read(project).native.models["output"]
    assert (models["w"].name, models["w"].framework) == ("digits - w", "PyTorch")
    assert Path(models["w"].get_local_copy()).read_text() == "weights 2"
    assert (len(models), models[-1].id, models["other"].framework) == (
        3,
        models["w"].id,
        "PaddlePaddle",
    )


def test_models_go_to_the_tasks_destination_else_the_projects(project, tmp_path):
    call(
        "projects.create",
        name=project,
        description="",
        default_output_destination=f"file://{tmp_path}/a",
    )
    with Run("clearml", project=project) as run:
        save(run, "first.pt", 0)
        run.flush()
        call("tasks.edit", task=task_id(), output_dest=f"file://{tmp_path}/b", force=True)
        save(run, "second.pt", 1)
    found = {file.relative_to(tmp_path).parts[0]: file.name for file in tmp_path.glob("?/**/*.pt")}
    assert found == {"a": "first.pt", "b": "second.pt"}


def test_keep_spares_a_model_that_another_task_uses(project):
    with Run("clearml", project=project) as run:
        save(run, "0.pt", 0, keep=1)
        run.flush()
        [used] = task_of(task_id())["models"]["output"]
        other = call("tasks.create", name="other", type="testing")["id"]
        call("tasks.add_or_update_model", task=other, name="in", model=used["model"], type="input")
        save(run, "1.pt", 1, keep=1)
        save(run, "2.pt", 2, keep=1)
    models = trackers.CLEARML.read(project).models
    assert [model.files for model in models] == [{"0.pt": b"weights 0"}, {"2.pt": b"weights 2"}]
