"""Nothing is guessed of a step or a resume."""

from pathlib import Path

import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import runcast
from runcast.adapter import Adapter
from runcast.callbacks import lightning as ours
from runcast.callbacks.lightning import ResumeRun, RunLogger
from runcast.events import Media
from support import lit
from support.commands import command
from support.processes import only_run

IMAGE = np.zeros((3, 4, 4), np.uint8)


def steps_of(run, key):
    run.flush()
    return [e.step for e in Adapter(run=run).history() if isinstance(e, Media) and e.key == key]


def test_a_step_that_the_user_gave_is_not_moved():
    class Model(lit.Model):
        def on_validation_epoch_end(self):
            epoch = self.current_epoch
            self.logger.log_metrics({"v": 1, "epoch": epoch}, step=epoch)

    logger = RunLogger([])
    trainer = lit.trainer(logger, max_epochs=3, num_sanity_val_steps=0)
    trainer.fit(Model(), lit.loader(), lit.loader())
    lit.trainer(logger).validate(Model(), lit.loader())
    assert [step for step, _ in only_run().metrics["v"]] == [0, 1, 2, 0]


def test_what_has_no_step_goes_to_the_trainers_and_not_to_the_validation_counter():
    class Model(lit.Model):
        def validation_step(self, batch):
            self.log("each", 1.0, on_step=True, on_epoch=False)

        def on_validation_epoch_end(self):
            self.logger.experiment.add_image("valid", IMAGE)
            self.logger.log_metrics({"number": 1})

        def on_train_epoch_end(self):
            self.logger.run.log_text("epoch", "done")

    logger = RunLogger([])
    lit.trainer(logger, num_sanity_val_steps=0).fit(Model(), lit.loader(), lit.loader(10))
    logger.experiment.add_image("after", IMAGE)
    assert only_run().metrics["each"][-1][0] == 19
    assert only_run().metrics["number"] == [(3, 1), (7, 1)]
    steps = [steps_of(logger.run, key) for key in ("valid", "epoch", "after")]
    assert steps == [[3, 7], [3, 7], [7]]


@pytest.mark.parametrize("method", ["lr_find", "scale_batch_size"])
def test_the_tuner_is_no_resume(method):
    logger, model = RunLogger([]), lit.Model()
    model.batch_size, model.val_dataloader = 2, lit.loader
    trainer = lit.trainer(logger, max_epochs=1, callbacks=[ResumeRun()])
    limit = {"num_training": 3} if method == "lr_find" else {"max_trials": 1}
    getattr(Tuner(trainer), method)(model, **limit)
    logger.experiment.add_image("plot", IMAGE, 0)
    trainer.fit(model)
    assert steps_of(logger.run, "plot") == [0]


@pytest.mark.parametrize("logger", [lambda: False, lambda: CSVLogger("csv")], ids=["off", "csv"])
def test_the_callbacks_do_nothing_with_one_notice_when_the_logger_is_off(logger, recwarn):
    callbacks = [ResumeRun(), ours.LogHistograms(1), ours.LogSamples(pytest.fail)]
    trainer = lit.trainer(logger(), max_epochs=1, callbacks=callbacks)
    trainer.fit(lit.Model())
    trainer.test(lit.Model(), lit.loader(), ckpt_path="best")
    [notice] = [w for w in recwarn if w.category is runcast.RuncastWarning]
    assert "do nothing" in str(notice.message)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "loggers",
    [
        lambda top: [RunLogger([], dir=top)],
        lambda top: [RunLogger([], dir=top, id="fixed")],
        lambda top: [ours.WandbLogger(save_dir=top, mode="disabled"), ours.TensorBoardLogger(top)],
    ],
    ids=["new id", "fixed id", "two loggers"],
)
def test_a_job_that_resumes_into_a_new_output_folder_is_one_run_to_ls(loggers):
    last = None
    for epochs in (1, 2):
        top = f"outputs/{epochs}"
        callbacks = [ResumeRun(), saving := ModelCheckpoint(f"{top}/checkpoints")]
        trainer = lit.trainer(loggers(top), max_epochs=epochs, callbacks=callbacks)
        for logger in trainer.loggers:
            logger.log_hyperparams({"epochs": epochs})
        trainer.fit(lit.Model(), lit.loader(), lit.loader(), ckpt_path=last)
        for logger in trainer.loggers:
            logger.run.finish()
        last = saving.best_model_path

    [job] = command("ls", "outputs", "--best=score", "--mode=min")
    assert (job["last_step"], job["value"]) == (7, 1)
    assert [job["dir"], *job["companions"]] == [str(logger.run.dir) for logger in trainer.loggers]
    assert list(job["trackers"]) == ["tensorboard"] * len(job["companions"])
