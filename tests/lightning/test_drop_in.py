"""Changing the import of Lightning's own loggers is enough."""

import inspect
from pathlib import Path

import lightning.fabric.loggers as fabric_stock
import lightning.pytorch.loggers as stock
import lightning_fabric.loggers as other_fabric_stock
import numpy as np
import pytest
import pytorch_lightning.loggers as other_stock
import torch

from runcast import RuncastWarning
from runcast.callbacks import lightning as ours
from support import lit, trackers
from support.processes import only_run
from support.trackers.tensorboard import read_folder

IMAGE = np.full((4, 4, 3), 9, np.uint8)


def names(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("kind", ["WandbLogger", "TensorBoardLogger"])
def test_every_method_takes_the_same_arguments(kind):
    theirs, mine = getattr(stock, kind), getattr(ours, kind)
    for name, method in inspect.getmembers(theirs, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            assert names(getattr(mine, name))[: len(names(method))] == names(method), name


@pytest.mark.parametrize("subclass", [lambda kind: kind, lambda kind: type("Mine", (kind,), {})])
def test_a_logger_passes_only_for_a_class_whose_experiment_it_stands_in_for(subclass):
    tensorboards = [
        p.TensorBoardLogger for p in (stock, other_stock, fabric_stock, other_fabric_stock)
    ]
    wandbs = [stock.WandbLogger, other_stock.WandbLogger]
    classes = [*tensorboards, *wandbs, stock.CSVLogger, other_stock.CSVLogger]
    expected = {
        ours.TensorBoardLogger: tensorboards,
        ours.RunLogger: tensorboards,
        ours.VisualDLLogger: tensorboards,
        ours.WandbLogger: wandbs,
        ours.ClearMLLogger: [],
    }
    for kind, passes_for in expected.items():
        logger = subclass(kind)()
        assert [other for other in classes if isinstance(logger, other)] == passes_for, kind
        assert lit.trainer(logger).log_dir == str(logger.run.dir)
    assert lit.trainer(stock.WandbLogger(save_dir="theirs")).log_dir == "theirs"


@pytest.mark.parametrize("kind", [ours.TensorBoardLogger, ours.RunLogger])
def test_a_graph_with_no_example_input_warns(kind):
    with pytest.warns(UserWarning, match="example_input_array"):
        lit.trainer(kind(log_graph=True), max_epochs=1).fit(lit.Model())


def test_the_wandb_loggers_own_methods(project):
    import wandb

    logger = ours.WandbLogger(
        "name", "runs", project=project, config={"a": 1}, tags=["t"], resume="allow"
    )
    logger.experiment.config.update({"b": 2})
    logger.log_image("images", [IMAGE, torch.zeros(3, 2, 2)], 1, caption=["x", "y"])
    logger.log_table("table", columns=["n"], data=[[1]], step=1)
    logger.log_text("text", columns=["said"], data=[["hi"]], step=1)
    logger.log_audio("audio", [np.zeros(4)], 1, sample_rate=[8000])
    logger.log_video("video", [np.zeros((2, 3, 4, 4), np.uint8)], 1, fps=[2], format=["gif"])
    logger.log_metrics({"own": wandb.Image(IMAGE), "x": 1}, 2)
    logger.watch(torch.nn.Linear(1, 1), log_graph=False)
    logger.run.finish()

    seen = trackers.WANDB.read(project)
    assert (seen.name, seen.tags, seen.hparams) == ("name", ["t"], {"a": 1, "b": 2})
    assert {key: step for key, [(step, _)] in seen.images.items()} == {
        "images/0": 1,
        "images/1": 1,
        "own": 2,
    }
    assert seen.texts["runcast/captions/images/1"] == [(1, "y")]
    assert seen.tables == {"table": [(1, [["n"], [1]])], "text": [(1, [["said"], ["hi"]])]}
    assert (list(seen.audio), list(seen.videos), seen.scalars) == (
        ["audio"],
        ["video"],
        {"x": [(2, 1)]},
    )


def test_artifacts_come_back_by_their_checkpoint_name(project):
    logger = ours.WandbLogger(project=project, log_model=True, checkpoint_name="net")
    lit.trainer(logger, max_epochs=1).fit(lit.Model())
    logger.run.finish()

    name = f"lab/{project}/net:latest"
    folder = ours.WandbLogger.download_artifact(name, "downloads")
    assert [path.name for path in Path(folder).iterdir()] == ["model.ckpt"]
    assert lit.Model.load_from_checkpoint(Path(folder) / "model.ckpt").hparams.lr == 0.1
    user = ours.WandbLogger(project=project)
    assert user.use_artifact(name).metadata["step"] == 4
    user.run.finish()


def test_a_given_experiment_is_reported_into(project):
    import wandb

    with wandb.init(project=project, dir=Path.cwd(), name="own", reinit="create_new") as own:
        logger = ours.WandbLogger(experiment=own)
        logger.log_metrics({"x": 1}, 0)
        logger.run.finish()
    assert (trackers.WANDB.read(project).name, trackers.WANDB.read(project).steps("x")) == (
        "own",
        [0],
    )


def test_a_disabled_wandb_logger_takes_anything():
    logger = ours.WandbLogger(mode="disabled")
    logger.experiment.config.update({"a": 1})
    logger.log_metrics({"x": 1})
    assert not list(Path().rglob("wandb"))


@pytest.mark.parametrize("callbacks", [list, lambda: [ours.ResumeRun()]])
def test_the_tensorboard_logger_logs_the_graph_once(callbacks):
    logger, model = ours.TensorBoardLogger("logs", "exp", 3, log_graph=True), lit.Model()
    model.example_input_array = torch.ones(1, 2)
    trainer = lit.trainer(logger, callbacks=callbacks())
    trainer.fit(model)
    trainer.test(model, lit.loader())
    logger.run.finish()

    seen = read_folder(Path("logs/exp/version_3"))
    assert (seen.graph["layer"], len(seen.texts["graph"])) == (["input"], 1)
    assert "hp_metric" not in seen.scalars


def test_experiment_calls_reach_every_tracker(project):
    class Model(lit.Model):
        def on_train_end(self):
            self.logger.experiment.add_image("image", IMAGE, self.global_step, dataformats="HWC")
            self.logger.experiment.close()

    logger = ours.RunLogger(trackers.NAMES, project=project)
    lit.trainer(logger, max_epochs=1).fit(Model())
    assert only_run(project).status == "running"
    logger.run.finish()
    for tracker in trackers.FOUR:
        np.testing.assert_equal(tracker.read(project).images["image"], [(4, IMAGE)])


def test_watch_and_the_sdks_own_functions_work_and_merge_no_runs(project):
    import wandb

    for _ in range(2):
        logger, model = ours.WandbLogger(project=project), lit.Model()
        logger.watch(model, log_freq=1, log_graph=False)
        lit.trainer(logger, max_epochs=1).fit(model)
        wandb.log({"own": 1})
    wandb.finish()
    logger.run.finish()

    first, second = trackers.WANDB.runs(project)
    assert second.steps("mark") == [0, 1, 2, 3]
    assert [key for key in second.histograms if key.endswith("layer.weight")]
    assert "own" in second.scalars
    assert first.name != second.name


def test_experiment_stops_no_training_where_the_sdks_object_is_not_to_be_had():
    logger = ours.WandbLogger(delivery="later")
    logger.experiment.log({"x": 1, "trainer/global_step": 5})
    logger.experiment.config.update({"a": 1})
    with pytest.warns(RuncastWarning, match="do nothing, except `log`"):
        logger.experiment.alert("title", "text")
    assert (only_run().metrics, only_run().hparams) == ({"x": [(5, 1)]}, {"a": 1})
