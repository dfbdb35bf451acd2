"""Runs the contestants in turns, and prints each ratio's median and spread."""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import tempfile
import traceback

import psutil

from benchmarks.contestants import FOUR
from benchmarks.report import print_line

PATIENCE_SECONDS = 45
MAIN = ("runcast", "runcast:process", "stock:tuned", "stock:default")
SINGLE = tuple(f"{family}:{tracker}" for tracker in FOUR for family in ("runcast", "stock"))

THREADS = (*FOUR, "wandb's event loop", "child processes")

# Each work has its contestants, its usual rounds, and its lines: a field of one contestant, alone
# or over the same field of another.
WORKS = {
    "calls.beside_floor": (
        ("runcast", "runcast:rank1"),
        5,
        [
            ("floor", "runcast"),
            *(("ratio", name) for name in ("runcast", "runcast:rank1")),
        ],
    ),
    "calls.scalars": (
        (*MAIN, *SINGLE),
        3,
        [
            *((field, name) for field in ("median", "first") for name in MAIN),
            *((field, "stock:tuned", "runcast") for field in ("median", "p99", "first")),
            *(("median", f"stock:{tracker}", f"runcast:{tracker}") for tracker in FOUR),
            *(("cpu", name, "stock:tuned") for name in MAIN[:2]),
        ],
    ),
    "calls.thousand_keys": (
        ("floor", "runcast", "stock:tuned"),
        3,
        [("median", "runcast", "floor"), ("median", "stock:tuned", "runcast")],
    ),
    "calls.media": (
        ("runcast", "stock:tuned"),
        3,
        [(field, "stock:tuned", "runcast") for field in ("image", "histogram")],
    ),
    **{
        f"training.{framework}": (
            ("none", *MAIN),
            3,
            [
                ("bare", "none"),
                *(("ratio", name) for name in ("none", *MAIN)),
                *((f"cpu of {thread}", "runcast") for thread in THREADS),
            ],
        )
        for framework in ("lightning", "paddle_model")
    },
    "scale.memory": (("offline", "down"), 1, [("growth", "offline"), ("growth", "down")]),
    "scale.reading": (
        ("100000", "1000000"),
        1,
        [
            line
            for field in ("resume", "ls", "sync", "read")
            for line in ((field, "1000000"), (field, "1000000", "100000"))
        ],
    ),
}


def sample(work, name, results):
    """In a fresh process and an empty folder, since the SDKs keep global state."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        os.environ.update(HOME=folder, CLEARML_CACHE_DIR=folder)
        for stream in (1, 2):
            os.dup2(os.open("output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        module, function = work.split(".")
        try:
            taken = getattr(importlib.import_module(f"benchmarks.{module}"), function)(name)
            results.send(taken if isinstance(taken, list) else [taken])
        except Exception:
            results.send(traceback.format_exc())


def take(context, work, name):
    """A process's samples: none if a stock logger hangs, as ClearML's default reporter can."""
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=sample, args=(work, name, sender))
    process.start()
    sender.close()
    has_hung = not receiver.poll(PATIENCE_SECONDS if name.startswith("stock") else None)
    result = [] if has_hung else receiver.recv()
    process.join(0 if has_hung else 5)
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in (*root.children(recursive=True), root):
            member.kill()
    if isinstance(result, str):
        raise SystemExit(f"{work} failed for {name}:\n{result}")
    if has_hung:
        print(f"  {name} hung, so one of its samples is missing", flush=True)
    return result


def measure(context, work, names, rounds):
    orders = (names[:: -1 if turn % 2 else 1] for turn in range(rounds))
    return [{name: take(context, work, name) for name in order} for order in orders]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"by default all of: {', '.join(WORKS)}")
    parser.add_argument("--rounds", type=int, help="by default each work's own number")
    args = parser.parse_args()
    if unknown := set(args.works) - set(WORKS):
        parser.error(f"there is no work {unknown.pop()}")
    os.environ.update(
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL="http://127.0.0.1:9",
        CLEARML_OFFLINE_MODE="1",
        OMP_NUM_THREADS="1",
    )
    # The frameworks load once. No SDK does, so that its loading counts for the first call.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.training"])
    for work in args.works or WORKS:
        names, rounds, lines = WORKS[work]
        rounds = args.rounds or rounds
        print(f"{work}, {rounds} rounds (times in seconds, memory in MiB)", flush=True)
        samples = measure(context, work, names, rounds)
        for line in lines:
            print_line(samples, *line)


if __name__ == "__main__":
    main()
