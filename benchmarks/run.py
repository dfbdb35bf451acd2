"""Runs the contestants in turns, and prints each ratio as its median and range over the rounds."""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import traceback
from collections import defaultdict

FOUR = ("visualdl", "tensorboard", "wandb", "clearml")
MAIN = ("runcast", "runcast:process", "stock:tuned", "stock:default")
SINGLE = tuple(f"{family}:{tracker}" for tracker in FOUR for family in ("runcast", "stock"))

# Each work has its contestants, its usual rounds, and its lines: a field of one contestant, alone
# or over the same field of another.
WORKS = {
    "calls.scalars": (
        ("floor", *MAIN, "runcast:rank1", *SINGLE),
        3,
        [
            *(("median", name, None) for name in ("floor", *MAIN)),
            ("median", "runcast", "floor"),
            ("median", "runcast:rank1", "floor"),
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
            5,
            [("bare", "none", None), *(("ratio", name, None) for name in ("none", *MAIN))],
        )
        for framework in ("lightning", "paddle_model")
    },
    "scale.memory": (("runcast",), 1, [("growth", "runcast", None)]),
    "scale.reading": (
        ("100000", "1000000"),
        1,
        [
            line
            for field in ("resume", "ls", "sync", "read")
            for line in ((field, "1000000", None), (field, "1000000", "100000"))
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
            results.send(getattr(importlib.import_module(f"benchmarks.{module}"), function)(name))
        except Exception:
            results.send(traceback.format_exc())


def measure(context, work, names, rounds):
    samples = defaultdict(list)
    for turn in range(rounds):
        for name in names[:: -1 if turn % 2 else 1]:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=sample, args=(work, name, sender))
            process.start()
            sender.close()
            result = receiver.recv()
            process.join()
            if isinstance(result, str):
                raise SystemExit(f"{work} failed for {name}:\n{result}")
            samples[name].append(result)
    return samples


def report(samples, field, name, other):
    values = [result[field] for result in samples[name]]
    if other:
        values = [
            value / result[field] for value, result in zip(values, samples[other], strict=True)
        ]
    label = f"{field}: {name}" + (f" / {other}" if other else "")
    spread = f"({min(values):.3g} to {max(values):.3g})"
    print(f"  {label:52}{statistics.median(values):10.3g}  {spread}", flush=True)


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
            report(samples, *line)


if __name__ == "__main__":
    main()
