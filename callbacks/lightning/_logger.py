"""Lightning's `Logger` interface over a `Run`."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from runcast import Run
from runcast.adapter import Adapter, Backends, LogModel, status_after
from runcast.callbacks._helpers import warn
from runcast.callbacks.lightning import _bases, _steps
from runcast.callbacks.lightning._experiments import OtherRank
from runcast.callbacks.lightning._histograms import WatchMethod
from runcast.callbacks.lightning._uploads import SaveFinder, blank_state, give_fork_its_folders
from runcast.callbacks.lightning._wandb_media import MediaMethods
from runcast.callbacks.writer import SummaryWriter
from runcast.events import Start

undecided_resumes: weakref.WeakSet[object] = weakref.WeakSet()
"""The `ResumeRun` callbacks that may yet change a logger's run for a checkpoint's."""
training_steps: weakref.WeakKeyDictionary[Run, int] = weakref.WeakKeyDictionary()
"""The step that each run was last given in training, rather than in an evaluation."""
_told: weakref.WeakSet[Any] = weakref.WeakSet()


# `WatchMethod` comes last, so that a `WandbLogger` keeps the `watch` of W&B's SDK.
class RunLogger(MediaMethods, _bases.Logger, WatchMethod):
    """A Lightning logger that sends one run to any number of trackers.

    `fit`, `validate` and `test` all log to the same run. It ends when the process exits, or when
    you call `logger.run.finish()`. `log_image`, `log_audio`, `log_video`, `log_table`, `log_text`
    and `watch` take the arguments of Lightning's `WandbLogger`.

    Args:
        backends: The trackers, such as `["clearml", "wandb"]`. `Run` describes the other forms.
        run: A `Run` of your own to log to, instead of `backends` and `options`. You finish it.
        log_model: True uploads the best and the last checkpoint when the fit ends. "all" uploads
            each one as it is saved, and "reference" records only where each one is.
        keep: How many checkpoints the trackers keep. Those with an alias, such as "best", stay too.
        log_graph: Whether to log the model's graph, traced with its `example_input_array`.
        prefix: Put before each metric's name, with a dash.
        options: The other arguments of `Run`, such as `project`, `name` and `id`.

    Example::

        logger = RunLogger(["clearml", "visualdl", "wandb"], project="digits", log_model=True)
        Trainer(logger=logger).fit(model, train, valid)
    """

    def __init__(
        self,
        backends: Backends = None,
        *,
        run: Run | None = None,
        log_model: LogModel = False,
        keep: int | None = None,
        log_graph: bool = False,
        prefix: str = "",
        **options: Any,
    ) -> None:
        super().__init__()
        adapter = Adapter(backends, run=run, log_model=log_model, keep=keep, **options)
        self._start(adapter, log_graph, prefix)

    def _start(self, adapter: Adapter, log_graph: bool, prefix: str) -> None:
        """For the loggers whose next base class is Lightning's, and takes other arguments."""
        self._adapter = adapter
        self._prefix = prefix
        self._has_trained = False
        self._has_joined_others = False
        self._logs_graph = log_graph
        self._graph: tuple[Any, Any] | None = None
        self._stopping = StopOnRequest(adapter)
        self._saves = SaveFinder(adapter)
        self._experiment: Any = None
        self._default_step = _steps.DefaultStep()
        adapter.set_media_step(self._default_step)
        _bases.trainer_hook.hold(self)

    def __getstate__(self) -> dict[str, Any]:
        run = self.run  # Its folder must be settled before there are copies.
        return {**vars(self), "run": run, "_experiment": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if old := state.get("_model_log"):  # The first release's loggers were all plain ones.
            adapter = Adapter(run=self.run, log_model=old._log_model, keep=old._keep)
            adapter.owns_run = state["_owns_run"]
            if issubclass(type(self), _bases.StockWandbLogger):
                self.__class__ = RunLogger
            self._start(adapter, self._logs_graph, self._prefix)
        self._adapter.set_media_step(self._default_step)
        _bases.trainer_hook.hold(self)

    @functools.cached_property
    def run(self) -> Run:
        """The `Run` that this logger writes to. Use it to log media, or to finish the run."""
        return self._adapter.run

    @property
    def name(self) -> str:
        """The name of the project's folder."""
        return self.run.dir.parent.name

    @property
    def version(self) -> str:
        """The run's id."""
        return self.run.id

    @property
    def save_dir(self) -> str:
        """While a trainer runs, its `default_root_dir` comes before the default of `dir`."""
        root = getattr(_steps.running_trainer(), "default_root_dir", None)
        is_free = not (self._adapter.has_fixed_dir or (self.run.dir / "checkpoints").exists())
        if root and is_free and root != os.getcwd():  # That is Lightning's own default.
            return str(root)
        return str(self.run.dir.parent.parent)

    @property
    def root_dir(self) -> str:
        return str(self.run.dir.parent)

    @property
    def log_dir(self) -> str:
        return str(self.run.dir)

    @property
    def experiment(self) -> Any:
        """A `SummaryWriter` that logs to all the trackers. Reading this does not start the run."""
        if not self.run.is_primary:
            return OtherRank()
        if self._experiment is None:
            self._experiment = SummaryWriter(run=self.run)
        return self._experiment

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if not self.run.is_primary:
            return
        if torch.is_grad_enabled():
            self._note_training(step)
        elif "epoch" in metrics and (trainer := _steps.evaluating_trainer()):
            # A step 0 is that of a trainer that did not do the fit, as under `ddp_spawn`.
            if (known := _steps.evaluated_step(trainer)) is None and step == 0:
                known = self._last_epoch_step() or None
            if known is not None:  # The trainer knows the epoch no more than the step.
                step, metrics = known, {key: v for key, v in metrics.items() if key != "epoch"}
                if trainer.state.fn == "validate":
                    metrics = self._beside_fits_validation(metrics, known)
        if step is None:
            step = _steps.trainer_step()
        if self._prefix:
            metrics = {self._prefixed(key): value for key, value in metrics.items()}
        self.run.log_metrics(metrics, step)
        if self._graph is not None:
            (model, inputs), self._graph = self._graph, None
            self.run.log_graph("graph", model, step, inputs=inputs)

    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        """Log hyperparameters. They may be written only when the trainer starts or a metric comes.

        Until then a checkpoint may name another run to continue, and this one would be left empty.
        """
        if not self.run.is_primary:
            return
        trainer = _steps.trainer_setting_up()
        if trainer and trainer.state.fn != "fit" and trainer.ckpt_path and self._adapter.hparams():
            params = {}  # The model may have been built with its defaults.
        if self._adapter.has_fixed_id and not undecided_resumes:
            self.run.log_hparams(params)
        else:
            self._adapter.hold_hparams(params)
        if metrics is not None:
            named = metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}
            self.log_metrics(named, step)

    def save(self) -> None:
        self._saves.collect()
        if not undecided_resumes:
            self._adapter.save(only_held=True)
        if self._has_trained and not self._has_joined_others:
            self._join_other_loggers()

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Log the model's graph. The trainer's own calls log it once, and only with `log_graph`."""
        attached = getattr(model, "_trainer", None)  # `trainer` raises if there is none.
        self._stopping.join(attached)
        for watcher in self._watchers if _steps.trainer_setting_up() else ():
            watcher.lend(attached, self.run)
        trainer = _steps.trainer_setting_up() if self._adapter._has_fork_from else None
        if trainer and trainer.state.fn == "fit" and trainer.logger is self:
            for callback in give_fork_its_folders(trainer, self._adapter):
                callback.load_state_dict(blank_state(callback))
        self._adapter.prepare()
        if not self.run.is_primary:
            return
        _steps.evaluated_step(attached)  # While the checkpoint is at hand.
        self._infer_goals(attached)
        self._adapter.set_loss_scaling(getattr(attached, "precision", None) == "16-mixed")
        if not self._logs_graph and input_array is None and _steps.running_trainer():
            return
        inputs = getattr(model, "example_input_array", None) if input_array is None else input_array
        if not self._can_draw(model, inputs):
            return
        self._logs_graph = False
        if inputs is not None and hasattr(model, "transfer_batch_to_device"):
            inputs = model.on_before_batch_transfer(inputs, 0)
            inputs = model.transfer_batch_to_device(inputs, model.device, 0)
            inputs = model.on_after_batch_transfer(inputs, 0)
        if undecided_resumes:
            self._graph = (model, inputs)  # Logging would open the run, whose id may yet change.
        else:
            self.run.log_graph("graph", model, inputs=inputs)

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        if self._adapter.checkpoints.is_on and self.run.is_primary:
            self._saves.look_at(checkpoint_callback)

    def finalize(self, status: str) -> None:
        """Lightning calls this after each fit, validate and test. Only a failure ends the run."""
        if not self.run.is_primary:
            return
        self._saves.finish(has_plugin_ended=status == "success")
        self._adapter.save()
        self._default_step.note_end(self.run.last_step)
        if status == "failed":
            error = sys.exc_info()[1]
            self._adapter.expect("failed" if error is None else status_after(error))
            self._adapter.close(wait=False)
            self._has_trained = False
        elif status == "finished":
            self._adapter.expect("interrupted")  # SLURM is about to requeue the job.
        else:
            if self._has_trained:
                self._adapter.checkpoints.warn_if_unused("Give the Trainer a ModelCheckpoint")
            # Evaluating a checkpoint does not make a failed fit a success.
            earlier = None if self._has_trained else self._adapter.last_status
            self._adapter.expect(earlier or "finished")

    def _can_draw(self, model: Any, inputs: Any) -> bool:
        if inputs is None:
            warn("The graph lists only the layers, since the model has no example_input_array.")
        return True

    def _join_other_loggers(self) -> None:
        """The runs of one trainer's loggers are one job, for which the first of them stands."""
        self._has_joined_others = True
        if self._adapter.owns_run and (trainer := _steps.running_trainer()):
            ours = (logger for logger in trainer.loggers if isinstance(logger, RunLogger))
            first = next((logger.run for logger in ours if logger._prefix == self._prefix), None)
            self._adapter.accompany(None if first is self.run else first)

    def _first_options(self, backend: str) -> Mapping[str, Any] | None:
        """The options that the run first gave this backend, if the run exists."""
        starts = (event for event in self._adapter.history() if isinstance(event, Start))
        return next((start.backends.get(backend, {}) for start in starts), None)

    def _infer_goals(self, trainer: Any) -> None:
        if getattr(getattr(trainer, "state", None), "fn", None) != "fit":
            return
        kinds = ("early_stopping_callbacks", "checkpoint_callbacks")
        for callback in (c for kind in kinds for c in getattr(trainer, kind, ())):
            monitor, mode = getattr(callback, "monitor", None), getattr(callback, "mode", None)
            # Monitoring a counter is the usual way to keep the last few checkpoints.
            if monitor not in (None, "step", "global_step", "epoch") and mode in ("min", "max"):
                # A value that is logged both on steps and on epochs has a suffix in the loggers.
                for key in (monitor, f"{monitor}_epoch"):
                    self._adapter.infer_goal(self._prefixed(str(key)), mode)

    def _note_training(self, step: int | None) -> None:
        if not self._has_trained and step is not None:
            last = self._last_epoch_step() if self._adapter.owns_run else None
            if last is not None and step < last:
                self._adapter._warn_of_repeats(
                    f"Training starts at step {step}, but run {self.run.id} has already reached "
                    f"step {last}, so its curves will overlap. To resume the run, add the callback "
                    "ResumeRun() and pass ckpt_path= to fit. To start a new run, use another id."
                )
        if not self._has_trained and self._watchers and _steps.is_called_by_fabric():
            warn("watch() works only in a Trainer's fit. With Fabric, call run.log_histogram.")
        self._has_trained = True
        if step is not None:
            training_steps[self.run] = step

    def _beside_fits_validation(self, metrics: Mapping[str, Any], step: int) -> dict[str, Any]:
        """Another value at this step is of other data, and must not pass for the fit's own."""
        earlier = {key: self._adapter.value_at(self._prefixed(key), step) for key in metrics}
        return {
            key if earlier[key] is None else f"validate/{key}": value
            for key, value in metrics.items()
            if value != earlier[key]
        }

    def _last_epoch_step(self) -> int | None:
        """Lightning adds the epoch to what is on the training axis, and not to other steps."""
        point = self._adapter.last_point(self._prefixed("epoch"))
        return point[0] if point else None

    def _prefixed(self, key: str) -> str:
        return f"{self._prefix}-{key}" if self._prefix else key


