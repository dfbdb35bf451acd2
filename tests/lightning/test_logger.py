import csv
from collections import defaultdict
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, Logger

import runcast
from runcast.callbacks import lightning as ours
from runcast.callbacks.lightning import RunLogger
from support import lit, trackers
from support.processes import only_run, python, script


def test_every_tracker_shows_what_the_csv_logger_saw(project):
    logger, reference = RunLogger(trackers.NAMES, project=project), CSVLogger("csv")
    trainer = lit.trainer([logger, reference], callbacks=[LearningRateMonitor()])
    trainer.fit(lit.Model(), lit.loader(), lit.loader())
    trainer.test(trainer.lightning_module, lit.loader())
    logger.run.finish()

    expected = defaultdict(dict)
    for row in csv.DictReader(Path(reference.log_dir, "metrics.csv").read_text().splitlines()):
        for key in row.keys() - {"step"}:
            if row[key]:
                expected[key][int(row["step"])] = pytest.approx(float(row[key]))
    assert {"train/loss_step", "train/loss_epoch", "score", "test/score", "lr-SGD"} < set(expected)
    for tracker in trackers.FOUR:
        seen = tracker.read(project)
        assert {key: dict(points) for key, points in seen.scalars.items()} == expected
        assert seen.steps("train/loss_step") == list(range(8))
        assert seen.hparams["lr"] == 0.1


@pytest.mark.parametrize(
    ("kind", "tracker"),
    [
        (ours.ClearMLLogger, trackers.CLEARML),
        (ours.VisualDLLogger, trackers.VISUALDL),
        (ours.WandbLogger, trackers.WANDB),
        (ours.TensorBoardLogger, trackers.TENSORBOARD),
    ],
)
def test_each_single_logger_keeps_fit_validate_and_test_in_one_run(kind, tracker, project):
    logger = kind(project=project, dir="runs")
    assert isinstance(logger, Logger)
    trainer, model = lit.trainer(logger, max_epochs=1), lit.Model()
    trainer.fit(model)
    trainer.validate(model, lit.loader())
    trainer.test(model, lit.loader())
    logger.run.finish()

    seen = tracker.read(project)
    assert (seen.steps("mark"), seen.steps("score"), seen.steps("test/score")) == (
        [0, 1, 2, 3],
        [4],
        [4],
    )
    assert list(logger.run.dir.glob("checkpoints/*.ckpt"))


def test_reading_experiment_opens_nothing():
    for logger in (RunLogger([]), ours.WandbLogger(), ours.ClearMLLogger()):
        assert logger.experiment is not None
    assert list(Path().iterdir()) == []


def test_fabric_needs_no_step_and_no_finalize():
    logger = RunLogger([])
    fabric = lightning.Fabric(accelerator="cpu", loggers=logger)
    for value in range(3):
        fabric.log("a", torch.tensor(value))
        fabric.log_dict({"b": value})
    points = [(0, 0), (1, 1), (2, 2)]
    assert only_run().metrics == {"a": points, "b": points}


