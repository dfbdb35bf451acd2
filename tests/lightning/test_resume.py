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


def fit(epochs, *callbacks, ckpt_path=None, resume=True, mark=1, status="interrupted", **options):
    logger = RunLogger([], **options)
    trainer = lit.trainer(
        logger, max_epochs=epochs, callbacks=[ResumeRun(resume=resume), *callbacks]
    )
    trainer.fit(lit.Model(mark=mark), lit.loader(), lit.loader(), ckpt_path=ckpt_path)
    logger.run.finish(status)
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


@pytest.mark.parametrize(
    ("strategy", "status"),
    [("ddp", "finished"), ("ddp_spawn", "finished"), ("ddp_spawn", "interrupted")],
)
def test_all_ranks_resume_into_one_run(strategy, status):
    run = fit(2, ModelCheckpoint(save_top_k=-1), status=status)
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

    [resumed] = [data for data in runcast.read_runs() if data.hparams["mark"] == 2]
    assert (resumed.id == run.id) == (status == "interrupted")
    assert resumed.metrics["mark"] == [(step, 1 + step // 4) for step in range(8)]
    for rank in range(2):
        place = [resumed.id, str(resumed.dir / "checkpoints")]
        assert json.loads(Path(f"rank{rank}.json").read_text()) == place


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
        logger.run.finish("interrupted")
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


def bytes_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.ckpt")}


@pytest.mark.parametrize("dirpath", [None, "shared"])
@pytest.mark.parametrize("is_logger_reused", [False, True])
def test_branching_from_a_finished_fit_leaves_it_whole(dirpath, is_logger_reused, capfd):
    def branch(logger, lr, *others, ckpt_path=None):
        saves = ModelCheckpoint(
            dirpath, "best", "score", save_last=True, enable_version_counter=False
        )
        callbacks = [ResumeRun(), saves, ModelCheckpoint(dirpath, save_top_k=-1), *others]
        model = lit.Model(lr, mark=lr, scores=(3, 2, 1) if lr == 1 else (9, 8, 7))
        lit.trainer(logger, max_epochs=3, callbacks=callbacks).fit(
            model, lit.loader(), lit.loader(), ckpt_path=ckpt_path
        )
        return logger.run.dir, saves

    logger = RunLogger([], name="first", log_model=True)
    first, saves = branch(logger, 1)  # Its run is still open.
    files, [start] = bytes_in(saves.dirpath), Path(saves.dirpath).glob("epoch=0*")
    before = runcast.read(first)
    logger = logger if is_logger_reused else RunLogger([], name="second", log_model=True)
    second, own = branch(logger, 0.5, ckpt_path=start)

    after, fork = runcast.read(first), runcast.read(second)
    assert bytes_in(saves.dirpath) == files
    assert (after.metrics, after.hparams) == (before.metrics, before.hparams)
    assert (fork.parent.id, fork.parent.step, fork.hparams["lr"]) == (after.id, 3, 0.5)
    assert fork.name == ("first-fork" if is_logger_reused else "second")
    assert fork.metrics["mark"] == [(step, 1 if step < 4 else 0.5) for step in range(12)]
    assert all(Path(c.location).parent == Path(own.dirpath) for c in fork.checkpoints)
    assert capfd.readouterr().err.count(f"is a fork of {after.id} at step 3") == 1

    logger.run.finish("interrupted")
    [start] = Path(own.dirpath).glob("epoch=1*")
    third, again = branch(RunLogger([]), 0.5, ckpt_path=start)
    assert (third, again.dirpath) == (second, own.dirpath)


@pytest.mark.parametrize("saves_at_epoch_end", [False, True])
def test_a_checkpoint_is_tested_at_its_own_step(saves_at_epoch_end):
    saves = ModelCheckpoint(
        monitor="score", save_top_k=-1, save_on_train_epoch_end=saves_at_epoch_end
    )
    trainer = lit.trainer(logger := RunLogger([]), max_epochs=3, callbacks=[saves])
    trainer.fit(lit.Model(lr=0.5), lit.loader(), lit.loader())
    for path, job in zip(saves.best_k_models, [trainer, lit.trainer(logger), trainer], strict=True):
        job.test(lit.Model(), lit.loader(), ckpt_path=path, verbose=False)
    logger.run.finish()

    data = runcast.read(logger.run.dir)
    assert [step for step, _ in data.metrics["test/score"]] == [3, 7, 11]
    assert (data.hparams["lr"], data.best("score").metrics["test/score"]) == (0.5, 7)


@pytest.mark.parametrize("how", ["name", "fork_from"])
def test_another_training_from_the_last_checkpoint_overwrites_nothing(how):
    def saves():
        return ModelCheckpoint("shared", "best", "score", enable_version_counter=False)

    first = fit(2, saves(), name="first", status="finished")
    files = bytes_in("shared")
    logger = RunLogger([], **{how: "second" if how == "name" else first})
    callbacks = [saves(), *([ResumeRun()] if how == "name" else [])]
    lit.trainer(logger, max_epochs=3, callbacks=callbacks).fit(
        lit.Model(scores=(0,)), lit.loader(), lit.loader(), ckpt_path="shared/best.ckpt"
    )
    assert (bytes_in("shared"), list(bytes_in(f"shared/{logger.run.id}"))) == (files, ["best.ckpt"])
    assert (runcast.read(first.dir).last_step, logger.run.last_step) == (7, 11)


@needs_2_5
def test_later_evaluations_pass_neither_for_the_fit_nor_for_a_fork():
    run = fit(3, saves := ModelCheckpoint(monitor="score"), status="finished")
    trainer = lit.trainer(logger := RunLogger([]), callbacks=[ResumeRun()])
    trainer.validate(lit.Model(scores=(0,)), lit.loader(), saves.best_model_path, verbose=False)
    trainer.test(lit.Model(), lit.loader(), saves.best_model_path, verbose=False)
    logger.run.finish()
    data = runcast.read(run.dir)
    assert (data.best("score").value, data.metrics["validate/score"]) == (1, [(7, 0)])
    fork = runcast.read(fit(3, ckpt_path=saves.best_model_path).dir)
    assert [key for key in fork.metrics if key.startswith(("test", "validate"))] == []


def test_an_attached_logger_tests_a_checkpoint_at_its_step():
    logger = RunLogger([], id="train")
    lit.trainer(logger, callbacks=[ModelCheckpoint(save_top_k=-1)]).fit(lit.Model(), lit.loader())
    logger.run.finish("interrupted")
    first = sorted(logger.run.dir.glob("checkpoints/*"))[0]
    evaluator = RunLogger(id="train", attach=True)
    lit.trainer(evaluator).test(lit.Model(lr=9), lit.loader(), ckpt_path=first, verbose=False)
    evaluator.run.finish()
    data = only_run()
    assert (data.status, data.hparams["lr"]) == ("interrupted", 0.1)
    assert data.metrics["test/score"] == [(3, 7)]


@pytest.mark.parametrize("root", ["saves", "memory://saves"])
def test_checkpoints_go_to_the_trainers_root_also_after_a_resume(root):
    def fit(epochs, path=None, **options):
        logger = RunLogger([], **options)
        job = lit.trainer(logger, max_epochs=epochs, default_root_dir=root, callbacks=[ResumeRun()])
        job.fit(lit.Model(), lit.loader(), ckpt_path=path)
        logger.run.finish("interrupted")
        return job.checkpoint_callback.best_model_path

    first = fit(1)
    folder = f"{root}/default/{only_run().id}/checkpoints"
    assert first.endswith(f"{folder}/epoch=0-step=4.ckpt")
    assert fit(2, first).endswith(f"{folder}/epoch=1-step=8.ckpt")
    assert not (only_run().dir / "checkpoints").exists()
    own = fit(1, dir="runs", project="own")
    assert Path(fit(2, own, project="own")).parent.samefile(only_run("own").dir / "checkpoints")
