"""Memory and time over long runs."""

import os
import socket
import subprocess
import sys
import time
import warnings

import psutil

import runcast
from benchmarks.calls import metrics_of

MIB = 1 << 20


def memory(name, steps=1_000_000):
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
        run = runcast.Run(["visualdl", "tensorboard", "wandb", "clearml"], close_timeout=0)
        metrics, sizes, me = metrics_of(10), [], psutil.Process()
        for step in range(steps):
            run.log_metrics(metrics, step)
            if step == 10_000:
                time.sleep(8)  # The SDKs load.
            if step and step % 10_000 == 0:
                if name == "offline":
                    run.flush(600)  # Else the trackers would have only the start by the end.
                sizes.append(sum(p.memory_info().rss for p in (me, *me.children(recursive=True))))
    return {"growth": (max(sizes) - sizes[0]) / MIB}


def reading(name):
    """`name` is the number of steps."""
    steps, metrics = int(name), metrics_of(10)
    with runcast.Run([], id="long") as run:
        for step in range(steps):
            run.log_metrics(metrics, step)

    def resume():
        with runcast.Run([], id="long") as again:
            again.log_metrics(metrics)

    def command(*arguments):
        subprocess.run(
            [sys.executable, "-m", "runcast", *arguments], check=True, capture_output=True
        )

    def read():
        if len(runcast.read(run.dir).metrics["train/m0"]) != steps + 1:
            raise RuntimeError("points are missing")

    work = {
        "resume": resume,
        "ls": lambda: command("ls"),
        "sync": lambda: command("sync", "--to=tensorboard"),
        "read": read,
    }
    seconds = {}
    for label, action in work.items():
        started = time.perf_counter()
        action()
        seconds[label] = time.perf_counter() - started
    return seconds