def test_the_other_package_name_works_too():
    import pytorch_lightning

    class Model(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            self.log("x", 1.0)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    logger = RunLogger([], log_model=True)
    assert isinstance(logger, pytorch_lightning.loggers.Logger)
    options = {
        "max_epochs": 1,
        "log_every_n_steps": 1,
        "callbacks": [ours.ResumeRun()],
        **lit.QUIET,
    }
    pytorch_lightning.Trainer(logger=logger, **options).fit(Model(), lit.loader())
    assert (len(only_run().metrics["x"]), len(only_run().checkpoints)) == (4, 1)


def test_a_cli_config_can_be_run_twice():
    Path("config.yaml").write_text("""
        trainer:
          max_epochs: 1
          log_every_n_steps: 1
          logger:
            - class_path: runcast.callbacks.lightning.RunLogger
              init_args: {backends: [visualdl], project: cli, tags: [a], log_model: all}
            - class_path: runcast.callbacks.lightning.WandbLogger
              init_args: {project: second, offline: true, dir: runs}
            - class_path: runcast.callbacks.lightning.ClearMLLogger
              init_args: {project: third, offline: true}
          callbacks: [runcast.callbacks.lightning.ResumeRun]
    """)
    source = """
        from lightning.pytorch.cli import LightningCLI
        from support.lit import Model
        LightningCLI(Model)
    """
    for _ in range(2):
        python(script(source), "fit", "--config", "config.yaml")

    assert [seen.steps("mark") for seen in trackers.VISUALDL.runs("cli")] == [[0, 1, 2, 3]] * 2
    assert len(list(Path("runs").glob("cli/*/config.yaml"))) == 2
    assert len(trackers.WANDB_OFFLINE.runs("second")) == 2


def test_a_failed_fit_is_recorded_as_one():
    class Broken(lit.Model):
        def on_train_epoch_end(self):
            raise RuntimeError("planned")

    logger = RunLogger([])
    with pytest.raises(RuntimeError, match="planned"):
        lit.trainer(logger).fit(Broken())
    assert only_run().status == "failed"


def test_a_given_run_is_used_and_left_open():
    with runcast.Run([]) as run:
        lit.trainer(RunLogger(run=run, prefix="fold1"), max_epochs=1).fit(lit.Model())
        assert (only_run().status, len(only_run().metrics["fold1-mark"])) == ("running", 4)
    with pytest.raises(ValueError, match="Give project to the Run"):
        RunLogger(run=run, project="other")


def fit_with_checkpoints(logger, *callbacks):
    callbacks = callbacks or [ModelCheckpoint(monitor="score", save_last=True)]
    trainer = lit.trainer(logger, max_epochs=3, callbacks=list(callbacks))
    trainer.fit(lit.Model(), lit.loader(), lit.loader())
    logger.run.finish()
    return callbacks[0]


def test_log_model_uploads_the_best_and_the_last(project):
    callback = fit_with_checkpoints(
        RunLogger(["wandb", "clearml"], project=project, log_model=True)
    )

    best, last = Path(callback.best_model_path), Path(callback.last_model_path)
    for tracker in (trackers.WANDB, trackers.CLEARML):
        seen = tracker.read(project)
        assert seen.model("best").files == {best.name: best.read_bytes()}
        assert (seen.model("best").metadata["score"], seen.model("best").metadata["step"]) == (1, 8)
        assert seen.model("latest").files == {last.name: last.read_bytes()}
        assert len(seen.models) == 2


@pytest.mark.parametrize(("log_model", "upload"), [("all", True), ("reference", False)])
def test_log_model_can_take_each_save(log_model, upload):
    fit_with_checkpoints(RunLogger([], log_model=log_model), ModelCheckpoint())
    assert [(c.step, c.upload) for c in only_run().checkpoints] == [(s, upload) for s in (4, 8, 12)]


def test_each_model_checkpoint_has_its_own_best():
    callbacks = [ModelCheckpoint(monitor=key, filename=key) for key in ("score", "other")]
    fit_with_checkpoints(RunLogger([], log_model=True), *callbacks)
    steps = {alias: c.step for c in only_run().checkpoints for alias in c.aliases}
    assert (steps["best"], steps["best-score"], steps["best-other"]) == (8, 8, 4)


def test_the_monitors_set_the_goals():
    logger = RunLogger([], prefix="m")
    callbacks = [ModelCheckpoint(monitor="score"), EarlyStopping("other", mode="max", patience=9)]
    callbacks += [
        ModelCheckpoint(monitor="train/loss"),
        ModelCheckpoint(monitor="step", mode="max"),
    ]
    lit.trainer(logger, callbacks=callbacks, max_epochs=4).fit(
        lit.Model(), lit.loader(), lit.loader()
    )
    data = runcast.read(logger.run.dir)
    best = {key for key in data.summary if key.startswith("best/")}
    assert best == {"best/m-score", "best/m-other", "best/m-train/loss_epoch"}
    found = data.best("m-score")
    assert (found.value, found.metrics["m-epoch"], data.best("m-other").value) == (1, 1, -1)


def test_lightning_is_patched_only_while_a_logger_lives():
    source = """
        import gc, lightning
        stock = vars(lightning.Trainer)["log_dir"]
        from runcast.callbacks.lightning import RunLogger
        print(vars(lightning.Trainer)["log_dir"] is stock)
        logger = RunLogger([])
        print(lightning.Trainer(logger=logger).log_dir == logger.log_dir)
        del logger
        gc.collect()
        print(vars(lightning.Trainer)["log_dir"] is stock)
    """
    assert python(script(source)).stdout.split() == ["True"] * 3
