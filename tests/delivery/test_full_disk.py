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
JOB = """
    import os, subprocess, sys, time, runcast
    from support.processes import wait_until

    def fill():
        with open("disk/filler", "wb", buffering=0) as filler:
            while filler.write(bytes(1 << 20)) == 1 << 20:
                pass

    fault = sys.argv[1]
    mode = "ro" if fault == "read-only" else "rw"
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=48m,{mode}", "none", "disk"], check=True)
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


@pytest.mark.parametrize("fault", ["full", "freed", "read-only"])
def test_the_servers_get_every_point_and_the_true_ending(fault, project, tmp_path):
    if subprocess.run([*MOUNTING, "true"], check=False).returncode:
        pytest.skip("this user cannot mount a disk")
    for name in ("disk", "tmp"):
        Path(name).mkdir()
    words = [*MOUNTING, sys.executable, str(script(JOB)), fault, project]
    launcher = f"import os; os.execvp('unshare', {words!r})"
    result = python("-c", launcher, TMPDIR=tmp_path / "tmp")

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
