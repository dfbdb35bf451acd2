"""Ways to log, all with the same four methods. W&B and ClearML are offline."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import msgpack

import runcast

FOUR = ("visualdl", "tensorboard", "wandb", "clearml")
COUNTED_KEY = "train/m0"


def build(name):
    """Such as "runcast", "runcast:thread", "runcast:wandb", "stock:tuned" or "stock:wandb"."""
    family, _, variant = name.partition(":")
    trackers = [variant] if variant in FOUR else FOUR
    if family == "floor":
        return Floor()
    if family == "runcast":
        delivery = variant if variant in ("thread", "process") else None
        return Ours(trackers, delivery=delivery, rank=int(variant == "rank1"))
    return Stock(trackers)


class Floor:
    """Serialising, and one write."""

    def __init__(self):
        self._file = open("floor.bin", "ab", buffering=0)  # noqa: SIM115

    def log_metrics(self, metrics, step):
        self._file.write(msgpack.packb((time.time(), step, metrics)))

    def settle(self):
        pass

    def close(self):
        self._file.close()
        return []


class Ours:
    def __init__(self, trackers, **options):
        self._trackers = trackers
        self.run = runcast.Run(trackers, close_timeout=600, **options)
        self.log_metrics = self.run.log_metrics
        self.log_image = self.run.log_image
        self.log_histogram = self.run.log_histogram

    def settle(self):
        self.run.flush()

    def close(self):
        """Returns the trackers that must have every point."""
        self.run.finish()
        return self._trackers if self.run.is_primary else []


class Stock:
    """Lightning's W&B and TensorBoard loggers, VisualDL's writer and ClearML's logger."""

    def __init__(self, trackers):
        from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

        self._trackers = trackers
        self._wandb = WandbLogger() if "wandb" in trackers else None
        self._tensorboard = TensorBoardLogger("tensorboard") if "tensorboard" in trackers else None
        self._task = start_task() if "clearml" in trackers else None
        self._writer = None
        if "visualdl" in trackers:
            from visualdl import LogWriter

            self._writer = LogWriter("visualdl")

    def log_metrics(self, metrics, step):
        for logger in filter(None, (self._wandb, self._tensorboard)):
            logger.log_metrics(metrics, step)
        for key, value in metrics.items() if self._writer else ():
            self._writer.add_scalar(key, value, step)
        if self._task:
            report_scalars(self._task, metrics, step)

    def log_image(self, key, pixels, step):
        self._wandb.log_image(key, [pixels], step)
        self._tensorboard.experiment.add_image(key, pixels, step, dataformats="HWC")
        self._writer.add_image(key, pixels, step)
        self._task.get_logger().report_image(key, key, step, image=pixels)

    def log_histogram(self, key, values, step):
        import wandb

        histogram = wandb.Histogram(values)
        self._wandb.log_metrics({key: histogram}, step)
        self._tensorboard.experiment.add_histogram(key, values, step)
        self._writer.add_histogram(key, values, step)
        self._task.get_logger().report_histogram(key, key, histogram.histogram, step)

    def settle(self):
        time.sleep(0.5)

    def close(self):
        if self._wandb:
            self._wandb.experiment.finish()
        if self._tensorboard:
            self._tensorboard.finalize("success")
        for owner in filter(None, (self._writer, self._task)):
            owner.close()
        return self._trackers


def start_task():
    """Tuned, it reports from a thread. Its automatic capture would double the points."""
    Path("clearml.conf").write_text("sdk.development.report_use_subprocess: false")
    os.environ["CLEARML_CONFIG_FILE"] = os.path.abspath("clearml.conf")
    from clearml import Task
    from clearml.utilities.check_updates import CheckPackageUpdates

    CheckPackageUpdates._package_version_checked = True
    return Task.init("bench", "bench", auto_connect_frameworks=False)


def report_scalars(task, metrics, step):
    for key, value in metrics.items():
        title, _, series = key.rpartition("/")
        task.get_logger().report_scalar(title or key, series, value, step)


def count_points(tracker, key):
    """How many points of a key the tracker's files below the working directory hold."""
    if tracker == "visualdl":
        from visualdl import LogReader

        file = max(Path().rglob("vdlrecords*"))
        return len(LogReader(file_path=str(file)).get_data("scalar", key))
    if tracker == "tensorboard":
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        folder = next(Path().rglob("events.out.*")).parent
        return len(EventAccumulator(str(folder), {"scalars": 0}).Reload().Scalars(key))
    if tracker == "wandb":
        folder = next(Path().rglob("offline-run-*"))
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", folder]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        return sum(b'"type":"history"' in line and f'"{key}"'.encode() in line for line in lines)
    lines = next(Path().rglob("metrics.jsonl")).read_text().splitlines()
    reports = (report for line in lines for report in json.loads(line))
    return sum(f"{report.get('metric')}/{report.get('variant')}" == key for report in reports)


def check_arrival(trackers, expected, key=COUNTED_KEY):
    counts = {tracker: count_points(tracker, key) for tracker in trackers}
    if set(counts.values()) - {expected}:
        raise RuntimeError(f"{expected} points were logged, but the trackers have {counts}")
