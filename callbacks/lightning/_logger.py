"""Lightning's `Logger` interface over a `Run`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from runcast import Run
from runcast.adapter import Adapter, Backends, LogModel, status_after
from runcast.callbacks._helpers import NullExperiment, warn
from runcast.callbacks.lightning._bases import Logger, take_log_dir_from
from runcast.callbacks.lightning._stopping import StopOnRequest
from runcast.callbacks.lightning._uploads import SaveFinder
from runcast.callbacks.writer import SummaryWriter

undecided_resumes: weakref.WeakSet[object] = weakref.WeakSet()
"""The `ResumeRun` callbacks that may yet change a logger's run for a checkpoint's."""
training_steps: weakref.WeakKeyDictionary[Run, int] = weakref.WeakKeyDictionary()
"""The step that each run was last given in training, rather than in an evaluation."""


class RunLogger(Logger):
    """Reports a `Trainer` or `Fabric` to any set of trackers, as one run.

    Args:
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_model: True uploads the best and the last checkpoint when the fit ends. "all" uploads
            each one as it is saved, and "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        log_graph: Log the module's graph, from its `example_input_array`.
        prefix: Put before each metric's key, with a dash.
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
        self._adapter = Adapter(backends, run=run, log_model=log_model, keep=keep, **options)
        self.run = self._adapter.run
        self._prefix = prefix
        self._has_trained = False
        self._logs_graph = log_graph
        self._graph: tuple[Any, Any] | None = None
        self._saves = SaveFinder(self._adapter)
        self._writer = SummaryWriter(run=self.run)
        self._stopping = StopOnRequest(self._adapter)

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
        return str(self.run.dir.parent.parent)

    @property
    def root_dir(self) -> str:
        return str(self.run.dir.parent)

    @property
    def log_dir(self) -> str:
        return str(self.run.dir)

    @property
    def experiment(self) -> Any:
        """A `SummaryWriter` over the run. Lightning reads this early, so it opens nothing."""
        return self._writer if self.run.is_primary else NullExperiment()

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if not self.run.is_primary:
            return
        if torch.is_grad_enabled():
            self._note_training(step)
        elif "epoch" in metrics and step == 0 and (last := self._last_epoch_step()):
            # These are the results of an evaluation by a trainer that did not do the fit, as under
            # `ddp_spawn`. It has neither the step nor the epoch.
            metrics, step = {key: value for key, value in metrics.items() if key != "epoch"}, last
        if self._prefix:
            metrics = {self._prefixed(key): value for key, value in metrics.items()}
        self.run.log_metrics(metrics, step)
        if self._graph is not None:
            (model, inputs), self._graph = self._graph, None
            self.run.log_graph("graph", model, step, inputs=inputs)

    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        """Unless the run has an explicit id, they wait for the trainer or the first metric.

        A checkpoint may yet name another run, and opening this one would leave it as a stray.
        """
        if self._adapter.has_fixed_id:
            self.run.log_hparams(params)
        else:
            self._adapter.hold_hparams(params)
        if metrics is not None:
            self.log_metrics(
                metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}, step
            )

    def save(self) -> None:
        self._saves.collect()
        if not undecided_resumes:
            self._adapter.save(only_held=True)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Lightning calls this before every stage. It logs once, and only if that was asked for."""
        self._stopping.join(getattr(model, "_trainer", None))
        if not self.run.is_primary:
            return
        self._adapter.prepare()
        self._infer_goals(getattr(model, "_trainer", None))  # `trainer` raises if there is none.
        if not self._logs_graph and input_array is None:
            return
        self._logs_graph = False
        inputs = getattr(model, "example_input_array", None) if input_array is None else input_array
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
        """Lightning calls this after each of fit, validate and test, so success ends nothing."""
        if not self.run.is_primary:
            return
        self._saves.finish(has_plugin_ended=status == "success")
        self._adapter.save()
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
                warn(
                    f"Training goes on from step {step}, but run {self.run.id} has reached step "
                    f"{last}, so its curves will overlap. To resume, add the callback ResumeRun() "
                    "and give ckpt_path=. To start afresh, give the run another id."
                )
        self._has_trained = True
        if step is not None:
            training_steps[self.run] = step

    def _last_epoch_step(self) -> int | None:
        """Lightning adds the epoch to what is on the training axis, and not to other steps."""
        point = self._adapter.last_point(self._prefixed("epoch"))
        return point[0] if point else None

    def _prefixed(self, key: str) -> str:
        return f"{self._prefix}-{key}" if self._prefix else key


take_log_dir_from(RunLogger)
