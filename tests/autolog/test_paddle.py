import contextlib
import io
import os
import pickle
from pathlib import Path

import paddle
import pytest
import visualdl
from paddle import save as imported_before

import runcast
from runcast.callbacks.paddle import ModelCheckpoint, RunCallback
from support import pad, trackers
from support.processes import only_run, wait_until

STATE = {"w": 1}


def saved(run):
    return [(c.name, [file["name"] for file in c.files]) for c in run.checkpoints]


def test_a_bare_fit_is_reported_as_run_callback_does():
    callback = RunCallback([], project="explicit")
    with callback:
        for _ in range(2):
            pad.fit(pad.model(), callback)
    with runcast.autolog([]):
        for _ in range(2):
            pad.fit(pad.model())
    found, expected = only_run(), only_run("explicit")
    for run in (found, expected):
        del run.metrics["train/samples_per_second"]
    assert found.metrics == expected.metrics
    assert (found.hparams, found.status) == (expected.hparams, "finished")


@pytest.mark.parametrize("has_writer", [False, True])
def test_an_evaluation_after_a_fit_with_validation_is_a_test(has_writer):
    with runcast.autolog([]):
        pad.fit(model := pad.model(), *[paddle.callbacks.VisualDL("log")] * has_writer)
        result = model.evaluate(pad.Data(3), verbose=0)
    metrics = only_run().metrics
    assert (len(metrics["eval/acc"]), metrics["test/acc"][0][1]) == (2, result["acc"])


