"""The callback for the `Trainer` of PaddleFormers and PaddleNLP."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from runcast.adapter import Backends
from runcast.callbacks._helpers import Patches
from runcast.callbacks._trainer import TrainerReporter, model_name, run_name


class TrainerCallback(TrainerReporter):
    """Reports a `Trainer` of PaddleFormers or PaddleNLP, on the thread that trains.

    It creates its own run, unless given one. The step is the trainer's `global_step`, and after
    `resume_from_checkpoint` it continues in the run that made the checkpoint.

    Args:
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_model: True uploads the best and the last checkpoint when training ends. "all" uploads
            each one, and "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        options: The other arguments of `Run`, such as `project`, `name` and `id`.

    Example::

        with TrainerCallback(["clearml", "visualdl"], log_model=True) as callback:
            Trainer(model, args=args, train_dataset=train, callbacks=[callback]).train()
    """


class ReportToCallback(TrainerCallback):
    """What `report_to="runcast"` builds: a run for the trackers of `RUNCAST_BACKENDS`."""

    backends: Backends = None

    def __init__(self) -> None:
        super().__init__(self.backends)

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The trainer builds it with no arguments, so the name is known only now.
        super().__init__(self.backends, name=run_name(args) or model_name(kwargs.get("model")))


class ReportToClearML(ReportToCallback):
    """What `report_to="clearml"` builds."""

    backends = "clearml"


def _offer_to_report_to(integrations: ModuleType) -> None:
    """Add our names to those of `report_to`, whenever a suite is imported."""
    known = getattr(integrations, "INTEGRATION_TO_CALLBACK", {})
    known.setdefault("runcast", ReportToCallback)
    known.setdefault("clearml", ReportToClearML)


for _suite in ("paddleformers", "paddlenlp"):
    Patches("runcast").on_import(f"{_suite}.trainer.integrations", _offer_to_report_to)
