import time
from pathlib import Path

import paddle
import pytest

from runcast.callbacks import paddle as ours
from runcast.callbacks.paddle import RunCallback
from support import pad, trackers
from support.processes import only_run, python, script
from support.slow_copies import slow_copies


def steps(key):
    return [step for step, _ in only_run().metrics[key]]


def values(key):
    return [value for _, value in only_run().metrics[key]]


def test_every_tracker_shows_the_same_fit(project):
    with RunCallback(trackers.NAMES, project=project) as callback:
        pad.fit(pad.model(), callback)

    metrics = only_run(project).metrics
    assert set(metrics) == {
        *("train/loss", "train/acc", "train/lr", "train/samples_per_second", "train/epoch_loss"),
        *("epoch", "eval/loss", "eval/acc"),
    }
    expected = {key: [(s, pytest.approx(v)) for s, v in points] for key, points in metrics.items()}
    for tracker in trackers.FOUR:
        assert tracker.read(project).scalars == expected


@pytest.mark.parametrize(
    ("kind", "tracker"),
    [
        (ours.ClearMLCallback, trackers.CLEARML),
        (ours.VisualDLCallback, trackers.VISUALDL),
        (ours.WandbCallback, trackers.WANDB),
        (ours.TensorBoardCallback, trackers.TENSORBOARD),
    ],
)
def test_each_single_callback(kind, tracker, project):
    with kind(project=project) as callback:
        assert isinstance(callback, paddle.callbacks.Callback)
        pad.fit(pad.model(), callback)
    assert tracker.read(project).steps("train/loss") == [1, 2, 3, 4, 5, 6]


def test_the_step_and_the_epoch_go_on_across_fits():
    callback, model = RunCallback([], log_freq=2), pad.model()
    pad.fit(model, callback)
    pad.fit(model, callback, epochs=1)
    assert steps("train/loss") == [2, 4, 6, 8]
    assert steps("eval/acc") == steps("train/epoch_loss") == [3, 6, 9]
    assert dict(only_run().metrics["epoch"]) == {2: 0, 3: 0, 4: 1, 6: 1, 8: 2, 9: 2}


def test_epoch_and_eval_loss_are_means_over_the_samples():
    callback, model = RunCallback([]), pad.model(rate=0.0)
    pad.fit(model, callback, epochs=1)
    mean = pytest.approx(pad.mean_loss(model, pad.Data()))
    assert values("eval/loss") == values("train/epoch_loss") == [mean]
    assert values("train/loss")[-1] != mean


def test_every_loss_component_is_logged():
    def two_losses(outputs, labels):
        return [outputs.sum() * 0 + 1, outputs.sum() * 0 + 2]

    callback = RunCallback([])
    pad.fit(pad.model(loss=two_losses), callback, epochs=1)
    for prefix in ("train/", "train/epoch_", "eval/"):
        assert [values(prefix + name)[0] for name in ("loss_0", "loss_1", "loss")] == [1, 2, 3]


def test_the_rate_is_the_one_that_the_batch_used():
    callback = RunCallback([])
    pad.fit(pad.model(paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)), callback, epochs=1)
    assert values("train/lr") == [1, 0.5, 0.25]
    assert only_run().hparams["fit"]["optimizer"]["scheduler"]["gamma"] == 0.5


def test_no_key_of_another_model_appears():
    pad.fit(pad.model())
    callback = RunCallback([])
    pad.fit(pad.model(metrics=False), callback)
    assert not [key for key in only_run().metrics if "acc" in key]


def test_evaluate_and_predict_work_alone():
    model = pad.model()
    with RunCallback([]) as callback:
        model.evaluate(pad.Data(), batch_size=4, verbose=0, callbacks=[callback])
        inputs = paddle.io.TensorDataset([paddle.to_tensor(pad.Data().inputs)])
        model.predict(inputs, batch_size=4, verbose=0, callbacks=[callback])
    assert only_run().metrics["eval/loss"] == [(0, pytest.approx(pad.mean_loss(model, pad.Data())))]
    assert values("predict/samples") == [10]


def test_the_optimizer_and_the_size_are_hyperparameters():
    callback = RunCallback([])
    pad.fit(pad.model(), callback)
    fit = only_run().hparams["fit"]
    wanted = {"name": "Momentum", "learning_rate": 0.1, "momentum": 0.8, "weight_decay": 0.01}
    assert fit["optimizer"].items() >= wanted.items()
    assert fit["parameters"] == 6


