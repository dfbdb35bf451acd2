"""Paddle's `Callback` hooks over a `Run`, and how the callbacks of one fit find each other."""

from __future__ import annotations

import inspect
import itertools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from paddle.callbacks import Callback, EarlyStopping, ModelCheckpoint
from paddle.distributed import get_world_size

from runcast import Run
from runcast.adapter import Adapter, Backends, LogModel
from runcast.callbacks._helpers import Reporter, check_count, gather
from runcast.callbacks.paddle._fit import model as _model
from runcast.callbacks.paddle._fit.meters import Epoch, Logs, Throughput
from runcast.callbacks.paddle._fit.saves import SaveWatch, save_hook
from runcast.callbacks.paddle._store import Record, files_of
from runcast.events import Bookmark, Goal, Status

# What `EarlyStopping` and the default `ModelCheckpoint` call the best and the last model.
_ALIASES = {"best_model": ["best"], "final": ["final"]}
_NEAREST_FRAMES = 8
_turns = itertools.count()
_alive: weakref.WeakSet[RunCallback] = weakref.WeakSet()
resumed_from: weakref.WeakKeyDictionary[Any, Record] = weakref.WeakKeyDictionary()
"""The save that `ModelCheckpoint.resume` loaded into each model, until its next fit."""


class RunCallback(Callback, Reporter):
    """Reports `fit`, `evaluate` and `predict` to any set of trackers, as one run.

    The step is the count of training batches. It starts at 1, and continues across fits and
    resumes.

    Args:
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_freq: Log every this many training batches.
        log_model: True uploads the best and the last save when the fit ends. "all" uploads each
            save, and "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        sync_dist: Average over the ranks. Every rank must then have the callback.
        evaluate_prefix: What the keys of an `evaluate` outside a fit begin with. By default
            `RUNCAST_EVALUATE_PREFIX`, else "test" if a fit of the run had validation, else "eval".
        options: The other arguments of `Run`, such as `project`, `name` and `id`.

    Example::

        with RunCallback(["clearml", "visualdl", "wandb"], project="digits") as callback:
            model.fit(train, valid, epochs=10, callbacks=[callback])
    """

    model: Any
    evaluate_prefix: str | None = None
    """You may change it between two calls of `evaluate`."""
    _goals: Sequence[tuple[str, Goal]] = ()
    _evaluation: Epoch | None = None
    _has_validated = False

    def __init__(
        self,
        backends: Backends = None,
        *,
        run: Run | None = None,
        log_freq: int = 1,
        log_model: LogModel = False,
        keep: int | None = None,
        sync_dist: bool = False,
        evaluate_prefix: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_count("log_freq", log_freq or 0, "batches")
        self._adapter = Adapter(backends, run=run, log_model=log_model, keep=keep, **options)
        self.run = self._adapter.run
        """The `Run` that it reports to."""
        self._adapter._hold_users_hparams()
        self.evaluate_prefix = evaluate_prefix
        self._log_freq = log_freq
        self._sync_dist = sync_dist
        self._step = 0
        self._epoch = -1
        self._origin = (self._step, self._epoch)
        """Where the current fit began."""
        self._is_fitting = False
        self._has_completed_a_fit = self._has_stopped_fit = False
        self._saves = SaveWatch(self._on_save)

    def _close(self, status: Status | None) -> None:
        self._saves.stop()
        if self._has_completed_a_fit:
            self._adapter.checkpoints.warn_if_unused("Give the fit save_dir= or a ModelCheckpoint")
        self._is_fitting = False
        self._adapter.close(status)
        save_hook.release(self)

    def set_params(self, params: Any) -> None:
        super().set_params(params)
        self._joined_at = next(_turns)
        _alive.add(self)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._declared = list(self.params.get("metrics") or ())
        # Paddle crashes after a fit of no epochs, which must not mark a finished run failed.
        if self.run.is_primary and self.params.get("epochs") != 0:
            self._adapter.prepare()
            self._adapter.set_loss_scaling(_model.scales_loss(self.model))
            self._find_place()
            fit = _model.describe_fit(self.model, self.params)
            if fit["epochs"] and not self._has_completed_a_fit:
                fit["epochs"] += self._epoch + 1  # A resume is given only those that are left.
            self.run.log_hparams({"fit": fit})
            self._adapter.save(only_held=True)
            self._goals = list(_goals_beside(self))
            for key, goal in self._goals:
                self._adapter.infer_goal(key, goal)
            self._saves.start(self.model)
            # No hook fires on an exception, so a fit has failed until it says that it has ended.
            self._adapter.expect("failed")
        if self._sync_dist:
            # The ranks must log at the same batches, and only rank zero knows of a resume.
            self._step, self._epoch = gather((self._step, self._epoch))[0]
        self._origin = (self._step, self._epoch)
        self._is_fitting, self._has_completed_a_fit = True, False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        resumed_from.pop(self.model, None)
        # Only now has `EarlyStopping` taken its folder from the fit.
        if (self._step, self._epoch) == self._origin and self.run.is_primary:
            for other in _saving_beside(self) if self._adapter.parent_id else ():
                other.save_dir = self._adapter.folder_for_saves(other.save_dir, "*.pdparams")
        self._epoch += 1
        self._training = Epoch(self._declared)
        self._throughput = Throughput()

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        self._step += 1
        if self._is_due():
            self._learning_rate = _model.learning_rate(self.model)  # Before a scheduler moves it.

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self._adapter.should_stop():
            # `stop_training` alone would wait for the epoch's end. The count sets it too.
            self.model.num_iters, self._has_stopped_fit = 1, True
        if not self._takes_part():
            return
        values = self._training.add(logs)
        self._throughput.samples += logs["batch_size"]
        if self._step == self._origin[0] + 1:
            # Only a batch tells its size, which Paddle gives times the number of ranks.
            size = logs["batch_size"] // get_world_size()
            self.run.log_hparams({"fit": {"batch_size": size}})
        if self._is_due():
            values["lr"] = self._learning_rate
            values["samples_per_second"] = self._throughput.read()
            self._log({"train": values, "epoch": self._epoch}, logs["batch_size"])

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self._takes_part():
            epoch_key = {} if self._is_due() else {"epoch": self._epoch}
            losses = self._training.losses("epoch_")
            self._log({"train": losses, **epoch_key}, self._training.samples)

    def on_train_end(self, logs: Logs = None) -> None:
        self._is_fitting, self._has_completed_a_fit = False, True
        if self._has_stopped_fit:
            self.model.stop_training = False  # Paddle would end the next fit after one epoch.
        self._saves.stop_after_final()
        self._adapter.checkpoints._wait_for_copies()
        save_hook.release(self)
        self._adapter.expect("finished")
        self._adapter.save()

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._evaluation = Epoch(logs["metrics"])

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        self._adapter.interrupt_late_evaluation()
        if self._takes_part() and self._evaluation:
            self._evaluation.add(logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        if self._takes_part() and self._evaluation:
            prefix = "eval" if self._is_fitting else self._prefix_of_evaluate()
            self._log({prefix: self._evaluation.summary()}, self._evaluation.samples)
            if self._is_fitting and not self._has_validated:
                self._has_validated = True
                # In the journal, since the test may come in another process.
                self._adapter.add_bookmark(Bookmark.VALIDATION, self._step)

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._prediction = Throughput()

    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None:
        self._prediction.samples += logs["batch_size"]

    def on_predict_end(self, logs: Logs = None) -> None:
        samples = self._prediction.samples
        values = {"samples": samples, "samples_per_second": self._prediction.read()}
        self._log({"predict": values}, samples)

    def _takes_part(self) -> bool:
        return self._sync_dist or self.run.is_primary

    def _prefix_of_evaluate(self) -> str:
        is_test = (
            self._has_validated or self._adapter.find_bookmark(Bookmark.VALIDATION) is not None
        )
        chosen = self.evaluate_prefix or os.environ.get("RUNCAST_EVALUATE_PREFIX")
        prefix = chosen or ("test" if is_test else "eval")
        return gather(prefix)[0] if self._sync_dist else prefix

    def _is_due(self) -> bool:
        return self._step % self._log_freq == 0

    def _log(self, metrics: Mapping[str, Any], samples: int) -> None:
        step = self._step if self._is_fitting else self.run.last_step or 0
        self.run.log_metrics(metrics, step, sync_dist=self._sync_dist, weight=samples)

    def _find_place(self) -> None:
        """Go on from the run's last step, or from the save that the model was loaded from."""
        if (record := resumed_from.get(self.model)) is not None:
            self._step, self._epoch = record.step, record.epoch
            if point := record.resume_point:
                self._adapter.continue_run(point)
                self._adapter.rewind_to(point)
            return
        if self.run.last_step is None:
            return
        if not self._has_completed_a_fit:
            saved_at = self._adapter.find_bookmark(_model.fingerprint(self.model))
            if saved_at is not None:
                self.run.rewind(saved_at)
        if self.run.last_step != self._step:
            self._step = self.run.last_step
            last = self._adapter.last_point("epoch")
            self._epoch = -1 if last is None else int(last[1])

    def _on_save(self, model: Any, prefix: str) -> None:
        aliases = _ALIASES.get(os.path.basename(prefix), [])
        metadata: dict[str, Any] = {"epoch": self._epoch}
        # `EarlyStopping` forgets its best at each fit. It may come before this callback's hook.
        key, goal = self._goals[0] if self._goals and "best" in aliases else ("", None)
        scores = self._evaluation.summary() if self._evaluation and goal else {}
        if (score := scores.get(key.removeprefix("eval/"))) is not None:
            metadata.update(monitor=key, score=score)
        if self._is_fitting and self._adapter.checkpoints.is_on:
            save_hook.hold(self)
        with self._adapter.checkpoints._copying_later(self._is_fitting):
            files = files_of(prefix)
            self._note_save(files, self._step, aliases=aliases, metadata=metadata, goal=goal)
        if "final" in aliases:
            self._adapter.checkpoints.flush()

    def _note_save(self, files: list[str], step: int, **described: Any) -> None:
        if self.run.is_primary and files:
            self._adapter.add_bookmark(_model.fingerprint(self.model), step)
            self._adapter.checkpoints.add(files, step, **described)


def _goals_beside(callback: object) -> Iterator[tuple[str, Goal]]:
    """Call it inside one of `callback`'s hooks. That of `EarlyStopping` comes first."""
    others = _callbacks_beside(callback)
    for other in (other for other in others if isinstance(other, EarlyStopping)):
        yield f"eval/{other.monitor}", "min" if other.monitor_op is np.less else "max"
    yield from filter(None, (getattr(other, "_goal", None) for other in others))  # Our callback's.


def _saving_beside(callback: object) -> list[Any]:
    """Paddle's own callbacks that have a `save_dir`. Ours looks after its folder itself."""
    others = (c for c in _callbacks_beside(callback) if not hasattr(c, "_goal"))
    return [c for c in others if isinstance(c, (EarlyStopping, ModelCheckpoint)) and c.save_dir]


def _callbacks_beside(callback: object) -> list[Any]:
    """Paddle tells a callback nothing of the others, but their list is what calls its hooks."""
    frame = inspect.currentframe()
    for _ in range(_NEAREST_FRAMES):
        if (frame := frame and frame.f_back) and frame.f_code.co_name == "_call":
            callbacks = list(getattr(frame.f_locals.get("self"), "callbacks", ()))
            return callbacks if any(other is callback for other in callbacks) else []
    return []


class Companion(Callback):
    """The base of the callbacks that work beside a `RunCallback`, or beside a given run.

    It counts steps and epochs as `RunCallback` does, whichever of the two comes first.
    """

    _run: Run | None
    _step, _epoch = 0, -1
    _has_begun = False

    def on_train_begin(self, logs: Logs = None) -> None:
        self._has_begun = False

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        # Only now has every callback had its `on_train_begin`.
        if not self._has_begun:
            self._has_begun = True
            if partners := self._partners():
                self._step, self._epoch = partners[0]._origin
            elif self._run is not None:
                self._step = max(self._step, self._run.last_step or 0)
        self._epoch += 1

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        self._step += 1

    def _partners(self) -> list[RunCallback]:
        """A callback is not told of the others, but all of one fit are given the same `params`."""
        found = (c for c in _alive if c.params is self.params and self._run in (None, c.run))
        return sorted(found, key=lambda callback: callback._joined_at)

    def _runs(self) -> list[Run]:
        return [self._run] if self._run else list(dict.fromkeys(c.run for c in self._partners()))
