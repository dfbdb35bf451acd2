"""Memory and time over long runs and over many runs. `scale` is 1 for the full sizes."""

import os
import resource
import shutil
import struct
import subprocess
import sys

import msgpack

import runcast
from benchmarks.calls import metrics_of
from benchmarks.clock import seconds_of

METRICS = metrics_of(10)


def reading(name, scale):
    steps = round(300_000 * scale)
    run, short = _logged("long", steps), _logged("short", steps // 100)

    def resume(id, steps):
        with runcast.Run([], id=id) as again:
            again.rewind(steps - 100)
            for step in range(steps - 99, steps):
                again.log_metrics(METRICS, step)

    def read():
        if len(runcast.read(run.dir).metrics["train/m0"]) != steps:
            raise RuntimeError("points are missing")

    return {
        "resume": seconds_of(resume, run.id, steps),
        "short resume": seconds_of(resume, short.id, steps // 100),
        "decode": min(seconds_of(_decode, run.dir / "journal.bin") for _ in range(2)),
        "read": min(seconds_of(read) for _ in range(2)),
    }


def syncing(name, scale):
    run = _logged("long", round(1_000_000 * scale))
    return {
        "ls": seconds_of(_command, "ls"),
        "sync": seconds_of(_command, "sync", f"--to={name}"),
        "decode": seconds_of(_decode, run.dir / "journal.bin"),
    }


def forking(name, scale):
    run = _logged("long", round(100_000 * scale))
    short = _logged("short", round(10_000 * scale))
    edits = ("--drop=train/m1", "--rename=train/m2=other")
    peaks = {}
    # The peak is that of all children so far, so the short one goes first.
    for one in (short, run):
        seconds = seconds_of(_command, "fork", one.id, *edits)
        peaks[one.id] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return {
        "copy": seconds,
        "growth": peaks["long"] - peaks["short"],
        "fork": seconds_of(runcast.Run([], fork_from=run).finish),
        "decode": seconds_of(_decode, run.dir / "journal.bin"),
    }


def ranking(name, scale):
    """Over 200 runs, which are copies of one."""
    run = _logged("0", round(30_000 * scale))
    for number in range(1, 200):
        shutil.copytree(run.dir, run.dir.with_name(str(number)), copy_function=os.link)
    return {
        "ls --best": seconds_of(_command, "ls", "--best=train/m0"),
        "read_runs": seconds_of(runcast.read_runs),
    }


def _logged(id, steps):
    with runcast.Run([], id=id) as run:
        run.define_metric("train/m0", goal="min")
        for step in range(steps):
            run.log_metrics({**METRICS, "train/m0": abs(step - steps / 2)}, step)
    return run


def _decode(journal):
    """The floor of reading: each record's payload through msgpack, with no check, and dropped."""
    content, at = journal.read_bytes(), 0
    while at < len(content):
        start = at + 12
        at = start + struct.unpack_from("<I", content, at + 4)[0]
        msgpack.unpackb(content[start:at])


def _command(*arguments):
    subprocess.run([sys.executable, "-m", "runcast", *arguments], check=True, capture_output=True)
