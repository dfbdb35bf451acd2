"""Real two-process jobs on the CPU, and resuming."""

import signal

import pytest

from runcast.callbacks.paddle import RunCallback
from support import pad, trackers
from support.processes import TESTS, free_port, only_run, python

JOB = TESTS / "support" / "pad.py"


def launch(*flags, **environ):
    launcher = ("-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
    python(*launcher, f"--master=127.0.0.1:{free_port()}", JOB, *flags, **environ)


def assert_one_run(project):
    assert only_run(project).status == "finished"
    for tracker in trackers.FOUR:
        assert tracker.read(project).steps("train/loss") == [1, 2, 3, 4]
    assert len(trackers.CLEARML.read(project).models) == 1


def test_launch(project):
    launch(RUNCAST_PROJECT=project)
    assert_one_run(project)


def test_spawn(project):
    python(JOB, "--spawn", RUNCAST_PROJECT=project)
    assert_one_run(project)


@pytest.mark.parametrize("is_spawned", [False, True])
def test_another_ranks_exception_comes_first(is_spawned):
    flags = ("--backends=tensorboard", "--fail")
    python(JOB, "--spawn", *flags, code=1) if is_spawned else launch(*flags, code=None)
    data = only_run()
    assert (data.status, data.error.rank, data.error.message) == ("failed", 1, "bad batch")


def test_sync_dist_gives_the_mean_over_all_ranks():
    launch("--backends=tensorboard", "--sync", "--rate=0", "--epochs=1")
    metrics, model = only_run().metrics, pad.model()
    assert metrics["train/epoch_loss"] == [(2, pytest.approx(pad.mean_loss(model, pad.Data(16))))]
    assert metrics["eval/loss"] == [(2, pytest.approx(pad.mean_loss(model, pad.Data())))]


def test_a_callback_on_rank_zero_alone_hangs_nothing():
    launch("--backends=tensorboard", "--zero-only")
    assert only_run().last_step == 4


def test_a_killed_job_resumes_into_one_clean_curve(project):
    job = (JOB, "--id=job", "--size=400")
    python(*job, "--epochs=3", "--kill=212", code=-signal.SIGKILL, RUNCAST_PROJECT=project)
    assert only_run(project).last_step == 212
    python(*job, "--epochs=1", "--load=saves/1", "--rate=0.5", RUNCAST_PROJECT=project)

    expected = [(step, pytest.approx(0.1 if step <= 200 else 0.5)) for step in range(1, 301)]
    for tracker in (trackers.VISUALDL, trackers.TENSORBOARD, trackers.CLEARML):
        seen = tracker.read(project)
        assert seen.scalars["train/lr"] == expected
        assert seen.scalars["epoch"] == [(step, (step - 1) // 100) for step in range(1, 301)]
    assert sorted(dict(trackers.WANDB.read(project).scalars["train/lr"]).items()) == expected


def test_the_same_id_with_other_weights_goes_on_from_the_last_step():
    for _ in range(2):
        with RunCallback([], id="job") as callback:
            pad.fit(pad.model(), callback, save_dir="saves")
    assert only_run().metrics["epoch"] == [(step, (step - 1) // 3) for step in range(1, 13)]
