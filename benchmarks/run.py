"""Runs the contestants in turns, and prints the tables of docs/performance.md."""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
import time
import traceback

import psutil

from benchmarks.contestants import is_missing
from benchmarks.report import line_of, record
from benchmarks.works import WORKS


def sample(work, name, scale, results):
    """In a fresh process and an empty folder, since the SDKs keep global state."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        os.environ.update(HOME=folder, CLEARML_CACHE_DIR=folder)
        for stream in (1, 2):
            os.dup2(os.open("output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        module, function = work.split(".")
        try:
            taken = getattr(importlib.import_module(f"benchmarks.{module}"), function)(name, scale)
            results.send(taken if isinstance(taken, list) else [taken])
        except Exception:
            results.send(traceback.format_exc())


def take(work, name, scale):
    """A process's samples: none if a stock logger hangs, as ClearML's can, or a peer is missing."""
    if is_missing(name):
        print(f"  {name} is skipped. To include it, run: pip install {name}", file=sys.stderr)
        return []
    context = multiprocessing.get_context(work.start_method)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=sample, args=(work.function, name, scale, sender))
    process.start()
    sender.close()
    has_hung = not receiver.poll(work.patience if name.startswith("stock") else None)
    result = [] if has_hung else receiver.recv()
    process.join(0 if has_hung else 5)
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in (*root.children(recursive=True), root):
            member.kill()
    if isinstance(result, str):
        raise SystemExit(f"{work.function} failed for {name}:\n{result}")
    if has_hung:
        print(f"  {name} hung, so one of its samples is missing", file=sys.stderr)
    return result


def measure(work, rounds, scale):
    orders = (work.contestants[:: -1 if turn % 2 else 1] for turn in range(rounds))
    return [{name: take(work, name, scale) for name in order} for order in orders]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"by default all: {', '.join(WORKS)}")
    parser.add_argument("--rounds", type=int, help="by default each work's own number")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes that the rows name")
    parser.add_argument("--record", action="store_true", help="also write the figures in the page")
    args = parser.parse_args()
    if args.record and args.scale != 1:
        parser.error("the page's rows name the full sizes, so --record takes no --scale")
    if unknown := set(args.works) - set(WORKS):
        parser.error(f"there is no work {unknown.pop()}")
    for name in [name for name in os.environ if name.startswith(("SWANLAB_", "TRACKIO_"))]:
        del os.environ[name]  # One may name a server or a webhook.
    os.environ.update(
        HF_HUB_OFFLINE="1",
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL="http://127.0.0.1:9",
        CLEARML_OFFLINE_MODE="1",
        OMP_NUM_THREADS="1",
    )
    # The frameworks load once. No SDK does, so that its loading counts for the first call.
    multiprocessing.set_forkserver_preload(["benchmarks.training"])
    note = "" if args.scale == 1 else f", at {args.scale:g} of the sizes"
    started, table = time.monotonic(), None
    for name in args.works or WORKS:
        work, work_started = WORKS[name], time.monotonic()
        if table != (table := work.table):
            print(f"\n| {table}{note} | Figure |\n|---|---|", flush=True)
        rounds = measure(work, args.rounds or work.rounds, args.scale)
        for row in work.rows:
            print(line := line_of(row, rounds), flush=True)
            if args.record:
                record(row.label, line)
        print(f"  {name} took {time.monotonic() - work_started:.0f} s", file=sys.stderr)
    print(f"\nThis took {time.monotonic() - started:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
