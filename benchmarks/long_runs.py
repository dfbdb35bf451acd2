"""Memory and time over long runs, many runs and many keys. `scale` is 1 for the full sizes."""

import os
import resource
import shutil
import socket
import struct
import subprocess
import sys
import time
import warnings

import msgpack
import psutil

import runcast
from benchmarks.calls import cpu_seconds, metrics_of
from benchmarks.clock import seconds_of
from benchmarks.contestants import FOUR

MIB = 1 << 20
METRICS = metrics_of(10)


def memory(name, scale):
    """Growth after 10,000 steps, "offline" or with both servers "down". Children count too."""
    warnings.simplefilter("ignore", runcast.RuncastWarning)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        servers = dict.fromkeys(("WANDB_BASE_URL", "CLEARML_API_HOST", "CLEARML_FILES_HOST"), url)
        keys = dict.fromkeys(
            ("WANDB_API_KEY", "CLEARML_API_ACCESS_KEY", "CLEARML_API_SECRET_KEY"), "a" * 40
        )
        if name == "down":
            os.environ.update(servers, **keys, WANDB_MODE="online", CLEARML_OFFLINE_MODE="0")
        run = runcast.Run(FOUR, close_timeout=0)
        sizes, me = [], psutil.Process()
        for step in range(1 + max(20_000, round(1_000_000 * scale))):
            run.log_metrics(METRICS, step)
            if step == 10_000:
                time.sleep(8)  # The SDKs load.
            if step and step % 10_000 == 0:
                if name == "offline":
                    run.flush(600)  # Else the trackers would have only the start by the end.
                sizes.append(sum(p.memory_info().rss for p in (me, *me.children(recursive=True))))
    return {"growth": (max(sizes) - sizes[0]) / MIB}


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
        "decode": seconds_of(_decode, run.dir / "journal.bin"),
        "read": seconds_of(read),
    }


def syncing(name, scale):
    _logged("long", round(1_000_000 * scale))
    return {"ls": seconds_of(_command, "ls"), "sync": seconds_of(_command, "sync", f"--to={name}")}


def forking(name, scale):
    run = _logged("long", round(1_000_000 * scale))
    short = _logged("short", round(10_000 * scale))
    edits = ("--drop=train/m1", "--rename=train/m2=other")
    peaks = {}
    for one in (
        short,
        run,
    ):  # The peak is that of all children so far, so the short one goes first.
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
        "ls": seconds_of(_command, "ls"),
        "ls --best": seconds_of(_command, "ls", "--best=train/m0"),
        "read_runs": seconds_of(runcast.read_runs),
        "decode": 200 * seconds_of(_decode, run.dir / "journal.bin"),
    }


def many_keys(name, scale, count=10):
    """What one scalar a second costs, children included, once the run has `name` keys."""
    with runcast.Run(FOUR, close_timeout=600) as run:
        run.log_metrics(metrics_of(max(10, round(int(name) * scale))), 0)
        run.flush()
        time.sleep(3)  # W&B's service takes the row in.
        cpu, written = cpu_seconds(), _bytes_written()
        for step in range(1, 1 + count):
            run.log_metrics(metrics_of(1), step)
            time.sleep(1)
        return {"cpu": (cpu_seconds() - cpu) / count, "bytes": (_bytes_written() - written) / count}


def _logged(id, steps):
    with runcast.Run([], id=id) as run:
        run.define_metric("train/m0", goal="min")
        for step in range(steps):
            run.log_metrics({**METRICS, "train/m0": abs(step - steps / 2)}, step)
    return run


def _decode(journal):
    """The floor of reading: each record's payload through msgpack, with no check, and kept."""
    content, at, records = journal.read_bytes(), 0, []
    while at < len(content):
        start = at + 12
        at = start + struct.unpack_from("<I", content, at + 4)[0]
        records.append(msgpack.unpackb(content[start:at]))


def _command(*arguments):
    subprocess.run([sys.executable, "-m", "runcast", *arguments], check=True, capture_output=True)


def _bytes_written():
    me = psutil.Process()
    return sum(p.io_counters().write_chars for p in (me, *me.children(recursive=True)))
