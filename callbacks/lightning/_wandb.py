"""A logger with the arguments and methods of Lightning's `WandbLogger`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from runcast.adapter import Adapter, LogModel
from runcast.callbacks._helpers import (
    StrPath,
    default_project,
    import_safely,
    is_data_frame,
    is_figure,
)
from runcast.callbacks._wandb_arguments import run_from_wandb_arguments
from runcast.callbacks.lightning import _wandb_globals
from runcast.callbacks.lightning._bases import StockWandbLogger, pass_for
from runcast.callbacks.lightning._experiments import STEP_KEY, OtherRank
from runcast.callbacks.lightning._logger import RunLogger
from runcast.callbacks.lightning._uploads import SaveFinder
from runcast.callbacks.lightning._versions import DEFAULT_NAME
from runcast.callbacks.lightning._wandb_experiment import WandbExperiment
from runcast.callbacks.lightning._wandb_stand_in import is_wandbs


class WandbLogger(RunLogger, StockWandbLogger):
    """Logs to W&B. It replaces Lightning's logger of the same name, and takes its arguments.

    `options` takes the usual arguments of `wandb.init`, and the other arguments of `Run`.

    As in Lightning, checkpoints go to `save_dir/project/id`, and `save_dir` is by default the
    working directory. runcast's own folder for the run is under `save_dir` if you gave a local
    one, and otherwise under `runs`.

    Example::

        Trainer(logger=WandbLogger(project="digits", entity="lab", log_model=True))
    """

    def __init__(
        self,
        name: str | None = None,
        save_dir: StrPath | None = None,
        version: str | None = None,
        offline: bool | None = None,
        dir: StrPath | None = None,
        id: str | None = None,
        anonymous: bool | None = None,
        project: str | None = None,
        log_model: LogModel = False,
        experiment: Any = None,
        prefix: str = "",
        checkpoint_name: str | None = None,
        add_file_policy: str = "mutable",
        *,
        keep: int | None = None,
        **options: Any,
    ) -> None:
        top = save_dir or dir
        if isinstance(experiment, WandbExperiment):
            experiment = experiment._adapter.run.native("wandb")
        chosen = project or default_project(os.environ.get("WANDB_PROJECT") or DEFAULT_NAME)
        run = run_from_wandb_arguments(
            name=name,
            dir=None if "://" in str(top) else top,
            id=version or id,
            project=project,
            default_project=chosen,
            offline=offline,
            experiment=experiment,
            checkpoint_name=checkpoint_name,
            set_global=False,
            **options,
        )
        uploads: LogModel = "all" if log_model is True else log_model  # All that are kept.
        self._start(Adapter(run=run, log_model=uploads, keep=keep), False, prefix)
        self._adapter.owns_run = True
        self._saves = SaveFinder(self._adapter, as_wandb_logger=True, takes_top_k=log_model is True)
        # Subclasses read what Lightning's constructor keeps. It refuses `offline` with `log_model`.
        StockWandbLogger.__init__(
            self,
            name=name,
            save_dir=os.fspath(top or os.environ.get("RUNCAST_DIR") or "."),
            version=version or id,
            project=chosen,
            log_model=log_model,  # type: ignore[arg-type]
            experiment=experiment,
            prefix=prefix,
            checkpoint_name=checkpoint_name,
            **options,
        )
        self._offline = bool(offline)
        self._adopted_id: str | None = getattr(experiment, "id", None)

    @property
    def name(self) -> str:
        """The project."""
        return super().name if self._is_from_earlier_release() else str(self._project)

    @property
    def version(self) -> str:
        """The run's id. If the logger writes to a W&B run that you opened, it is that run's id."""
        return self._adopted_id or self.run.id

    @property
    def save_dir(self) -> str:
        return super().save_dir if self._is_from_earlier_release() else str(self._save_dir)

    @property
    def experiment(self) -> Any:
        """A proxy for the `wandb.Run`. Reading this does not start the run.

        From the first read on, `wandb.log`, `wandb.run` and the like also refer to this run.
        """
        if not self.run.is_primary:
            return OtherRank()
        if self._experiment is None:
            self._adopted_id = getattr(_wandb_globals.users_run(), "id", None)
            given = self._wandb_init
            is_disabled = given.get("mode") == "disabled"
            self._experiment = WandbExperiment(self.run, self._default_step, given, is_disabled)
        if isinstance(self._experiment, WandbExperiment):
            _wandb_globals.serve(self._experiment)
        return self._experiment

    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        super().log_hyperparams(params, metrics, step)
        if isinstance(experiment := self.experiment, WandbExperiment):
            vars(experiment)["_has_new_hparams"] = True

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log metrics. Text and W&B's own objects, such as a `wandb.Image`, go to W&B's SDK."""
        if self._experiment is None:
            _ = self.experiment  # Fabric never reads it.
        own = {key: v for key, v in metrics.items() if isinstance(v, str) or is_wandbs(v)}
        super().log_metrics({key: metrics[key] for key in metrics if key not in own}, step)
        if own:
            self._log_natively(own, step)

    def log_image(
        self, key: str, images: list[Any], step: int | None = None, **kwargs: Any
    ) -> None:
        has_figure = isinstance(images, list) and any(map(is_figure, images))
        if not (kwargs.keys() - {"caption"} or has_figure or is_wandbs(images)):
            self.run.log_image(self._prefixed(key), images, step, **kwargs)
        elif self.run.is_primary:  # Masks and boxes are the SDK's alone.
            wrap, items = import_safely("wandb").Image, self._items(key, images, kwargs)
            self._log_natively({key: [wrap(item, **options) for _, item, options in items]}, step)

    def log_audio(
        self, key: str, audios: list[Any], step: int | None = None, **kwargs: Any
    ) -> None:
        for name, item, options in self._items(key, audios, kwargs):
            self.run.log_audio(name, item, step, **options)

    def log_video(
        self, key: str, videos: list[Any], step: int | None = None, **kwargs: Any
    ) -> None:
        kwargs.pop("format", None)
        for name, item, options in self._items(key, videos, kwargs):
            self.run.log_video(name, item, step, **options)

    def log_table(
        self,
        key: str,
        columns: list[str] | None = None,
        data: list[list[Any]] | None = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        rows: Any = dataframe if data is None else data
        is_frame = is_data_frame(rows)
        if is_wandbs(rows.head(1).to_numpy().tolist() if is_frame else rows):
            content = {"dataframe": rows} if is_frame else {"columns": columns, "data": rows}
            self._log_natively({key: import_safely("wandb").Table(**content)}, step)
        else:
            self.run.log_table(
                self._prefixed(key), [] if rows is None else rows, step, columns=columns
            )

    log_text = log_table

    @staticmethod
    def download_artifact(
        artifact: str,
        save_dir: StrPath | None = None,
        artifact_type: str | None = None,
        use_artifact: bool | None = True,
    ) -> str:
        wandb = import_safely("wandb")
        found: Any = (
            wandb.run.use_artifact(artifact) if wandb.run is not None and use_artifact else None
        )
        if not is_wandbs(found):  # The run may be in another process.
            found = wandb.Api().artifact(artifact, type=artifact_type)
        return str(found.download(root=save_dir and os.fspath(save_dir)))

    def _is_from_earlier_release(self) -> bool:
        """runcast 0.1 had checkpoints in the run's folder, and a resume must find them there."""
        return bool((self._first_options("wandb") or {}).get("set_global"))

    def _items(
        self, key: str, items: list[Any], kwargs: Mapping[str, list[Any]]
    ) -> list[tuple[str, Any, dict[str, Any]]]:
        """Each option is a list with a value for each item."""
        if uneven := [name for name, values in kwargs.items() if len(values) != len(items)]:
            raise ValueError(f"{uneven[0]} must have a value for each of the {len(items)} items.")
        key = self._prefixed(key)
        return [
            (f"{key}/{i}" if len(items) > 1 else key, item, {k: v[i] for k, v in kwargs.items()})
            for i, item in enumerate(items)
        ]

    def _log_natively(self, values: Mapping[str, Any], step: int | None) -> None:
        row = {self._prefixed(key): value for key, value in values.items()}
        at = self._default_step(self.run.last_step) if step is None else step
        self.experiment.log({**row, STEP_KEY: (self.run.last_step or 0) if at is None else at})


pass_for("WandbLogger", lambda kind: WandbLogger in kind.__mro__)
