"""The callback for PaddleDetection's `Trainer`."""

from __future__ import annotations

import functools
import importlib
import numbers
import os
from collections.abc import Mapping
from typing import Any

from runcast import Run
from runcast.adapter import Adapter, Backends, LogModel
from runcast.callbacks._helpers import Reporter
from runcast.callbacks.paddle._config import arguments_of, lookup
from runcast.callbacks.paddle._suites.save_folder import Save, save_at
from runcast.callbacks.paddle._suites.training import TrainingLog

TrainerStatus = Mapping[str, Any]

_AP = ("mAP", "AP50", "AP75")
# The results of COCO's evaluation by their number: of boxes or masks, and of keypoints.
_COCO_SCORES = {
    12: (
        *_AP,
        "AP-small",
        "AP-medium",
        "AP-large",
        "AR1",
        "AR10",
        "AR100",
        "AR-small",
        "AR-medium",
        "AR-large",
    ),
    10: (*_AP, "AP-medium", "AP-large", "AR", "AR50", "AR75", "AR-medium", "AR-large"),
}
_NO_SUCH_OBJECTS = -1
# In the order in which the suite looks for one, to choose its best model.
_MAIN_SCORES = ("bbox-mAP", "keypoint-mAP", "mask-mAP")


class DetectionCallback(Reporter):
    """Reports the training of a PaddleDetection `Trainer`, on the thread that trains.

    It creates its own run, unless given one. The step is the count of training batches. It starts
    at 1, and after `resume_weights` it continues in the run that made the save.

    Args:
        trainer: The `ppdet.engine.Trainer`.
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_model: True uploads the best and the last save when training ends. "all" uploads each
            save, and "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        options: The other arguments of `Run`. The name is by default that of the config file.

    Example::

        with DetectionCallback(trainer, ["clearml", "visualdl"], log_model="all") as callback:
            trainer.register_callbacks([callback])
            trainer.train(validate=True)
    """

    def __init__(
        self,
        trainer: Any,
        backends: Backends = None,
        *,
        run: Run | None = None,
        log_model: LogModel = False,
        keep: int | None = None,
        **options: Any,
    ) -> None:
        if not hasattr(trainer, "register_callbacks"):
            raise TypeError(
                f"DetectionCallback takes PaddleDetection's Trainer first, not {trainer!r}. "
                'Write DetectionCallback(trainer, ["clearml"]).'
            )
        self.__class__ = _with_suites_base(type(self))  # type: ignore[arg-type]
        if run is None:
            options.setdefault("name", trainer.cfg.get("filename"))
        self._adapter = Adapter(backends, run=run, log_model=log_model, keep=keep, **options)
        self.run = self._adapter.run
        """The `Run` that it reports to."""
        self._trainer = trainer
        self._log = TrainingLog(self._adapter)
        self._resumed_from: str | None = trainer.cfg.get("resume")
        self._batches = 0

    def on_train_begin(self, status: TrainerStatus) -> None:
        if self.run.is_primary:
            folder = save_dir_of(self._trainer)
            self._log.begin(
                resolved(self._trainer.cfg),
                resumed=self._resumed_save(folder),
                done=self._trainer.start_epoch * status["steps_per_epoch"],
            )
            if (own := self._log.adapter.folder_for_saves(folder, "*.pdparams")) != folder:
                for callback in self._trainer._callbacks:
                    if getattr(callback, "save_dir", None) == folder:
                        callback.save_dir = own
            self._log.watch_folder(own)
            self._log.classes = classes_of(self._trainer.dataset)
            self._batches = 0

    def on_step_end(self, status: TrainerStatus) -> None:
        if self.run.is_primary and status["mode"] == "train":
            self._batches += 1
            self._log.advance(self._batches)
            # The meters give their medians as text.
            values = {key: float(text) for key, text in status["training_staus"].get().items()}
            values["lr"] = status["learning_rate"]
            values["data_cost"] = status["data_time"].avg
            values["batch_cost"] = seconds = status["batch_time"].avg
            if seconds and (size := lookup(self._trainer.cfg, "TrainReader.batch_size")):
                values["ips"] = size / seconds
            self._log.log({"train": values, "epoch": status["epoch_id"]})

    def on_epoch_end(self, status: TrainerStatus) -> None:
        if not self.run.is_primary:
            return
        if status["mode"] == "eval":
            self._log.step = self._log.step or self.run.last_step or 0
            self._log.log({"eval": speed_of(status)})
            for metric in self._trainer._metrics:
                with self._adapter.guarding(f"the results of {type(metric).__name__}"):
                    self._log.log({"eval": (scores := scores_of(metric.get_results()))})
                    for key in [key for key in _MAIN_SCORES if key in scores][:1]:
                        self._log.rank_by(f"eval/{key}")
        self._log.find_saves()

    def on_train_end(self, status: TrainerStatus) -> None:
        if self.run.is_primary:
            self._log.find_saves()
            self._log.finish()

    def _resumed_save(self, folder: str) -> Save | None:
        """The trainer keeps only the epoch, so without a path this takes the save of that epoch."""
        if not (epochs := self._trainer.start_epoch):
            return None
        if self._resumed_from:
            return save_at(self._resumed_from)
        names = (str(epochs - 1), "model_final")
        return next(filter(None, (save_at(os.path.join(folder, name)) for name in names)), None)


def save_dir_of(trainer: Any) -> str:
    """Up to 2.6, the saves lie one folder below the config's `save_dir`."""
    folders = (getattr(callback, "save_dir", None) for callback in trainer._callbacks)
    return str(next(filter(None, folders), trainer.cfg["save_dir"]))


def resolved(config: Mapping[str, Any]) -> dict[str, Any]:
    """The YAML's values. The config also holds an empty section for each class of the suite."""
    return {key: _plain(v) for key, v in config.items() if not isinstance(v, dict) or len(v)}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    # A tag such as `!PiecewiseDecay` has been built into an object.
    return arguments_of(value) if type(value).__module__.startswith("ppdet.") else value


def classes_of(dataset: Any) -> list[str]:
    ids = getattr(dataset, "cname2cid", None) or {}
    return sorted(ids, key=ids.__getitem__)


def speed_of(status: TrainerStatus) -> dict[str, float]:
    """At the end of an evaluation."""
    return {"fps": status["sample_num"] / status["cost_time"]} if status.get("cost_time") else {}


def scores_of(results: object) -> dict[str, Any]:
    scores = {}
    # The metrics of tracking give a table as text, and some give nothing.
    for kind, values in results.items() if isinstance(results, Mapping) else ():
        if isinstance(values, numbers.Real):
            scores[kind] = values
            continue
        named = zip(_COCO_SCORES.get(len(values), _AP[:1]), values, strict=False)
        scores |= {f"{kind}-{name}": value for name, value in named if value != _NO_SUCH_OBJECTS}
    return scores


@functools.cache
def _with_suites_base(kind: type[DetectionCallback]) -> type[DetectionCallback]:
    """The trainer takes only subclasses of its `Callback`, and importing that takes seconds."""
    base = importlib.import_module("ppdet.engine.callbacks").Callback
    return kind if issubclass(kind, base) else type(kind.__name__, (kind, base), {})
