"""Ways to log, all with the same three methods. Every tracker is offline or local."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import msgpack

import runcast

FOUR = ("visualdl", "tensorboard", "wandb", "clearml")
PEERS = ("swanlab", "trackio")
COUNTED_KEY = "train/m0"


def build(name):
    """One of "runcast", "stock", "swanlab", "trackio" and "floor"."""
    kinds = {"runcast": Ours, "stock": Stock, "swanlab": SwanLab, "trackio": Trackio}
    return kinds.get(name, Floor)()


def is_missing(name):
    """runcast depends on neither of the peers."""
    return name in PEERS and not importlib.util.find_spec(name)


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
    def __init__(self):
        self.run = runcast.Run(FOUR, close_timeout=600)
        self.log_metrics = self.run.log_metrics

    def settle(self):
        self.run.flush()

    def close(self):
        """Returns the trackers that must have every point."""
        self.run.finish()
        return FOUR


class Stock:
    """Lightning's W&B and TensorBoard loggers, VisualDL's writer and ClearML's logger."""

    def __init__(self):
        from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
        from visualdl import LogWriter

        self._wandb, self._tensorboard = WandbLogger(), TensorBoardLogger("tensorboard")
        self._task, self._writer = start_task(), LogWriter("visualdl")

    def log_metrics(self, metrics, step):
        self._wandb.log_metrics(metrics, step)
        self._tensorboard.log_metrics(metrics, step)
        for key, value in metrics.items():
            self._writer.add_scalar(key, value, step)
        report_scalars(self._task, metrics, step)

    def settle(self):
        time.sleep(0.5)

    def close(self):
        self._wandb.experiment.finish()
        self._tensorboard.finalize("success")
        self._writer.close()
        self._task.close()
        return FOUR


class SwanLab:
    """Offline, it writes to one local file."""

    def __init__(self):
        import swanlab

        self._run = swanlab.init(project="bench", mode="offline")

    def log_metrics(self, metrics, step):
        self._run.log(metrics, step=step)

    def close(self):
        self._run.finish()
        return ["swanlab"]


class Trackio:
    """With no Space and no server, it writes to one local database."""

    def __init__(self):
        os.environ["TRACKIO_DIR"] = os.path.abspath("trackio-data")
        import trackio

        self._run = trackio.init(project="bench", name="bench")

    def log_metrics(self, metrics, step):
        self._run.log(metrics, step=step)

    def close(self):
        self._run.finish()
        return ["trackio"]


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
    if tracker == "swanlab":
        from swanlab.proto.swanlab.record.v1.record_pb2 import Record
        from swanlab.sdk.internal.core_python.store import DataStoreReader

        (reader := DataStoreReader()).open(next(Path().rglob("*.swanlab")))
        return sum(Record.FromString(record).scalar.key == key for record in reader)
    if tracker == "trackio":
        from trackio.sqlite_storage import SQLiteStorage

        return sum(key in row for row in SQLiteStorage.get_logs("bench", "bench"))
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
