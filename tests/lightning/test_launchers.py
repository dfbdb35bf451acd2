"""Real two-process jobs on the CPU."""

import json
import socket
from pathlib import Path

import pytest

from support import trackers
from support.processes import TESTS, finished, free_port, only_run, python, script, started

pytestmark = pytest.mark.usefixtures("default_delivery")

JOB = TESTS / "support" / "lit.py"
TORCHRUN = ("-m", "torch.distributed.run", "--master-addr=127.0.0.1")


def job(*flags, **trainer):
    return (JOB, "--batches=8", *flags, f"--trainer={json.dumps(trainer)}")


def assert_one_run(project):
    data = only_run(project)
    assert data.status == "finished"
    for tracker in trackers.FOUR:
        seen = tracker.read(project)
        assert seen.scalars["rank"] == [(step, 0) for step in range(8)]
        assert seen.texts["from"] == [(0, "rank 0")]
        assert seen.hparams["lr"] == 0.1
    assert len(trackers.WANDB.read(project).models) == 1
    assert list(data.dir.glob("checkpoints/*.ckpt"))


def test_ddp(project):
    python(*job(strategy="ddp", devices=2), RUNCAST_PROJECT=project)
    assert_one_run(project)


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_notebook"])
def test_fit_and_test_in_children(project, strategy):
    stderr = python(*job("--test", strategy=strategy, devices=2), RUNCAST_PROJECT=project).stderr
    assert_one_run(project)
    assert "RuncastWarning" not in stderr
    for tracker in trackers.FOUR:
        assert tracker.read(project).scalars["test/score"] == [(7, 7)]


def test_torchrun_under_an_inherited_slurm_rank(project):
    launcher = (*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=2")
    python(*launcher, *job(strategy="ddp", devices=2), RUNCAST_PROJECT=project, SLURM_PROCID=0)
    assert_one_run(project)


def test_torchrun_on_two_nodes_that_agree_on_the_folder(project):
    launcher = (*TORCHRUN, f"--master-port={free_port()}", "--nnodes=2")
    arguments = job("--resumable", strategy="ddp", devices=1, num_nodes=2)
    with (
        started(*launcher, "--node-rank=0", *arguments, RUNCAST_PROJECT=project) as first,
        started(*launcher, "--node-rank=1", *arguments, RUNCAST_PROJECT=project) as second,
    ):
        finished(first)
        finished(second)
    assert_one_run(project)
    assert Path("rank0.json").read_text() == Path("rank1.json").read_text()


def test_sync_dist_averages_by_weight_and_is_off_by_default():
    source = """
        import runcast, torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        with runcast.Run([]) as run:
            run.log_metrics({"mean": 4 * rank}, 0, sync_dist=True, weight=1 + 2 * rank)
            if rank == 0:
                run.log_metrics({"alone": 1}, 0)
        dist.destroy_process_group()
    """
    python(*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=2", script(source))
    assert only_run().metrics == {"mean": [(0, 3)], "alone": [(0, 1)]}


FAULTY = """
    import datetime, os, sys, time, lightning.pytorch as pl
    from runcast.callbacks.lightning import RunLogger
    from support import lit

    class Fault(pl.Callback):
        def on_train_batch_start(self, trainer, *args):
            if (trainer.global_rank, trainer.global_step) == (1, 2):
                exec(sys.argv[2])

    if __name__ == "__main__":
        seconds = datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", 600)))
        strategy = pl.strategies.DDPStrategy(start_method=sys.argv[1], timeout=seconds)
        logger = RunLogger("clearml")
        job = lit.trainer(logger, strategy=strategy, devices=2, callbacks=[Fault()])
        job.fit(lit.Model(), lit.loader(8))
"""
RAISE = "raise ValueError('bad batch')"


@pytest.mark.parametrize(
    ("has_torchrun", "method", "fault", "cause"),
    [
        (False, "popen", RAISE, "ValueError: bad batch"),
        (False, "spawn", RAISE, "ValueError: bad batch"),
        (True, "popen", RAISE, "ValueError: bad batch"),
        (True, "popen", "os.kill(os.getpid(), 9)", "Killed: the process was killed"),
        (False, "spawn", "os.abort()", "Crashed: Aborted"),
    ],
)
def test_another_ranks_failure_comes_first(project, has_torchrun, method, fault, cause):
    launcher = (*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=2") * has_torchrun
    python(*launcher, script(FAULTY), method, fault, code=None, RUNCAST_PROJECT=project)
    data, headline = only_run(project), f"rank 1 on {socket.gethostname()}: {cause}"
    assert (data.status, data.error.headline[: len(headline)]) == ("failed", headline)
    assert ("on_train_batch_start" in data.error.traceback) == ("kill" not in fault)
    assert trackers.CLEARML.read(project).native.data.status_message == data.error.headline
