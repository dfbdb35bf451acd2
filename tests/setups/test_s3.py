"""s3fs against moto's server, which has the S3 API on loopback."""

import os
import random
import shutil
import signal
import time
import uuid
from pathlib import Path

import psutil
import pytest

import runcast
from support import spot_job, trackers
from support.commands import command
from support.processes import finished, python, script, started

moto_server = pytest.importorskip("moto.server")
s3fs = pytest.importorskip("s3fs")

SEEDS = range(int(os.environ.get("MIRROR_SEEDS", 1)))
WAITS = "_mirror.copies.QUIET_SECONDS=0"


@pytest.fixture(scope="module")
def store():
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield s3fs.S3FileSystem(use_listings_cache=False)
    server.stop()


@pytest.fixture
def bucket(store):
    store.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


def new_machine():
    shutil.rmtree("machine", ignore_errors=True)
    os.makedirs("machine/home")
    return {"HOME": Path("machine/home").absolute(), "RUNCAST_DIR": Path("machine/runs").absolute()}


def cut_power(process):
    """No child lives on to deliver the rest."""
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for member in family:
            try:
                member.send_signal(number)
            except psutil.NoSuchProcess:
                continue


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_outlives_machines_that_die_at_random_moments(seed, bucket, project):
    generator, mirror, steps = random.Random(seed), f"{bucket}/runs", 600
    job = ("-m", "support.spot_job", "wandb,clearml,tensorboard", "saves", "--until", steps)
    variables = {"RUNCAST_MIRROR": mirror, "RUNCAST_PROJECT": project, "TEST_WAITS": WAITS}
    mirrored = []
    for _ in range(4):
        with started(*job, "--pause", 0.1, **variables, **new_machine()) as process:
            assert process.stdout.readline() == "started\n"
            time.sleep(generator.uniform(0.5, 10))
            cut_power(process)
        for data in runcast.read_runs(mirror):
            mirrored += [step for step, _ in data.metrics.get("loss", ())]
    last = max(int(path.stem) for path in Path("saves").glob("*.pt"))
    python(*job, **variables, **new_machine())

    [data] = runcast.read_runs(mirror)
    curve = data.metrics["loss"]
    kept = [step for step, _ in curve]
    assert (data.status, kept) == ("finished", sorted(set(kept)))
    assert mirrored
    assert {*mirrored, *range(last + 1, steps)} <= set(kept)
    assert all(path.exists() for _, path in data.images["image"])
    assert trackers.TENSORBOARD.read(project, "machine/runs").scalars["loss"] == curve
    for tracker in (trackers.WANDB, trackers.CLEARML):
        seen = tracker.read(project)
        assert set(curve) <= set(seen.scalars["loss"])
        best = min(checkpoint.score for checkpoint in data.checkpoints)
        [weights] = seen.model("best").files.values()
        assert spot_job.loss_at(int(weights.split()[-1])) <= best
    standing = command("ls", mirror)[0]["trackers"]
    assert [standing[name]["state"] for name in ("wandb", "clearml")] == ["delivered"] * 2


def test_a_bucket_that_does_not_exist_costs_the_job_one_warning(store):
    source = "import runcast; runcast.Run([], close_timeout=8).log_metrics({'x': 1})"
    stderr = python("-c", source, RUNCAST_MIRROR="s3://misspelt/runs").stderr
    assert stderr.count("RuncastWarning") == 1, stderr
    assert "not delivered to mirror" in stderr
    assert not store.exists("misspelt")


LIGHTNING = """
    import sys, s3fs
    from runcast.callbacks.lightning import ResumeRun, TensorBoardLogger
    from support import lit

    class Large(lit.Model):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["padding"] = lit.torch.zeros(2 << 20)

    fetched, fetch = [], s3fs.S3File._fetch_range
    s3fs.S3File._fetch_range = lambda *span: fetched.append(part := fetch(*span)) or part
    top, epochs, *resumed = sys.argv[1:]
    logger = TensorBoardLogger(top, log_model="all")
    trainer = lit.trainer(logger, callbacks=[ResumeRun()], max_epochs=int(epochs))
    trainer.fit(Large(), lit.loader(), ckpt_path=next(iter(resumed), None))
    print(logger.version, sum(map(len, fetched)), trainer.checkpoint_callback.best_model_path)
"""


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_lightning_resumes_its_version_elsewhere_and_downloads_no_save(bucket, is_mirrored):
    def fit(*arguments):
        mirror = {"RUNCAST_MIRROR": f"{bucket}/runs" * is_mirrored}
        with started(
            script(LIGHTNING), f"{bucket}/logs", *arguments, **mirror, **new_machine()
        ) as job:
            return finished(job).stdout.split()

    version, fetched, checkpoint = fit(1)
    assert (version, int(fetched) < 1 << 18) == ("0", True)
    assert fit(2, checkpoint)[0] == "0"
    [data] = runcast.read_runs("machine/runs")
    assert [step for step, _ in data.metrics["mark"]] == list(range(0 if is_mirrored else 4, 8))
