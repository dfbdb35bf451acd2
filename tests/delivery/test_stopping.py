"""ClearML's Abort and W&B's Stop. The ClearML tests also run against a real server."""

import json
import signal
import time
from pathlib import Path

import pytest

import runcast
from runcast.integrations.clearml import ClearMLBackend
from support import trackers
from support.clearml_runs import assert_has_each, call, log_one_of_each, task_id
from support.commands import sync
from support.processes import finished, free_port, only_run, script, started, wait_until

QUICK = " ".join(
    f"integrations.{backend}.stop_probe_seconds=0.3"
    for backend in ("clearml.ClearMLBackend", "wandb.WandbBackend")
)
ENDLESS = """
    import itertools, pathlib, time, runcast
    run = runcast.Run({!r})
    for step in itertools.count():
        run.log_metrics({{"x": step}}, step)
        if step == 0:
            run.flush()
            pathlib.Path("training").touch()
        time.sleep(0.05)
        {}
"""
LIGHTNING = """
    import json, os, pathlib, sys, time
    import lightning.pytorch as pl
    from runcast.callbacks.lightning import ClearMLLogger
    from support import lit

    class Slow(pl.Callback):
        def on_train_batch_end(self, trainer, *args):
            time.sleep(0.02)
            pathlib.Path("training").touch()

        def on_train_end(self, trainer, module):
            pathlib.Path(f"rank{trainer.global_rank}").write_text(str(trainer.global_step))

    if __name__ == "__main__":
        has_logger = "--zero-only" not in sys.argv or os.environ.get("LOCAL_RANK", "0") == "0"
        trainer = lit.trainer(
            has_logger and ClearMLLogger(), callbacks=[Slow()], min_epochs=1000, max_epochs=-1,
            enable_checkpointing=False, log_every_n_steps=10**9, **json.loads(sys.argv[1])
        )
        trainer.fit(lit.Model(), lit.loader(10_000))
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch, request):
    if request.config.getoption("live"):
        if "servers" in request.fixturenames and "watchdog" not in request.node.name:
            pytest.skip("it needs a stand-in")
        if not trackers.CLEARML.is_set_up():
            pytest.skip("the environment names no ClearML server")
    monkeypatch.setattr(ClearMLBackend, "stop_probe_seconds", 0.1)


def abort():
    wait_until(lambda: list(Path("runs").glob("*/*/delivery/clearml/*.json")))
    wait_until(lambda: status_of(task_id())[0] == "in_progress")
    call("tasks.stop", task=task_id())


def status_of(task):
    found = call("tasks.get_by_id", task=task)["task"]
    return found["status"], found.get("status_message", "").split(" by ")[0]


def aborted(project, *arguments, code=0, **environ):
    with started(*arguments, RUNCAST_PROJECT=project, TEST_WAITS=QUICK, **environ) as job:
        wait_until(lambda: Path("training").exists() or job.poll() is not None)
        assert job.poll() is None, job.stderr.read()
        abort()
        stderr = finished(job, code).stderr
    assert only_run(project).status == "interrupted"
    assert status_of(task_id()) == ("stopped", "Stopped")
    return stderr


def test_a_loop_that_asks_stops_itself_and_everything_arrives(project):
    with runcast.Run("clearml", project=project, id="same") as run:
        log_one_of_each(run, 0)
        run.flush()
        assert not run.should_stop
        abort()
        wait_until(lambda: run.should_stop)
        log_one_of_each(run, 1)
    assert runcast.read(run.dir).status == "interrupted"
    assert_has_each(project, [0, 1], "stopped")
    assert sync("--verify")["differences"] == []
    assert status_of(task_id()) == ("stopped", "Stopped")

    with runcast.Run("clearml", project=project, id="same") as resumed:
        log_one_of_each(resumed, 2)
        resumed.flush()
        time.sleep(1)
        assert not resumed.should_stop
    assert_has_each(project, [0, 1, 2])


@pytest.mark.parametrize("cause", ["watchdog", "outage", "not allowed"])
def test_nothing_else_stops_a_run(cause, project, servers):
    with runcast.Run("clearml", project=project, allow_stop=cause != "not allowed") as run:
        log_one_of_each(run, 0)
        run.flush()
        if cause == "watchdog":
            words = "Forced stop (non-responsive)"
            call("tasks.stopped", task=task_id(), status_reason=words, status_message=words)
        elif cause == "not allowed":
            abort()
        with servers["clearml"].failing(503, "tasks.get_all" if cause == "outage" else "^$"):
            time.sleep(1)
        assert not run.should_stop
        log_one_of_each(run, 1)
    assert_has_each(project, [0, 1])


@pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")
def test_an_abort_during_an_outage_is_not_undone(project, servers):
    with runcast.Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
        run.flush()
        with servers["clearml"].failing(503, "tasks.get_all|events"):
            log_one_of_each(run, 1)
            run.flush()
            call("tasks.stop", task=task_id())
        wait_until(lambda: run.should_stop)
    assert_has_each(project, [0, 1], "stopped")


@pytest.mark.parametrize("delivery", ["thread", "process"])
def test_a_loop_that_does_not_ask_is_interrupted(delivery, project):
    job = script(ENDLESS.format("clearml", ""))
    stderr = aborted(project, job, code=-signal.SIGINT, RUNCAST_DELIVERY=delivery)
    assert "since it was stopped in clearml" in stderr
    assert trackers.CLEARML.read(project).scalars == only_run(project).metrics


def test_a_job_that_ignores_ctrl_c_is_terminated(project):
    ignoring = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
    aborted(project, script(ENDLESS.format("clearml", ignoring)), code=-signal.SIGTERM)


@pytest.mark.parametrize("delivery", ["thread", "process"])
def test_stop_in_wandb(delivery, project, servers):
    job = script(ENDLESS.format("wandb", "if run.should_stop: break"))
    server = servers["wandb"]
    with started(job, RUNCAST_PROJECT=project, TEST_WAITS=QUICK, RUNCAST_DELIVERY=delivery) as job:
        wait_until(Path("training").exists)
        time.sleep(1)
        server.stopped.add((project, only_run(project).id))
        finished(job)
    seen = trackers.WANDB.read(project)
    assert (only_run(project).status, seen.status) == ("interrupted", "killed")
    assert seen.scalars == only_run(project).metrics


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_stops_all_ranks_at_one_step(strategy, project):
    aborted(project, script(LIGHTNING), json.dumps({"strategy": strategy, "devices": 2}))
    assert Path("rank0").read_text() == Path("rank1").read_text()


def test_lightning_is_interrupted_if_only_rank_zero_has_the_logger(project):
    options = json.dumps({"strategy": "ddp", "devices": 2})
    aborted(project, script(LIGHTNING), options, "--zero-only", code=1)
    assert not Path("rank0").exists()


def test_paddle_stops_all_ranks_at_one_step(project):
    source = """
        import pathlib, time, paddle
        from runcast.callbacks.paddle import ClearMLCallback
        from support import pad

        class Slow(paddle.callbacks.Callback):
            def on_train_batch_end(self, step, logs=None):
                self.step = step
                time.sleep(0.02)
                pathlib.Path("training").touch()

            def on_train_end(self, logs=None):
                pathlib.Path(f"rank{paddle.distributed.get_rank()}").write_text(str(self.step))

        paddle.distributed.init_parallel_env()
        pad.fit(pad.model(), ClearMLCallback(), Slow(), size=100_000)
    """
    launcher = ("-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
    aborted(project, *launcher, f"--master=127.0.0.1:{free_port()}", script(source))
    assert Path("rank0").read_text() == Path("rank1").read_text() != "12499"
