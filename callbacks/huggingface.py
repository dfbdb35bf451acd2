"""The callback for Hugging Face's `transformers.Trainer`. It does not import transformers."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from runcast.callbacks._helpers import current_capture
from runcast.callbacks._trainer import TrainerReporter, model_name, run_name
from runcast.callbacks._training import TrainingLog

__all__ = ["TrainerCallback"]


class TrainerCallback(TrainerReporter):
    """Reports a `transformers.Trainer`, on the thread that trains.

    It creates its own run, unless given one. The step is the trainer's `global_step`, and after
    `resume_from_checkpoint` it continues in the run that made the checkpoint. Each trial of
    `hyperparameter_search` is a run of its own, unless you give `run` or `id`.

    Args:
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_model: True uploads the best and the last checkpoint when training ends. "all" uploads
            each one, and "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        options: The other arguments of `Run`, such as `project`, `name` and `id`.

    Example::

        with TrainerCallback(["clearml", "tensorboard"], log_model=True) as callback:
            Trainer(model, args=args, train_dataset=train, callbacks=[callback]).train()
    """

    _trials, _first_id = 0, ""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        call, adapter = _arguments_of_training(), self._adapter
        self._resumed_from, self._trial_folder = call.get("resume_from_checkpoint"), None
        if call.get("trial") is not None:
            self._trial_folder = call["self"]._get_output_dir(call["trial"])
            if adapter.owns_run and not adapter.has_fixed_id:
                self._first_id = self._first_id or self.run.id
                self._trials += 1
                if adapter.run.last_step is not None:
                    adapter.close()
                adapter.switch_to(f"{self._first_id}-{self._trials}")
        super().on_train_begin(args, state, control, **kwargs)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        super().on_log(args, state, control, logs, **kwargs)
        # The summary. Before it calls `on_train_end`, the trainer may delete its last checkpoint.
        if self._is_training and "train_runtime" in (logs or {}):
            self._adapter.checkpoints.flush()

    def on_prediction_step(self, *args: Any, **kwargs: Any) -> None:
        self._adapter.interrupt_late_evaluation()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self.on_log(args, state, control, metrics)


class ReportToCallback(TrainerCallback):
    """What `report_to="runcast"` builds. Under `runcast exec` it reports to that command's run."""

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The trainer builds it with no arguments, so the name is known only now.
        name = run_name(args) or model_name(kwargs.get("model"))
        if capture := current_capture():
            capture.suggest_name(name)
            super().__init__(run=capture.run, log_model=capture.log_model, keep=capture.keep)
            self._log = TrainingLog(self._adapter, capture.begin)
        else:
            super().__init__(name=name)


def _arguments_of_training() -> dict[str, Any]:
    """A callback is told neither the checkpoint that is resumed, nor where a trial saves."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((f.f_locals for f in frames if f.f_code.co_name == "_inner_training_loop"), {})
