"""Loggers for one tracker each. They only translate constructor arguments."""

from __future__ import annotations

from typing import Any

from runcast import Run
from runcast._process.rank import Void
from runcast.callbacks.lightning._logger import RunLogger


class Native:
    """The SDK's own object, fetched at first use, since Lightning reads `experiment` too early."""

    def __init__(self, run: Run, backend: str) -> None:
        vars(self).update(_run=run, _backend=backend)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._run.native(self._backend), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._run.native(self._backend), name, value)


class ClearMLLogger(RunLogger):
    """Reports to ClearML. `experiment` is the `clearml.Task`.

    Args:
        offline: Write an offline session. By default `CLEARML_OFFLINE_MODE`.
        task_type: Such as "training" or "testing".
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
        return Native(self.run, "clearml") if self.run.is_primary else Void()


class VisualDLLogger(RunLogger):
    """Reports to VisualDL. It takes the arguments of `RunLogger`.

    Example::

        Trainer(logger=VisualDLLogger(project="digits"))  # visualdl --logdir runs
    """

    def __init__(self, **options: Any) -> None:
        super().__init__("visualdl", **options)


class TensorBoardLogger(RunLogger):
    """Reports to TensorBoard. It takes the arguments of `RunLogger`.

    Example::

        Trainer(logger=TensorBoardLogger(project="digits"))  # tensorboard --logdir runs
    """

    def __init__(self, **options: Any) -> None:
        super().__init__("tensorboard", **options)


class WandbLogger(RunLogger):
    """Reports to W&B. `experiment` is the `wandb.Run`.

    Example::

        Trainer(logger=WandbLogger(project="digits", entity="lab"))
    """

    def __init__(
        self, *, offline: bool | None = None, entity: str | None = None, **options: Any
    ) -> None:
        super().__init__({"wandb": {"offline": offline, "entity": entity}}, **options)

    @property
    def experiment(self) -> Any:
        return Native(self.run, "wandb") if self.run.is_primary else Void()