class StopOnRequest(_bases.LentCallback):
    """Ends a fit when a person has stopped its run in a tracker."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def join(self, trainer: Any) -> None:
        if self._adapter.can_be_stopped:
            super().join(trainer)

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self._adapter.should_stop():
            trainer.should_stop = True
            # Lightning would train on until it has reached these.
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._adapter.interrupt_late_evaluation()

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end


def runs_of(trainer: Any, given: Run | None, *, needed_by: object) -> list[Run]:
    """A callback's runs: the given one, else those of the trainer's runcast loggers, if any."""
    loggers = [logger for logger in trainer.loggers if isinstance(logger, RunLogger)]
    runs = [given] if given else list(dict.fromkeys(logger.run for logger in loggers))
    # `fast_dev_run` swaps the loggers for a dummy.
    is_expected = runs or getattr(trainer, "fast_dev_run", False)
    if not is_expected and trainer.is_global_zero and trainer not in _told:
        _told.add(trainer)
        warn(
            f"{type(needed_by).__name__} and runcast's other callbacks do nothing, because the "
            "Trainer has no runcast logger. To use them, give it a logger from "
            "runcast.callbacks.lightning, or pass run= to each callback."
        )
    return runs


def _has_summary_writer(kind: type) -> bool:
    """Libraries ask for Lightning's `TensorBoardLogger` before they call `add_figure`."""
    return next((base for base in kind.__mro__ if "experiment" in vars(base)), None) is RunLogger


_bases.pass_for("TensorBoardLogger", _has_summary_writer)
