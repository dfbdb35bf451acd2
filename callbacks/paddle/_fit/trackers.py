"""Callbacks for one tracker each. They only translate constructor arguments."""

from __future__ import annotations

from typing import Any

from runcast.adapter import LogModel
from runcast.callbacks._wandb_arguments import run_from_wandb_arguments
from runcast.callbacks.paddle._fit.callback import RunCallback


class ClearMLCallback(RunCallback):
    """Reports to ClearML.

    Args:
        offline: Write an offline session. By default `CLEARML_OFFLINE_MODE`.
        task_type: Such as "training" or "testing".
        output_uri: Where checkpoints go. By default ClearML's file server.
        options: The other arguments of `RunCallback`.

    Example::

        model.fit(train, valid, callbacks=[ClearMLCallback(project="digits")])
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


class VisualDLCallback(RunCallback):
    """Reports to VisualDL. Its first argument is that of `paddle.callbacks.VisualDL`.

    Args:
        log_dir: The folder that holds the runs. It is another name for `dir`.
        options: The other arguments of `RunCallback`.

    Example::

        model.fit(train, valid, callbacks=[VisualDLCallback("runs")])  # visualdl --logdir runs
    """

    def __init__(self, log_dir: str | None = None, **options: Any) -> None:
        super().__init__("visualdl", **{"dir": log_dir, **options})


class TensorBoardCallback(RunCallback):
    """Reports to TensorBoard.

    Args:
        log_dir: The folder that holds the runs. It is another name for `dir`.
        options: The other arguments of `RunCallback`.

    Example::

        model.fit(train, callbacks=[TensorBoardCallback("runs")])  # tensorboard --logdir runs
    """

    def __init__(self, log_dir: str | None = None, **options: Any) -> None:
        super().__init__("tensorboard", **{"dir": log_dir, **options})


class WandbCallback(RunCallback):
    """Reports to W&B, in place of Paddle's callback of this name.

    The `wandb.Run` is `callback.run.native("wandb")`.

    Args:
        project: The W&B project.
        entity: The W&B user or team.
        name: The name that W&B shows.
        dir: The folder that holds the runs.
        mode: "online", "offline" or "disabled". By default `WANDB_MODE`.
        job_type: As for `wandb.init`.
        log_freq: As for `RunCallback`, and so are `log_model`, `keep` and `sync_dist`.
        options: The usual arguments of `wandb.init`, and the other arguments of `Run`.

    Example::

        model.fit(train, valid, callbacks=[WandbCallback(project="digits", entity="lab")])
    """

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        *,
        log_freq: int = 1,
        log_model: LogModel = False,
        keep: int | None = None,
        sync_dist: bool = False,
        **options: Any,
    ) -> None:
        options.update(project=project, entity=entity, name=name, dir=dir, job_type=job_type)
        run = run_from_wandb_arguments(mode=mode, **options)
        super().__init__(
            run=run, log_freq=log_freq, log_model=log_model, keep=keep, sync_dist=sync_dist
        )
        self._adapter.owns_run = True
