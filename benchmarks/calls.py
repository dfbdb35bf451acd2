"""The cost of single calls. Each function runs in a process of its own."""

import contextlib
import importlib
import time

import numpy as np
import psutil

from benchmarks.contestants import build, check_arrival

STEP_SECONDS = 0.003
MIB = 1 << 20


def metrics_of(keys):
    return {f"train/m{index}": 1 / (index + 3) for index in range(keys)}


def cpu_seconds():
    """Of this process and all below it, also those that have ended."""
    me = psutil.Process()
    while True:
        # A child that ends meanwhile moves its time to its parent, so the count starts over.
        with contextlib.suppress(psutil.NoSuchProcess):
            return sum(sum(p.cpu_times()[:4]) for p in (me, *me.children(recursive=True)))


def timed(call, value, steps):
    """Between the calls lie steps of pure Python, which never let go of the GIL by themselves."""
    seconds, clock = [], time.perf_counter
    for step in steps:
        started = clock()
        if call:
            call(value, step)
        seconds.append((ended := clock()) - started)
        while clock() < ended + STEP_SECONDS:
            sum(number * number for number in range(100))
    return seconds


def beside_floor(name, scale, count=100):
    """The two take turns in one process, since a few microseconds drown in the machine's drift.

    What the timer takes with no call is subtracted from both.
    """
    metrics, logger, floor = metrics_of(10), build(name), build("floor")
    logger.log_metrics(metrics, 0)
    logger.settle()
    samples, blocks = [], max(1, round(5 * scale))
    for start in range(1, 1 + blocks * count, count):
        steps = range(start, start + count)
        timer = np.median(timed(None, metrics, steps))
        ours = np.median(timed(logger.log_metrics, metrics, steps)) - timer
        least = np.median(timed(floor.log_metrics, metrics, steps)) - timer
        samples.append({"ratio": ours / least, "floor": least})
    check_arrival(logger.close(), 1 + blocks * count)
    return samples


def scalars(name, scale):
    """Every call counts, from the job's first on."""
    count, before, started = max(1, round(1000 * scale)), cpu_seconds(), time.perf_counter()
    logger = build(name)
    building = time.perf_counter() - started
    seconds = timed(logger.log_metrics, metrics_of(10), range(count))
    trackers = logger.close()
    cpu = cpu_seconds() - before - count * STEP_SECONDS
    check_arrival(trackers, count)
    median, p99 = np.quantile(seconds, [0.5, 0.99])
    return {"median": median, "p99": p99, "cpu": cpu, "first": building + seconds[0]}


def wide_steps(name, scale):
    """100 steps, from building the logger to the end of its closing. `name` is "family:keys"."""
    family, _, keys = name.partition(":")
    metrics, started = metrics_of(max(1, round(int(keys) * scale))), time.perf_counter()
    logger = build(family)
    for step in range(100):
        logger.log_metrics(metrics, step)
    trackers = logger.close()
    seconds = time.perf_counter() - started
    # The other three readers would take minutes over a million points.
    check_arrival([tracker for tracker in trackers if tracker == "clearml"], 100)
    return {"seconds": seconds}


def memory(name, scale):
    """What logging adds to a job that has loaded Lightning, in all of its processes."""

    def sizes():
        me = psutil.Process()
        parts = [p.memory_full_info() for p in (me, *me.children(recursive=True))]
        return np.sum([(part.rss, getattr(part, "pss", part.uss)) for part in parts], axis=0) / MIB

    importlib.import_module("lightning.pytorch.loggers")
    count, before, logger = max(1, round(1000 * scale)), sizes(), build(name)
    timed(logger.log_metrics, metrics_of(10), range(count))
    logger.settle()
    rss, pss = sizes() - before
    check_arrival(logger.close(), count)
    return {"rss": rss, "pss": pss}
