"""Tasks that are stopped, reset, published or deleted. These also run with `--live`."""

import json
from pathlib import Path

import pytest

from runcast import Run, RuncastWarning
from support import trackers
from support.clearml_runs import assert_has_each, call, log_one_of_each, task_id
from support.commands import standing, sync
from support.processes import python, script
from support.trackers import clearml

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")
quiet = pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")

LOSSES = {
    "reset": lambda task: call("tasks.reset", task=task, force=True),
    "deleted": lambda task: call("tasks.delete", task=task, force=True),
}


def test_a_task_that_the_watchdog_stopped_is_reopened(project):
    with Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
        run.flush()
        call("tasks.stopped", task=task_id(), status_reason="Forced stop (non-responsive)")
        log_one_of_each(run, 1)
    assert_has_each(project, [0, 1])
    assert standing()["state"] == "delivered"


def test_an_adopted_task_that_was_closed_gets_the_rest_and_keeps_its_status_and_times(project):
    source = f"""
        import runcast
        from clearml import Task
        from clearml.utilities.check_updates import CheckPackageUpdates
        from support.clearml_runs import log_one_of_each

        CheckPackageUpdates._package_version_checked = True
        task = Task.init("{project}", "own", auto_resource_monitoring=False,
                         auto_connect_frameworks={{"detect_repository": False}})
        with runcast.Run("clearml", project="{project}") as run:
            log_one_of_each(run, 0)
            task.close()
            task.reload()
            open("started", "w").write(str(task.data.started))
            log_one_of_each(run, 1)
    """
    Path("clearml.conf").write_text("sdk.development.report_use_subprocess: false")
    assert "Warning" not in python(script(source), CLEARML_CONFIG_FILE="clearml.conf").stderr
    seen = assert_has_each(project, [0, 1])
    assert str(seen.native.data.started) == Path("started").read_text() != "None"
    assert sync("--verify")["differences"] == []


def test_sync_leaves_an_adopted_task_the_status_that_its_owner_gave_it(project):
    source = f"""
        import runcast
        from clearml import Task
        from clearml.utilities.check_updates import CheckPackageUpdates

        CheckPackageUpdates._package_version_checked = True
        Task.init("{project}", "own", auto_resource_monitoring=False,
                  auto_connect_frameworks={{"detect_repository": False}})
        with runcast.Run({{"clearml": {{"output_uri": "store/models"}}}}, close_timeout=3) as run:
            run.log_checkpoint("store")
        raise ZeroDivisionError
    """
    Path("store").write_text("a file, where a folder should be")
    Path("clearml.conf").write_text("sdk.development.report_use_subprocess: false")
    python(script(source), CLEARML_CONFIG_FILE="clearml.conf", code=1)
    assert standing()["waiting"] == 1
    Path("store").unlink()
    sync()
    seen = trackers.CLEARML.read(project)
    assert (len(seen.models), seen.status) == (1, "failed")


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("logs_more", [True, False])
def test_a_task_that_is_lost_while_the_run_lasts_gets_it_again(loss, logs_more, project):
    with pytest.warns(RuncastWarning) as caught, Run("clearml", project=project) as run:  # noqa: PT031
        log_one_of_each(run, 0)
        run.flush()
        LOSSES[loss](first := task_id())
        if logs_more:
            Path("vocab.txt").write_text("words 0")
            run.log_metrics({"x": 0}, 0)
            run.log_image("image 2", [[1]], 0)
            run.flush()
    assert any("the whole run is sent again" in str(warning.message) for warning in caught)
    seen = assert_has_each(project, [0])
    assert (seen.native.id == first) == (loss == "reset")
    assert clearml.console_of(seen.native).count("line 0") == 1
    assert len(seen.images["image 2"]) == logs_more
    assert standing()["state"] == "delivered"


@quiet
@pytest.mark.parametrize("loss", LOSSES)
def test_verify_sends_a_lost_run_again_and_says_which_bytes_are_gone(loss, project):
    with Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
    old = trackers.CLEARML.read(project).native.models["output"][0].url
    LOSSES[loss](task_id())
    Path("0.ckpt").rename("moved")

    assert "the tracker has lost it" in str(sync("--verify", code=1)["differences"])
    assert standing()["given_up"] == 1
    sync("--retry", code=1)
    Path("moved").rename("0.ckpt")
    sync("--retry")
    seen = assert_has_each(project, [0])
    # The server deletes the old files in its own time.
    assert seen.native.models["output"][0].url != old
    assert sync("--verify")["differences"] == []


@quiet
def test_a_task_that_was_reset_and_runs_again_elsewhere_is_left_to_that_run(project):
    with Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
    LOSSES["reset"](taken := task_id())
    call("tasks.started", task=taken)
    sync("--verify")

    seen = {seen.native.id: seen for seen in trackers.CLEARML.runs(project)}
    assert (seen[taken].status, seen[taken].scalars) == ("in_progress", {})
    assert seen[task_id()].scalars == {"x": [(0, 0)]}


@quiet
def test_a_folder_cannot_name_the_task_of_another_run(project):
    with Run("clearml", project=project, dir="mine") as mine:
        mine.log_metrics({"x": 1}, 0)
    victim = trackers.CLEARML.read(project).native.id
    with Run("clearml", project=f"{project}-theirs") as run:
        run.log_metrics({"x": 2}, 0)
    [cursor] = Path("runs").glob("*/*/delivery/clearml/*.json")
    state = {"position": 0, "state": {"task": victim}}
    cursor.write_text(json.dumps({**json.loads(cursor.read_text()), **state}))
    sync()
    assert trackers.CLEARML.read(project).scalars == {"x": [(0, 1)]}


