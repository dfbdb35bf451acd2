import contextlib
import inspect
import itertools
import json
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
import pytest

import runcast
from runcast import Run, RuncastWarning, download_checkpoint
from runcast.callbacks import paddle as ours
from runcast.callbacks.paddle import LogHistograms, LogSamples, ModelCheckpoint, RunCallback
from support import pad, trackers
from support.processes import only_run, python, script


def saves_in(folder):
    return sorted(path.stem for path in Path(folder).glob("*.pdparams"))


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [("VisualDLCallback", "VisualDL"), ("WandbCallback",) * 2, ("ModelCheckpoint",) * 2],
)
def test_the_constructors_take_paddles_arguments(mine, theirs):
    wanted = [
        name
        for name in inspect.signature(getattr(paddle.callbacks, theirs)).parameters
        if name != "kwargs"
    ]
    assert list(inspect.signature(getattr(ours, mine)).parameters)[: len(wanted)] == wanted


def test_samples_share_the_callbacks_axis_and_leave_the_mode_alone():
    def draw(network):
        assert not network.training
        return paddle.rand([1, 4, 4])

    class StillTraining(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            assert self.model.network.training

    model = pad.model()
    with RunCallback([]) as callback:
        pad.fit(model, callback, epochs=1)
        by_step = LogSamples(draw, every_n_steps=2, key="by step")
        pad.fit(model, LogSamples(draw), by_step, StillTraining(), callback)
    images = only_run().images
    assert [[step for step, _ in images[key]] for key in ("samples", "by step")] == [
        [6, 9],
        [4, 6, 8],
    ]


def test_a_companion_needs_a_run():
    with pytest.raises(ValueError, match="Give it run="):
        pad.fit(pad.model(), LogSamples(print))


@pytest.mark.parametrize(("accumulate", "steps"), [(1, [1, 2, 3]), (2, [2, 3])])
def test_histograms_see_the_gradients_before_they_are_cleared(accumulate, steps):
    model = pad.model(loss=lambda outputs, labels: outputs.mean(0).sum())
    with Run([]) as run:
        pad.fit(model, LogHistograms(1, run=run), epochs=1, accumulate_grad_batches=accumulate)
    data = only_run()
    assert data.metrics["gradients_norm/bias"][0] == (steps[0], pytest.approx(accumulate * 2**0.5))
    assert [event.step for event in data.media["weights/weight"]] == steps
    assert "clear_gradients" not in vars(model.network)


@pytest.mark.parametrize("overflow", [1e37, float("inf")], ids=["of gradients", "of the loss"])
def test_histograms_have_the_gradients_unscaled_and_unclipped_but_not_an_overflows(overflow):
    model = paddle.Model(paddle.nn.Linear(2, 2))
    clip = paddle.nn.ClipGradByGlobalNorm(0.1)
    optimizer = paddle.optimizer.Adam(parameters=model.parameters(), grad_clip=clip)
    factors = itertools.chain([overflow], itertools.repeat(1))
    model.prepare(optimizer, lambda out, _: out.mean(0).sum() * next(factors), amp_configs="O1")
    # Paddle switches its scaler off unless it sees a GPU, though the kernels run on the CPU.
    with mock.patch("paddle.amp.grad_scaler._dygraph_tracer"):
        model._scaler = paddle.amp.GradScaler(init_loss_scaling=1024, decr_every_n_nan_or_inf=9)
    with RunCallback([]) as callback:
        pad.fit(model, callback, LogHistograms(1), epochs=1)
    data, norm = only_run(), pytest.approx(2**0.5)
    assert data.metrics["gradients_norm/bias"] == [(2, norm), (3, norm)]
    assert [step for step, _ in data.metrics["weights_norm"]] == [1, 2, 3]
    assert not data.alerts
    assert "minimize" not in vars(optimizer)


def test_in_static_mode_histograms_have_the_weights_and_say_why_not_the_gradients():
    source = """
        import numpy as np, paddle
        from runcast.callbacks.paddle import LogHistograms, RunCallback
        from support import pad

        paddle.enable_static()
        spec = paddle.static.InputSpec
        inputs, labels = spec([None, 2], "float32", "x"), spec([None, 1], "int64", "y")
        model = paddle.Model(paddle.nn.Linear(2, 2), inputs, labels)
        model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), paddle.nn.CrossEntropyLoss())
        pad.fit(model, RunCallback([]), LogHistograms(3))
        model.save("last")
        print(np.linalg.norm(paddle.load("last.pdparams", return_numpy=True)["weight"]))
    """
    done = python(script(source))
    assert done.stderr.count("no gradients in static mode") == 1
    assert [event.step for event in only_run().media["weights/weight"]] == [3, 6]
    assert only_run().metrics["weights_norm/weight"][-1] == (6, pytest.approx(float(done.stdout)))


def test_with_no_monitor_it_saves_what_paddles_own_does():
    pad.fit(pad.model(), ModelCheckpoint(2, "ours"), epochs=3)
    pad.fit(pad.model(), paddle.callbacks.ModelCheckpoint(2, "stock"), epochs=3)
    assert saves_in("ours") == saves_in("stock") == ["0", "2", "final"]


def test_it_keeps_and_uploads_the_best_and_the_last_of_each_monitor(project):
    worst = ModelCheckpoint(save_dir="saves", monitor="loss", mode="max", save_top_k=2)
    best = ModelCheckpoint(save_dir="saves", monitor="train/epoch_loss", save_last=False)
    with RunCallback("wandb", project=project, log_model=True) as callback:
        pad.fit(pad.model(), callback, worst, epochs=4)
    pad.fit(pad.model(), best, epochs=4)

    assert saves_in("saves") == ["eval_loss-0", "eval_loss-1", "eval_loss-3", "train_epoch_loss-3"]
    assert [Path(path).name for path in (worst.best_path, worst.last_path)] == [
        "eval_loss-0",
        "eval_loss-3",
    ]
    seen = trackers.WANDB.read(project)
    assert seen.model("best").metadata["score"] == pytest.approx(seen.scalars["eval/loss"][0][1])
    assert {Path(name).suffix for name in seen.model("best").files} == {
        ".pdparams",
        ".pdopt",
        ".json",
    }
    assert (seen.model("latest").metadata["step"], len(seen.models)) == (12, 2)


def test_a_monitor_that_never_comes_warns():
    with pytest.warns(RuncastWarning, match="'eval/f1' is not one of .*eval/acc"):
        pad.fit(pad.model(), ModelCheckpoint(save_dir="saves", monitor="f1"))
    assert saves_in("saves") == ["eval_f1-1"]


def test_a_save_that_fails_midway_leaves_the_last_whole_one():
    class Failing(paddle.Model):
        def save(self, path, training=True):
            super().save(path)
            if path.endswith("1"):
                Path(f"{path}.pdopt").write_bytes(b"torn")
                raise OSError("planned")

    model = pad.model()
    model.__class__ = Failing
    with pytest.raises(OSError, match="planned"):
        pad.fit(model, ModelCheckpoint(save_dir="saves", save_top_k=1))
    assert sorted(path.name for path in Path("saves").iterdir()) == [
        "0.json",
        "0.pdopt",
        "0.pdparams",
    ]


def test_a_resume_gives_the_weights_and_the_run_of_an_unbroken_fit():
    class Crash(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            if only_run().last_step == 8:
                raise RuntimeError("planned")

    def train(*extra, folder="saves", **options):
        with paddle.utils.unique_name.guard():
            model = pad.model(paddle.optimizer.lr.ExponentialDecay(0.1, 0.9))
            saves = ModelCheckpoint(save_dir=folder, monitor="loss")
            done = saves.resume(model)
            with RunCallback([], **options) as callback:
                callback.run.log_hparams({"seed": 0})
                pad.fit(model, saves, callback, *extra, epochs=4 - done)
        return model.network.weight.numpy()

    with pytest.raises(RuntimeError, match="planned"):
        train(Crash())
    np.testing.assert_array_equal(train(), train(folder="whole", project="whole"))
    for key in ("train/loss", "eval/loss", "epoch"):
        assert only_run().metrics[key] == only_run("whole").metrics[key]
    assert only_run().hparams == only_run("whole").hparams
    assert saves_in("saves") == saves_in("whole")


def test_another_trainings_best_is_left_alone():
    for epochs in (2, 3):
        pad.fit(pad.model(), ModelCheckpoint(save_dir="saves", monitor="loss"), epochs=epochs)
    assert saves_in("saves") == ["eval_loss-1", "eval_loss-2"]


def test_a_best_that_was_never_uploaded_is_after_a_resume():
    for log_model in (False, True):
        with paddle.utils.unique_name.guard(), RunCallback([], log_model=log_model) as callback:
            model, saves = pad.model(), ModelCheckpoint(1, "saves", monitor="loss", mode="max")
            saves.resume(model)
            pad.fit(model, callback, saves)
    assert (
        ModelCheckpoint(save_dir="new").resume(
            pad.model(), download_checkpoint(callback.run, "best")
        )
        == 1
    )


@pytest.mark.parametrize(("monitor", "best"), [("acc", max), ("eval/loss", min)])
def test_the_monitors_name_says_which_save_is_the_best(monitor, best):
    saves = ModelCheckpoint(save_dir="saves", monitor=monitor, save_top_k=-1)
    pad.fit(pad.model(), saves, epochs=4)
    scores = {
        str(path.with_suffix("")): json.loads(path.read_text())["runcast"]["score"]
        for path in Path("saves").absolute().glob("*.json")
    }
    assert scores[saves.best_path] == best(scores.values())
    assert len(set(scores.values())) > 1


def test_a_monitor_that_could_go_either_way_needs_a_mode():
    with pytest.raises(ValueError, match='mode="min" or "max"'):
        ModelCheckpoint(monitor="eval/fid")


def test_saves_of_another_monitor_are_not_passed_over_in_silence():
    pad.fit(pad.model(), ModelCheckpoint(save_dir="saves", monitor="loss"))
    with pytest.warns(RuncastWarning, match="monitor='eval/loss' only"):
        assert ModelCheckpoint(save_dir="saves", monitor="acc").resume(pad.model()) == 0


def test_a_requeue_with_no_epochs_left_leaves_the_run_finished():
    with RunCallback([], id="job") as callback:
        pad.fit(pad.model(), callback)
    with contextlib.suppress(UnboundLocalError), RunCallback([], id="job") as callback:  # Paddle's.
        pad.fit(pad.model(), callback, epochs=0)
    assert only_run().status == "finished"


def test_log_model_with_nothing_that_saves_warns():
    with (
        pytest.warns(RuncastWarning, match="save_dir="),
        RunCallback([], log_model=True) as callback,
    ):
        pad.fit(pad.model(), callback)


def test_branching_from_a_finished_fit_leaves_its_saves_alone():
    @paddle.utils.unique_name.guard()
    def train(rate, start=None, status="finished"):
        model, saves = (
            pad.model(rate),
            ModelCheckpoint(save_dir="saves", monitor="loss", save_top_k=3),
        )
        done = saves.resume(model, start) if start else 0
        callback = RunCallback([], log_model="all")
        pad.fit(model, callback, saves, epochs=3 - done)
        callback.run.finish(status)
        return runcast.read(callback.run.dir), Path(saves.best_path)

    def saved():
        return {path: path.read_bytes() for path in Path("saves").glob("*.*")}

    first, _ = train(0.1)
    before = saved()
    fork, best = train(0.5, "saves/eval_loss-0", "failed")
    assert (saved(), runcast.read(first.dir).metrics) == (before, first.metrics)
    assert (fork.parent.id, fork.parent.step, best.parent.name) == (first.id, 3, fork.id)
    assert fork.metrics["train/loss"][:3] == first.metrics["train/loss"][:3]
    assert [c.step for c in fork.checkpoints] == [6, 9]

    again, best = train(0.5, best.with_name("eval_loss-1"))
    assert (again.id, best.parent.name, saved()) == (fork.id, fork.id, before)


def test_early_stopping_does_not_take_best_from_a_better_fit():
    with RunCallback([], log_model="all") as callback:
        for rate in (0.5, 0.0):
            stopping = paddle.callbacks.EarlyStopping("acc", "max", patience=9, verbose=0)
            pad.fit(pad.model(rate), callback, stopping, save_dir="saves")
    saves = [c for c in runcast.read(callback.run.dir).checkpoints if c.name == "best_model"]
    best = [c for c in saves if "best" in c.aliases][-1]
    assert best.score == max(c.score for c in saves) > saves[-1].score


@pytest.mark.parametrize(
    ("valid", "chosen", "prefix"),
    [(pad.Data(), None, "test"), (None, None, "eval"), (pad.Data(), "ood", "ood")],
)
def test_test_data_never_passes_for_validation(valid, chosen, prefix):
    model = pad.model()
    with RunCallback([], id="job") as callback:
        model.fit(pad.Data(), valid, epochs=3, eval_freq=2, verbose=0, callbacks=[callback])
    before = runcast.read(callback.run.dir).metrics
    with RunCallback([], id="job", evaluate_prefix=chosen) as callback:
        model.evaluate(pad.Data(3), verbose=0, callbacks=[callback])
    after = runcast.read(callback.run.dir).metrics
    assert after.keys() - before.keys() == {f"{prefix}/loss", f"{prefix}/acc"}
    assert {key: after[key] for key in before} == before


def test_a_fork_moves_paddles_own_saves_and_knows_of_its_parents_validation():
    def train(callback):
        stopping = paddle.callbacks.EarlyStopping("acc", "max", verbose=0)
        pad.fit(model, callback, stopping, save_dir="saves")

    model = pad.model()
    with RunCallback([]) as first:
        train(first)
    before = {path: path.read_bytes() for path in Path("saves").glob("*.*")}
    with RunCallback([], fork_from=first.run) as fork:
        model.evaluate(pad.Data(3), verbose=0, callbacks=[fork])
        train(fork)
    assert {path: path.read_bytes() for path in Path("saves").glob("*.*")} == before
    assert Path("saves", fork.run.id, "best_model.pdparams").is_file()
    assert "test/acc" in runcast.read(fork.run.dir).metrics