def test_a_fit_that_raises_still_does():
    class Broken(paddle.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            raise KeyError("the user's")

    with pytest.raises(KeyError, match="the user's"), runcast.autolog([]):
        pad.fit(pad.model(), Broken())
    assert (only_run().status, only_run().last_step) == ("failed", 3)


def test_the_stock_callback_is_mirrored_and_nothing_is_added():
    with runcast.autolog([]):
        pad.fit(pad.model(), paddle.callbacks.VisualDL("log"))
    own = visualdl.LogReader(file_path=str(next(Path("log").iterdir())))
    assert only_run().metrics == {
        tag.replace("%", "/"): [(record.id, record.value) for record in own.get_data("scalar", tag)]
        for tag in own.get_tags()["scalar"]
    }


def test_beside_our_own_callback_there_is_one_run_and_nothing_twice(project):
    with (
        RunCallback("visualdl", project=project, log_model="all") as callback,
        runcast.autolog("visualdl", project=project),
    ):
        pad.fit(pad.model(), callback, paddle.callbacks.VisualDL("log"), save_dir="saves")
        paddle.save(STATE, "extra.pdparams")
        paddle.save(STATE, "by_hand.pdparams")
        callback.run.log_checkpoint("by_hand.pdparams")
    assert trackers.VISUALDL.read(project).steps("train/loss") == [1, 2, 3, 4, 5, 6]
    assert [name for name, _ in saved(only_run(project))] == ["0", "1", "final", "by_hand", "extra"]


def test_files_with_one_name_or_in_a_saves_folder_are_one_model():
    with runcast.autolog([]):
        imported_before(STATE, "out/best_accuracy.pdparams")
        paddle.save(STATE, path="out/best_accuracy.pdopt")
        Path("out/best_accuracy.states").write_bytes(pickle.dumps({"epoch": 1}))
        paddle.save(STATE, "out/model.pdparams")
        for name in ("model.pdparams", "optimizer.pdopt"):
            paddle.save(STATE, f"out/iter_5/{name}")
        paddle.save(STATE, "out/checkpoint-500/shard.0")
        Path("out/checkpoint-500/model.safetensors").write_bytes(b"by another library")
        paddle.save(STATE, io.BytesIO())
        paddle.save(paddle.ones([2]), "features.pdtensor")
    run = only_run()
    assert saved(run) == [
        ("best_accuracy", [f"best_accuracy.{end}" for end in ("pdparams", "pdopt", "states")]),
        ("model", ["model.pdparams"]),
        ("iter_5", ["model.pdparams", "optimizer.pdopt"]),
        ("checkpoint-500", ["model.safetensors", "shard.0"]),
    ]
    assert [c.aliases for c in run.checkpoints] == [["best"], [], [], ["latest"]]
    assert not hasattr(imported_before, "__wrapped__")
    assert imported_before is paddle.save


def test_a_working_directory_that_is_named_like_a_save_is_not_uploaded(monkeypatch):
    Path("final").mkdir()
    monkeypatch.chdir("final")
    Path("notes.txt").write_text("private")
    with runcast.autolog([]):
        paddle.save(STATE, "model.pdparams")
    assert saved(only_run()) == [("final", ["model.pdparams"])]


def test_a_save_is_logged_while_training_goes_on_but_not_each_time_it_is_overwritten(project):
    with runcast.autolog("clearml", project=project) as capture:
        paddle.save({"epoch": 0}, "last.pdparams")
        wait_until(lambda: runcast.read(capture.run.dir).checkpoints)
        for epoch in range(1, 30):
            paddle.save({"epoch": epoch}, "last.pdparams.tmp")
            os.replace("last.pdparams.tmp", "last.pdparams")
    models = trackers.CLEARML.read(project).models
    assert [pickle.loads(model.files["last.pdparams"])["epoch"] for model in models] == [0, 29]


def test_our_model_checkpoint_is_followed_out_of_its_scratch_folder():
    with runcast.autolog([]):
        pad.fit(pad.model(), ModelCheckpoint(save_dir="saves"))
    last = only_run().checkpoints[-1]
    assert Path(last.location).parent == Path("saves").absolute()
    assert len(last.files) == 2


def test_an_input_model_reaches_every_tracker(project):
    pad.fit(trained := pad.model())
    trained.save("start")
    backends = {"clearml": {}, "visualdl": {}, "tensorboard": {}, "wandb": {}}
    with runcast.autolog(backends, project=project):
        pad.model().load("start")
        paddle.load("start.pdparams")
    [loaded] = only_run(project).input_models
    assert [file["name"] for file in loaded.files] == ["start.pdparams", "start.pdopt"]
    [model] = trackers.CLEARML.read(project).native.get_models()["input"]
    assert (model.name, model.url) == ("start", f"file://{loaded.location}")
    for tracker in (trackers.VISUALDL, trackers.TENSORBOARD):
        [(_, text)] = tracker.read(project).texts["runcast/input_models"]
        assert loaded.files[0]["sha256"] in text
    [artifact] = trackers.WANDB.read(project).native.logged_artifacts()
    assert (artifact.type, artifact.metadata["location"]) == ("input-model", loaded.location)


def test_an_offline_session_has_the_input_model_as_an_artifact(project):
    from clearml import Task

    paddle.save(STATE, "start.pdparams")
    with runcast.autolog(trackers.CLEARML_OFFLINE.backends, project=project) as capture:
        paddle.load("start.pdparams")
    task = Task.get_task(Task.import_offline_session(str(capture.run.dir / "clearml")))
    [artifact] = task.artifacts.values()
    assert (str(artifact.mode), Path(artifact.url).name) == ("input", "start.pdparams")


@pytest.mark.parametrize(
    ("log_model", "uploads"), [(True, [True]), ("reference", [False]), (False, [])]
)
def test_log_model_decides_what_becomes_of_saves(log_model, uploads):
    with runcast.autolog([], log_model=log_model) as capture:
        capture.run.log_metrics({"x": 1}, 7)
        paddle.save(STATE, "model.pdparams")
    assert [(c.step, c.upload) for c in only_run().checkpoints] == [(7, up) for up in uploads]


def test_a_tracker_that_the_users_callback_leaves_out_is_named():
    with (
        RunCallback("visualdl") as callback,
        runcast.autolog(["visualdl", "tensorboard"], project="auto"),
        pytest.warns(runcast.RuncastWarning, match="tensorboard gets nothing of this fit"),
    ):
        pad.fit(pad.model(), callback)


def test_the_export_inside_add_graph_is_no_model():
    with runcast.autolog([]), visualdl.LogWriter("log") as writer:
        writer.add_scalar("x", 1, 0)
        with contextlib.suppress(FileNotFoundError):  # It cannot read the export of Paddle 3.
            writer.add_graph(paddle.nn.Linear(2, 2), [paddle.static.InputSpec([1, 2])])
    assert only_run().checkpoints == []


def test_a_static_programs_saves_and_loads_are_models():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main := paddle.static.Program(), paddle.static.Program()):
            inputs = paddle.static.data("x", [1, 2])
            outputs = paddle.static.nn.fc(inputs, 1)
            (executor := paddle.static.Executor()).run(paddle.static.default_startup_program())
            with runcast.autolog([]):
                paddle.static.save(main, "out/3/rec")
                paddle.static.load(main, "out/3/rec")
                paddle.static.save_inference_model("out/served", [inputs], [outputs], executor)
    finally:
        paddle.disable_static()
    assert {name: sorted(files) for name, files in saved(only_run())} == {
        "3-rec": sorted(os.listdir("out/3")),
        "served": sorted(file.name for file in Path("out").glob("served.*")),
    }
    assert [model.name for model in only_run().input_models] == ["3-rec"]


def test_saves_with_one_name_are_told_apart_by_their_folders():
    with runcast.autolog([]):
        for folder in ("0", "1", "teacher", "student"):
            paddle.save(STATE, f"out/{folder}/rec.pdparams")
    assert [name for name, _ in saved(only_run())] == ["0-rec", "1-rec", "rec", "student-rec"]