@pytest.mark.parametrize("after", [0.5, paddle.optimizer.lr.ExponentialDecay(0.5, 0.9)])
def test_how_a_fit_trains_is_in_the_hyperparameters(after):
    model = pad.model(paddle.optimizer.lr.LinearWarmup(after, 4, 0.0, 0.5))
    loss = paddle.nn.CrossEntropyLoss(ignore_index=7)
    model.prepare(model._optimizer, loss, amp_configs="O1")
    pad.fit(model, RunCallback([]), batch_size=3, accumulate_grad_batches=2)
    fit = only_run().hparams["fit"]
    assert (fit["batch_size"], fit["accumulate_grad_batches"], fit["amp_level"]) == (3, 2, "O1")
    assert fit["loss"].items() >= {"name": "CrossEntropyLoss", "ignore_index": 7}.items()
    assert fit["optimizer"]["learning_rate"] == 0.5


def test_log_model_uploads_best_and_final_and_restores_save(project):
    model = pad.model()
    with RunCallback("clearml", project=project, log_model=True) as callback:
        pad.fit(model, callback, paddle.callbacks.EarlyStopping("loss", verbose=0), save_dir="out")

    seen = trackers.CLEARML.read(project)
    for alias, name in (("best", "best_model"), ("latest", "final")):
        files = {path.name: path.read_bytes() for path in Path("out").glob(f"{name}.*")}
        assert len(files) == 2
        assert seen.model(alias).files == files
    assert "save" not in vars(model)


def test_log_model_all_uploads_each_save():
    callback = RunCallback([], log_model="all")
    pad.fit(pad.model(), callback, save_dir="out")
    assert [(c.name, c.step) for c in only_run().checkpoints] == [("0", 3), ("1", 6), ("final", 6)]


def test_a_save_waits_for_the_copy_of_the_files_that_it_overwrites(monkeypatch):
    class Saving(paddle.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.save("model")
            saved.append(Path("model.pdparams").read_bytes())
            paddle.save({"slim": 1}, "model.pdparams") if epoch else None

    saved, copied = [], slow_copies(monkeypatch, lambda: time.sleep(0.2))
    with RunCallback("clearml", log_model="all", delivery="later") as callback:
        pad.fit(pad.model(), callback, Saving())
        Path("model.pdparams").write_text("the script's own")
    copies = [callback.run.dir / "staged" / c.id / "model.pdparams" for c in only_run().checkpoints]
    assert [path.read_bytes() for path in copies] == saved
    assert (len(set(saved)), len(copied)) == (2, 4)


def test_with_records_a_failure():
    def broken(outputs, labels):
        raise RuntimeError("planned")

    with pytest.raises(RuntimeError, match="planned"), RunCallback([]) as callback:
        pad.fit(pad.model(loss=broken), callback)
    assert only_run().status == "failed"


@pytest.mark.parametrize(
    ("error", "status"), [("KeyError", "failed"), ("KeyboardInterrupt", "interrupted")]
)
def test_an_uncaught_exception_is_recorded(error, status):
    source = f"""
        from runcast.callbacks.paddle import RunCallback
        from support import pad

        def broken(outputs, labels):
            raise {error}

        pad.fit(pad.model(loss=broken), RunCallback([]))
    """
    assert python(script(source), code=None).returncode != 0
    assert only_run().status == status


def test_the_monitors_set_the_goals():
    stopping = paddle.callbacks.EarlyStopping("acc", patience=9, save_best_model=False, verbose=0)
    with RunCallback([]) as callback:
        pad.fit(pad.model(), callback, stopping, ours.ModelCheckpoint(monitor="loss"), epochs=3)
    summary = only_run().summary
    assert summary["best/eval/loss"] == min(values("eval/loss")) < max(values("eval/loss"))
    assert summary["best/eval/acc"] == max(values("eval/acc"))


def test_an_attached_callback_adds_a_test_to_the_training():
    with RunCallback([], id="train") as callback:
        pad.fit(model := pad.model(), callback)
    with RunCallback(id="train", attach=True) as evaluator:
        model.evaluate(pad.Data(), verbose=0, callbacks=[evaluator])
    data = only_run()
    assert ([step for step, _ in data.metrics["test/acc"]], data.status) == ([6], "finished")