@quiet
@pytest.mark.parametrize("is_open", [True, False])
def test_a_published_task_is_left_alone_until_it_is_reset(is_open, project):
    run = Run("clearml", project=project)
    run.log_metrics({"x": 0}, 0)
    run.flush() if is_open else run.finish()
    call("tasks.publish", task=task_id(), force=True)
    before = call("tasks.get_by_id", task=task_id())
    with (
        pytest.warns(RuncastWarning, match="is published, so it is left as it is"),
        run if is_open else Run("clearml", project=project, id=run.id) as run,
    ):
        log_one_of_each(run, 0)

    assert "is published" in sync("--verify", code=1)["detail"]
    assert call("tasks.get_by_id", task=task_id()) == before
    assert call("models.get_all", task=[task_id()])["models"] == []
    assert standing()["state"] == "behind"
    LOSSES["reset"](task_id())
    sync()
    assert_has_each(project, [0])


@quiet
@pytest.mark.parametrize("tracker", [trackers.CLEARML, trackers.CLEARML_OFFLINE], ids=str)
def test_a_plot_over_the_limit_is_given_up_with_a_reason(tracker, project):
    import plotly.graph_objects as go

    with Run(tracker.backends, project=project) as run:
        run.log_figure("huge", go.Figure(go.Scatter(text=["ab " * (5 << 20)])), 0)
        run.log_figure("large", go.Figure(go.Scatter(text=["ab " * 50_000])), 0)
        run.log_metrics({"x": 1}, 1)
    seen = tracker.read(project)
    assert (list(seen.plots), seen.scalars) == (["large"], {"x": [(1, 1)]})
    assert standing()["given_up"] == 1
    assert "'huge' takes 15.0 MiB" in str(standing())


def test_verify_finds_and_mends_each_kind_of_loss(project):
    from clearml.storage.helper import StorageHelper

    with Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
        log_one_of_each(run, 1)
    assert sync("--verify")["differences"] == []

    task = trackers.CLEARML.read(project).native
    first, second = task.models["output"]
    sample = clearml.events_of(task, "training_debug_image")[0]
    for url in (first.url, sample["url"]):
        assert StorageHelper.get(url).delete(url)
    call("models.delete", model=second.id, force=True)
    call("tasks.started", task=task.id, force=True)
    wrong = {"section": "General", "name": "h0", "value": "7"}
    call("tasks.edit_hyper_params", task=task.id, hyperparams=[wrong], force=True)
    call("tasks.edit", task=task.id, execution={"artifacts": []}, force=True)
    point = {"type": "training_stats_scalar", "metric": "x", "variant": "x", "iter": 1, "value": 9}
    call("events.add", timestamp=1, task=task.id, **point)

    found = sorted(text.split(":")[0] for text in sync("--verify")["differences"])
    kinds = ["artifact", "checkpoint", "checkpoint", "config", "image", "row", "status"]
    assert found == [f"{kind} (1)" for kind in kinds]
    assert clearml.console_of(assert_has_each(project, [0, 1]).native).count("line 0") == 1
    assert sync("--verify")["differences"] == []


def test_verify_expects_only_what_the_task_should_still_have(project, monkeypatch):
    monkeypatch.setattr("runcast.integrations.clearml._api._PAGE", 2)
    warns = pytest.warns(RuncastWarning, match="cannot store|logged again")
    with warns, Run("clearml", project=project) as run:
        run.log_metrics({"a": 1, "b": 1, "nan": float("nan")}, 0)
        run.log_metrics({"b": 2}, 0)
        for step in range(1, 6):
            run.log_metrics({"c": step}, step)
        run.log_hparams({"a.b$": None, "nested": {"list": [1, "é"]}})
        run.log_text("text", "words", 0)
        run.log_histogram("weights", [1, 2, 3], 0)
        run.log_checkpoint("s3://bucket/model.ckpt", 0, ["far"])
        for step in range(3):
            Path("model.ckpt").write_text(str(step))
            run.log_checkpoint("model.ckpt", step, keep=1)
    assert sync("--verify")["differences"] == []

    point = {"type": "training_stats_scalar", "metric": "a", "variant": "a", "iter": 0, "value": 9}
    call("events.add", timestamp=1, task=task_id(), **point)
    sync("--verify")
    scalars = trackers.CLEARML.read(project).scalars
    assert (scalars["a"], scalars["b"]) == ([(0, 1)], [(0, 2)])


@pytest.mark.parametrize("lost", ["task.json", "metrics.jsonl", "data"])
def test_verify_mends_an_offline_session(lost, project, monkeypatch):
    with Run({"clearml": {"offline": True}}, project=project) as run:
        log_one_of_each(run, 0)
    with monkeypatch.context() as patch:
        patch.setattr("clearml.Task.is_offline", lambda: True)  # As CLEARML_OFFLINE_MODE does.
        assert sync("--verify")["differences"] == []
        path = run.dir / "clearml" / lost
        for file in filter(Path.is_file, (path, *path.rglob("*"))):
            file.write_bytes(file.read_bytes()[:20]) if file == path else file.unlink()
        assert sync("--verify")["differences"] != []
        assert sync("--verify")["differences"] == []
    seen = trackers.CLEARML_OFFLINE.read(project)
    assert (seen.scalars, seen.hparams) == ({"x": [(0, 0)]}, {"h0": 0})
    assert (len(seen.images["image"]), seen.models[0].files) == (1, {"0.ckpt": b"weights 0"})
