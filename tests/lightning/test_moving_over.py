"""A script for Lightning's `WandbLogger` needs one changed line to use `RunLogger`."""

import gc
import inspect
import wave
from pathlib import Path

import lightning
import lightning.pytorch.loggers as stock
import numpy as np
import pytest
import torch
from lightning.pytorch.tuner import Tuner

from runcast import RuncastWarning
from runcast.callbacks.lightning import RunLogger, WandbLogger
from support import lit, trackers
from support.processes import only_run

IMAGE = np.full((4, 4, 3), 9, np.uint8)


class Model(lit.Model):
    def on_train_batch_end(self, *args):
        self.logger.run.log_image("by_run", IMAGE)
        self.logger.log_image("by_logger", [IMAGE], caption=["grey"])


@pytest.mark.parametrize(
    "name", ["log_image", "log_audio", "log_video", "log_table", "log_text", "watch"]
)
def test_the_signatures_are_those_of_the_wandb_logger(name):
    def described(kind):
        parameters = inspect.signature(getattr(kind, name)).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]

    assert described(RunLogger) == described(stock.WandbLogger)


def test_media_reach_a_tracker_that_is_not_wandb():
    logger = RunLogger("tensorboard")
    lit.trainer(logger, max_epochs=1).fit(Model())
    box = {"position": {"minX": 0.25, "minY": 0, "maxX": 1, "maxY": 0.5}, "class_id": 1}
    boxes = {"found": {"box_data": [box], "class_labels": {1: "cat"}}}
    logger.log_image("boxed", [IMAGE], 3, boxes=[boxes])
    logger.log_text("words", columns=["in", "out"], data=[["a", "b"]], step=3)
    logger.log_audio("sound", [np.zeros(80)], 3, sample_rate=[8000])
    logger.run.finish()

    images, data = trackers.TENSORBOARD.read("default").images, only_run()
    np.testing.assert_equal(images["by_logger"], [(step, IMAGE) for step in range(4)])
    assert data.media["boxed"][0].layers[0]["boxes"][0]["points"][0] == [1, 0]
    assert data.media["words"][0].columns == ["in", "out"]
    with wave.open(str(data.dir / data.media["sound"][0].file)) as sound:
        assert sound.getframerate() == 8000


def test_fast_dev_run_logs_nothing_and_raises_nothing():
    trainer = lit.trainer(RunLogger("tensorboard"), fast_dev_run=True)
    gc.collect()  # Nothing refers to our logger any more.
    trainer.fit(Model())
    assert trainer.global_step == 1
    assert list(Path().iterdir()) == []


def test_the_tuner_logs_no_media():
    trainer, model = lit.trainer(RunLogger([]), max_epochs=1), Model()
    Tuner(trainer).lr_find(model, num_training=3, update_attr=False)
    trainer.fit(model)
    trainer.logger.run.finish()
    assert [event.step for event in only_run().media["by_run"]] == [0, 1, 2, 3]


def test_watch_logs_gradients_and_the_graph():
    logger, model = RunLogger([]), lit.Model()
    model.example_input_array = torch.ones(1, 2)
    logger.watch(model, log_freq=4)
    trainer = lit.trainer(logger)
    callbacks = list(trainer.callbacks)
    trainer.fit(model)
    logger.run.finish()
    assert {key: [event.step for event in events] for key, events in only_run().media.items()} == {
        "graph": [0],
        "gradients/layer.weight": [3, 7],
        "gradients/layer.bias": [3, 7],
    }
    assert [node["name"] for node in only_run().media["graph"][0].nodes][1] == "layer"
    assert trainer.callbacks == callbacks


def test_a_part_can_be_watched_from_inside_the_fit():
    class Watching(lit.Model):
        def on_train_epoch_start(self):
            self.logger.watch(self.layer, "parameters", 4, log_graph=False)

    logger = RunLogger([])
    lit.trainer(logger).fit(Watching())
    logger.run.finish()
    assert list(only_run().media) == ["weights/layer.weight", "weights/layer.bias"]
    assert [step for step, _ in only_run().metrics["weights_norm/layer"]] == [3, 7]


def test_watch_says_what_it_cannot_do():
    logger = RunLogger([])
    with pytest.raises(ValueError, match="parameters"):
        logger.watch(lit.Model(), log="weights")
    logger.watch(lit.Model())
    with pytest.warns(RuncastWarning, match="only in a Trainer's fit"):
        lightning.Fabric(accelerator="cpu", loggers=logger).log("loss", 1)


def test_the_wandb_logger_keeps_the_sdks_watch():
    assert WandbLogger.watch is stock.WandbLogger.watch
