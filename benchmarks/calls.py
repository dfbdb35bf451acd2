"""The cost of single calls. Each function runs in a process of its own."""

import contextlib
import time
from functools import partial

import numpy as np
import psutil

from benchmarks.contestants import build, check_arrival

WARM_UP = 20
PAUSE = 0.003


def metrics_of(keys):
    return {f"train/m{index}": 1 / (index + 3) for index in range(keys)}


def cpu_seconds():
    """Of this process and all below it, also those that have ended."""
    me = psutil.Process()
    while True:
        # A child that ends meanwhile moves its time to its parent, so the count starts over.
        with contextlib.suppress(psutil.NoSuchProcess):
            return sum(sum(p.cpu_times()[:4]) for p in (me, *me.children(recursive=True)))


def timed(call, value, steps, pause):
    """The pauses let the background work overlap the calls, as it does in training."""
    seconds, clock = [], time.perf_counter
    for step in steps:
        started = clock()
        if call:
            call(value, step)
        seconds.append(clock() - started)
        time.sleep(pause)
    return seconds


def beside_floor(name, scale, count=100):
    """The two take turns in one process, since a few microseconds drown in the machine's drift.

    What the timer takes with no call is subtracted from both.
    """
    metrics, logger, floor = metrics_of(10), build(name), build("floor")
    logger.log_metrics(metrics, 0)
    logger.settle()
    samples, blocks = [], max(1, round(10 * scale))
    for start in range(1, 1 + blocks * count, count):
        steps = range(start, start + count)
        timer = np.median(timed(None, metrics, steps, PAUSE))
        ours = np.median(timed(logger.log_metrics, metrics, steps, PAUSE)) - timer
        least = np.median(timed(floor.log_metrics, metrics, steps, PAUSE)) - timer
        samples.append({"ratio": ours / least, "floor": least})
    check_arrival(logger.close(), 1 + blocks * count)
    return samples


def scalars(name, scale, keys=10, count=1000):
    metrics, count = metrics_of(keys), max(1, round(count * scale))
    started = time.perf_counter()
    logger = build(name)
    logger.log_metrics(metrics, 0)
    first = time.perf_counter() - started
    for step in range(1, WARM_UP):
        logger.log_metrics(metrics, step)
    logger.settle()
    before = cpu_seconds()
    seconds = timed(logger.log_metrics, metrics, range(WARM_UP, WARM_UP + count), PAUSE)
    trackers = logger.close()
    cpu = (cpu_seconds() - before) / count
    check_arrival(trackers, WARM_UP + count)
    return {
        "median": np.median(seconds),
        "p99": np.quantile(seconds, 0.99),
        "cpu": cpu,
        "first": first,
    }


def thousand_keys(name, scale):
    return scalars(name, scale, keys=1000, count=30)


def media(name, scale):
    steps = range(max(1, round(15 * scale)))
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (256, 256, 3), dtype=np.uint8)
    values = random.normal(size=1_000_000).astype(np.float32)
    logger = build(name)
    logger.log_metrics(metrics_of(1), 0)
    logger.settle()
    image = timed(partial(logger.log_image, "image"), pixels, steps, pause=0.05)
    histogram = timed(partial(logger.log_histogram, "values"), values, steps, pause=0.05)
    check_arrival(logger.close(), 1)
    return {"image": np.median(image), "histogram": np.median(histogram)}


def trials(name, scale):
    """A sweep's short runs in one process, each from its building to its end."""
    seconds = []
    for _ in range(1 + max(1, round(3 * scale))):
        started, logger = time.perf_counter(), build(name)
        timed(logger.log_metrics, metrics_of(10), range(300), PAUSE)
        logger.close()
        seconds.append(time.perf_counter() - started)
    return {"first": seconds[0], "later": np.median(seconds[1:])}
