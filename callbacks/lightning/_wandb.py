"""A logger with the arguments and methods of Lightning's `WandbLogger`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from runcast.adapter import Adapter, LogModel
from runcast.callbacks._helpers import StrPath, default_project, import_safely, is_figure
from runcast.callbacks._wandb_arguments import run_from_wandb_arguments
from runcast.callbacks.lightning import _wandb_globals
from runcast.callbacks.lightning._bases import StockWandbLogger, pass_for
from runcast.callbacks.lightning._experiments import STEP_KEY, OtherRank
from runcast.callbacks.lightning._logger import RunLogger
from runcast.callbacks.lightning._uploads import SaveFinder
from runcast.callbacks.lightning._versions import DEFAULT_NAME
from runcast.callbacks.lightning._wandb_experiment import WandbExperiment
from runcast.callbacks.lightning._wandb_media import MediaMethods, is_wandbs


class WandbLogger(RunLogger, MediaMethods, StockWandbLogger):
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

    def __getstate__(self) -> dict[str, Any]:
        _ = self.experiment  # As in Lightning, so that `wandb.run` outlasts the copies.
        return super().__getstate__()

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
        if isinstance(experiment := self.experiment, WandbExperiment) and experiment._is_config_out:
            _ = experiment.config  # The user may still hold it, and reading brings it up to date.

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log metrics. A value may also be text, a figure, or one of W&B's own objects."""
        if self._experiment is None:
            _ = self.experiment  # Fabric never reads it.
        own = {key: v for key, v in metrics.items() if type(v) is not float and _is_media(v)}
        super().log_metrics({key: metrics[key] for key in metrics if key not in own}, step)
        for key in [key for key in own if isinstance(own[key], Mapping)]:
            self.log_metrics({f"{key}/{name}": v for name, v in own.pop(key).items()}, step)
        if own:
            self._log_as_wandb(own, step)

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

    def _log_gallery(self, key: str, images: list[tuple[Any, Any]], step: int | None) -> bool:
        if any(hasattr(image, "to_plotly_json") for image, _ in images):
            return False
        experiment = self.experiment
        if isinstance(experiment, WandbExperiment) and not experiment._is_gallery(images):
            return False
        wrap = import_safely("wandb").Image
        self._log_as_wandb({key: [wrap(image, **options) for image, options in images]}, step)
        return True

    def _log_wandbs_cells(self, key: str, columns: Any, rows: Any, step: int | None) -> None:
        """Only the SDK can show such cells as a `wandb.Audio`."""
        self._log_as_wandb({key: import_safely("wandb").Table(columns=columns, data=rows)}, step)

    def _log_as_wandb(self, values: Mapping[str, Any], step: int | None) -> None:
        row = {self._prefixed(key): value for key, value in values.items()}
        at = self._default_step(self.run.last_step) if step is None else step
        self.experiment.log({**row, STEP_KEY: (self.run.last_step or 0) if at is None else at})


def _is_media(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_is_media, value.values()))
    return isinstance(value, str) or is_wandbs(value) or is_figure(value)


pass_for("WandbLogger", lambda kind: WandbLogger in kind.__mro__)
