"""Loggers for the trackers that Lightning has none for. They only translate arguments."""

from __future__ import annotations

from typing import Any

from runcast.callbacks._helpers import NullExperiment
from runcast.callbacks.lightning._experiments import Native
from runcast.callbacks.lightning._logger import RunLogger


class ClearMLLogger(RunLogger):
    """Logs to ClearML. `experiment` is a proxy for the `clearml.Task`.

    Args:
        offline: Whether to write an offline session. By default `CLEARML_OFFLINE_MODE` decides.
        task_type: ClearML's task type, such as "training" or "testing".
        output_uri: Where checkpoints go. By default ClearML's file server.
        options: The other arguments of `RunLogger`.

    Example::

        Trainer(logger=ClearMLLogger(project="digits", name="baseline", log_model=True))
    """

    def __init__(
        self,
        *,
        offline: bool | None = None,
        task_type: str = "training",
        output_uri: str | None = None,
        **options: Any,
    ) -> None:
        own = {"offline": offline, "task_type": task_type, "output_uri": output_uri}
        super().__init__({"clearml": own}, **options)

    @property
    def experiment(self) -> Any:
        return Native(self.run, "clearml") if self.run.is_primary else NullExperiment()


class VisualDLLogger(RunLogger):
    """Logs to VisualDL. It takes the arguments of `RunLogger`.

    Example::

        Trainer(logger=VisualDLLogger(project="digits"))  # visualdl --logdir runs
    """

    def __init__(self, **options: Any) -> None:
        super().__init__("visualdl", **options)


TensorBoardLogger = RunLogger
"""For the pickles of the first release, which had it here."""
