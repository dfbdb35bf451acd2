"""An `Experiment` as a real job: under signals, and in two processes."""

import signal
from argparse import Namespace
from pathlib import Path

import pytest

from support import trackers
from support.experiment import Line, Moved, config
from support.processes import TESTS, free_port, only_run, python

JOB = TESTS / "support" / "experiment.py"


def saved_steps():
    return sorted(int(path.stem[5:]) for path in Path("out/checkpoints").glob("*.pdparams"))


def assert_one_curve(last, status):
    assert only_run(root="out/runs").status == status
    seen = trackers.TENSORBOARD.read("default", "out/runs")
    assert seen.steps("loss") == list(range(1, last + 1))


@pytest.mark.parametrize(
    ("signals", "saved", "logged", "status"),
    [
        (["SIGINT"], [4, 6], 6, "interrupted"),
        (["SIGTERM", "SIGTERM"], [4, 6], 6, "interrupted"),
        (["SIGINT", "SIGINT"], [4], 5, "interrupted"),
        (["SIGKILL"], [4], 5, "crashed"),
    ],
)
def test_a_signal_ends_the_job_and_it_resumes_exactly(signals, saved, logged, status):
    python(JOB, "--at=6", "--signals", *signals, code=-signal.Signals[signals[0]])
    assert saved_steps() == saved
    assert (only_run(root="out/runs").status, only_run(root="out/runs").last_step) == (
        status,
        logged,
    )

    for output in ("out", "whole"):
        Line.launch(config(8), Namespace(output=output))
    assert_one_curve(8, "finished")
    assert only_run(root="out/runs").metrics == only_run(root="whole/runs").metrics


def test_it_saves_when_the_signal_also_reaches_the_loaders_workers():
    flags = ("--workers=1", "--at=7", "--signals=SIGTERM", "--target=group")
    python(JOB, *flags, code=-signal.SIGTERM)
    assert saved_steps() in ([4, 6], [4, 7])
    assert only_run(root="out/runs").status == "interrupted"


def test_spawned_ranks_save_when_only_their_parent_is_told_to_stop():
    flags = ("--nprocs=2", "--iterations=100000", "--at=2", "--signals=SIGTERM", "--target=parent")
    python(JOB, *flags, code=-signal.SIGTERM)
    last = saved_steps()[-1]
    assert_one_curve(last, "interrupted")
    for rank in (0, 1):
        assert Path(f"out/worker_{rank}.log").read_text().count(f"rank {rank} did") == last


def test_a_rank_whose_loader_the_signal_kills_does_not_hang_the_other():
    python(JOB, "--nprocs=2", "--loader-dies-at=3", code=1)
    assert saved_steps() == [3]
    assert_one_curve(3, "interrupted")


def test_launched_ranks_resume_and_stop_together_when_one_is_signalled():
    Line.launch(config(2), Namespace(output="out"))
    launcher = ("-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
    flags = ("--at=5", "--signals=SIGTERM")
    python(*launcher, f"--master=127.0.0.1:{free_port()}", JOB, *flags, code=None)
    assert saved_steps() == [2, 4, 5]
    assert_one_curve(5, "interrupted")
    assert Path("out/worker_1.log").read_text().count("rank 1 did") == 3


def test_two_ranks_resume_from_the_folders_that_rank_zero_alone_has_set():
    Moved.launch(config(2), Namespace(output="out"))
    python(JOB, "--moved", "--nprocs=2", "--iterations=5")
    assert sorted(path.stem for path in Path("saves").glob("*.pdparams"))[-1] == "step-5"
    assert trackers.TENSORBOARD.read("default", "out/moved/runs").steps("loss") == [1, 2, 3, 4, 5]
    assert Path("out/moved/worker_1.log").read_text().count("rank 1 did") == 3
    assert [path.name for path in Path("out").iterdir()] == ["moved"]
