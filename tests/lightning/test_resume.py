import json
import signal
from pathlib import Path

import lightning
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

import runcast
from runcast.callbacks.lightning import ResumeRun, RunLogger
from support import lit, trackers
from support.processes import TESTS, only_run, python

JOB = TESTS / "support" / "lit.py"

needs_2_5 = pytest.mark.skipif(
    lightning.__version__.startswith("2.4."),
    reason="Lightning 2.4 repeats a mid-epoch step, and loads callbacks' state only for a fit",
)


def fit(epochs, *callbacks, ckpt_path=None, resume=True, mark=1, **options):
    logger = RunLogger([], **options)
    trainer = lit.trainer(
        logger, max_epochs=epochs, callbacks=[ResumeRun(resume=resume), *callbacks]
    )
    trainer.fit(lit.Model(mark=mark), lit.loader(), lit.loader(), ckpt_path=ckpt_path)
    logger.run.finish()
    return logger.run


def test_a_killed_job_resumes_into_one_clean_curve(project):
    job = (
        JOB,
        "--resumable",
        "--batches=110",
        '--trainer={"max_epochs": 3, "limit_train_batches": 100}',
    )
    python(*job, "--signal=SIGKILL", "--at=212", code=-signal.SIGKILL, RUNCAST_PROJECT=project)
    assert only_run(project).last_step == 211
    [checkpoint] = Path("runs").rglob("*step=200.ckpt")
    python(*job, "--mark=2", f"--ckpt={checkpoint}", RUNCAST_PROJECT=project)

    expected = [(step, 1 if step < 200 else 2) for step in range(300)]
    assert only_run(project).metrics["mark"] == expected
    for tracker in (trackers.VISUALDL, trackers.TENSORBOARD, trackers.CLEARML):
        assert tracker.read(project).scalars["mark"] == expected
    assert set(trackers.WANDB.read(project).scalars["mark"]) >= set(expected)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_all_ranks_resume_into_the_checkpoints_run(strategy):
    run = fit(2, ModelCheckpoint(save_top_k=-1))
    trainer = json.dumps({"strategy": strategy, "devices": 2})
    [checkpoint] = run.dir.rglob("*step=4.ckpt")
    python(
        JOB,
        "--backends=tensorboard",
        "--resumable",
        "--batches=8",
        "--mark=2",
        f"--ckpt={checkpoint}",
        f"--trainer={trainer}",
    )

    assert only_run().metrics["mark"] == [(step, 1 + step // 4) for step in range(8)]
    for rank in range(2):
        assert json.loads(Path(f"rank{rank}.json").read_text()) == [run.id, str(checkpoint.parent)]


def test_model_checkpoint_keeps_its_folder_best_score_and_top_k():
    first, second = (ModelCheckpoint(monitor="score", save_top_k=2, save_last=True) for _ in "12")
    run = fit(3, first)
    assert fit(4, second, ckpt_path=first.last_model_path).id == run.id == only_run().id
    assert (second.dirpath, second.best_model_path) == (first.dirpath, first.best_model_path)
    assert sorted(second.best_k_models.values()) == [1, 2]
    assert [step for step, _ in only_run().metrics["score"]] == [3, 7, 11, 15]


@needs_2_5
def test_a_checkpoint_from_mid_epoch_leaves_no_gap_and_no_double():
    run = fit(2, ModelCheckpoint(every_n_train_steps=3, save_top_k=-1))
    fit(2, ckpt_path=next(run.dir.rglob("*step=6.ckpt")), mark=2)
    steps, marks = zip(*only_run().metrics["mark"], strict=True)
    assert (steps, marks[-1]) == (tuple(range(len(steps))), 2)


@pytest.mark.parametrize("options", [{"resume": False}, {"id": "mine"}, {"project": "other"}])
def test_fine_tuning_can_start_a_run_of_its_own(options):
    callback = ModelCheckpoint()
    original = fit(1, callback)
    tuned = fit(2, ckpt_path=callback.best_model_path, **options)
    assert tuned.dir != original.dir
    assert [runcast.read(run.dir).last_step for run in (original, tuned)] == [3, 7]


@needs_2_5
def test_testing_from_an_earlier_checkpoint_rewinds_nothing():
    run = fit(2, ModelCheckpoint(save_top_k=-1))
    trainer = lit.trainer(RunLogger([]), callbacks=[ResumeRun()])
    trainer.test(lit.Model(), lit.loader(), ckpt_path=next(run.dir.rglob("*step=4.ckpt")))
    assert len(only_run().metrics["mark"]) == 8
    assert len(only_run().metrics["test/score"]) == 1


def test_a_slurm_jobs_id_alone_continues_nothing(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert fit(1).id != fit(1).id


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", None), ("SIGINT", 1)])
def test_a_signal_goes_through_lightnings_handler_and_interrupts_the_run(name, code):
    result = python(JOB, "--backends=tensorboard", f"--signal={name}", "--at=2", code=code)
    assert (
        "Received SIGTERM" if name == "SIGTERM" else "Detected KeyboardInterrupt"
    ) in result.stderr
    assert only_run().status == "interrupted"
    assert only_run().last_step < 4


class OwnAxis(lit.Model):
    def training_step(self, batch):
        self.log("step", 100.0 * self.global_step)
        return super().training_step(batch)


class LongValidation(lit.Model):
    def validation_step(self, batch):
        self.log("each", 1.0, on_step=True, on_epoch=False)


@pytest.mark.parametrize(("kind", "unit"), [(OwnAxis, 100), (LongValidation, 1)])
def test_a_resume_erases_nothing_from_before_the_checkpoint(kind, unit):
    for epochs, pattern in ((3, "none"), (4, "epoch=1-*.ckpt")):
        logger, callbacks = RunLogger([]), [ResumeRun(), ModelCheckpoint(save_top_k=-1)]
        trainer = lit.trainer(logger, max_epochs=epochs, callbacks=callbacks)
        trainer.fit(
            kind(), lit.loader(), lit.loader(6), ckpt_path=next(Path().rglob(pattern), None)
        )
        logger.run.finish()
    metrics = only_run().metrics
    assert [step for step, _ in metrics["mark"]] == [unit * step for step in range(16)]
    assert kind is OwnAxis or len(metrics["each"]) == 24


def test_hyperparameters_from_before_the_trainer_leave_no_stray_run():
    callback = ModelCheckpoint()
    fit(1, callback)
    logger = RunLogger([])
    logger.log_hyperparams({"early": 1})
    lit.trainer(logger, callbacks=[ResumeRun()]).fit(
        lit.Model(), ckpt_path=callback.best_model_path
    )
    assert only_run().hparams["early"] == 1


def test_starting_again_under_the_same_id_warns():
    fit(1, id="same")
    with pytest.warns(runcast.RuncastWarning, match="at step 0.*reached step 3.*ResumeRun"):
        fit(1, id="same")


@needs_2_5
def test_evaluating_a_failed_run_leaves_it_failed():
    class Crash(lit.Model):
        def on_train_end(self):
            raise RuntimeError("planned")

    with pytest.raises(RuntimeError, match="planned"):
        lit.trainer(RunLogger([]), callbacks=[ResumeRun()]).fit(Crash())
    logger = RunLogger([])
    trainer = lit.trainer(logger, callbacks=[ResumeRun()])
    trainer.test(lit.Model(), lit.loader(), ckpt_path=next(Path().rglob("*.ckpt")))
    logger.run.finish()
    assert only_run().status == "failed"


@pytest.mark.parametrize(("first", "uploads"), [(True, 3), (False, 2)])
def test_a_resume_uploads_the_earlier_best_only_if_it_is_missing(first, uploads):
    saves = [ModelCheckpoint(monitor="score", save_last=True) for _ in "12"]
    fit(3, saves[0], log_model=first)
    fit(4, saves[1], ckpt_path=saves[0].last_model_path, log_model=True)
    logged = only_run().checkpoints
    assert ([c.step for c in logged if "best" in c.aliases], len(logged)) == ([8], uploads)
