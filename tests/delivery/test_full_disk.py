"""Servers get a run whose own disk is full or read-only. These tests mount a small one."""

import subprocess
import sys
from pathlib import Path

import pytest

import runcast
from support import trackers
from support.commands import command
from support.processes import python, script

MOUNTING = ["unshare", "--map-root-user", "--mount"]
SETUP = """
    import os, subprocess, sys, time, runcast
    from support.processes import wait_until

    def fill():
        with open("disk/filler", "wb", buffering=0) as filler:
            while filler.write(bytes(1 << 20)) == 1 << 20:
                pass

    fault = sys.argv[1]
    mode = "ro" if fault == "read-only" else "rw"
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=48m,{mode}", "none", "disk"], check=True)
"""
JOB = """
    with runcast.Run(["wandb", "clearml"], project=sys.argv[2], dir="disk/runs") as run:
        for step in range(150):
            run.log_metrics({"loss": step, "padding" * 20: 0}, step)
            if step == 60 and mode == "rw":
                run.flush()
                fill()
            if step == 120:
                run.flush()
                if fault == "freed":
                    os.unlink("disk/filler")
    print(runcast.read(run.dir).status)
    subprocess.run(["cp", "-r", run.dir, "kept"], check=True)
"""


def on_small_disk(job, *arguments, **environ):
    if subprocess.run([*MOUNTING, "true"], check=False).returncode:
        pytest.skip("this user cannot mount a disk")
    for name in ("disk", "tmp"):
        Path(name).mkdir()
    words = [*MOUNTING, sys.executable, str(script(SETUP + job)), *arguments]
    launcher = f"import os; os.execvp('unshare', {words!r})"
    return python("-c", launcher, TMPDIR=Path("tmp").absolute(), **environ)


@pytest.mark.parametrize("fault", ["full", "freed", "read-only"])
def test_the_servers_get_every_point_and_the_true_ending(fault, project):
    result = on_small_disk(JOB, fault, project)
    for tracker, status in [(trackers.WANDB, "finished"), (trackers.CLEARML, "completed")]:
        seen = tracker.read(project)
        assert (seen.status, sorted(seen.steps("loss"))) == (status, list(range(150)))
    assert result.stdout.split() == ["finished"]
    assert result.stderr.count("RuncastWarning") == 1, result.stderr
    assert not any(word in result.stderr for word in ("Traceback", "not delivered")), result.stderr
    spares = list(Path("tmp").glob("runcast-*/journal.bin"))
    assert len(spares) == (fault == "full")
    for spare in spares:
        assert {outcome["result"] for outcome in command("sync", "kept")} == {"skipped"}
        assert str(spare) in result.stderr
        spare.replace("kept/journal.bin")
    assert len(runcast.read("kept").metrics["loss"]) == 150


def test_one_warning_covers_media_and_checkpoints_and_the_end_counts_the_loss(project):
    job = """
    with runcast.Run(["wandb", "clearml"], project=sys.argv[2], dir="disk/runs") as run:
        run.log_metrics({"loss": 0}, 0)
        run.flush()
        fill()
        for step in range(1, 60):
            run.log_metrics({"loss": step, "padding" * 20: 0}, step)
            if step % 20 == 0:
                run.log_image("image", [[step]], step)
                with open(f"{step}.pt", "wb") as file:
                    file.write(bytes(1 << 16))
                run.log_checkpoint(f"{step}.pt", step=step)
                run.flush()
    """
    lines = on_small_disk(job, "full", project).stderr.splitlines()
    first, last = (line for line in lines if "RuncastWarning" in line)
    assert "Checkpoints are uploaded from your own files" in first
    assert "2 of the run's events could not be written" in last


def test_the_mirror_gets_the_earlier_media_and_a_heartbeat_from_the_spare_folder(tmp_path):
    job = """
    from runcast._mirror.copies import cached_run

    with runcast.Run([], id="job", dir="disk/runs") as run:
        run.log_image("image", [[1]], 0)
        wait_until(lambda: runcast.read(run.dir).images)
        fill()
        for step in range(100):
            run.log_metrics({"loss": step, "padding" * 20: 0}, step)
        run.flush()
        moved_at, url = time.time(), os.environ["RUNCAST_MIRROR"] + "/default/job"
        wait_until(lambda: run.flush() or cached_run(url).head.alive_at > moved_at)
    """
    mirror = (tmp_path / "mirror").as_uri()
    on_small_disk(job, "full", RUNCAST_MIRROR=mirror)
    data = runcast.read(f"{mirror}/default/job")
    assert (data.status, len(data.metrics["loss"])) == ("finished", 100)
    assert data.images["image"][0][1].read_bytes().startswith(b"\x89PNG")
