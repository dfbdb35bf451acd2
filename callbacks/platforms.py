"""The `TrainPlatform` interface that motion-diffusion projects share, for every tracker."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from runcast import Run
from runcast.adapter import Adapter, Backends
from runcast.callbacks._helpers import (
    Reporter,
    StrPath,
    default_project,
    is_installed,
    read_json,
    to_hparams,
    warn,
)
from runcast.callbacks._wandb_arguments import run_from_wandb_arguments
from runcast.events import Status

__all__ = [
    "ClearmlPlatform",
    "CombinedPlatform",
    "NoPlatform",
    "TensorboardPlatform",
    "TrainPlatform",
    "VisualDLPlatform",
    "WandBPlatform",
    "WandbPlatform",
    "Wandb_ClearML_Platform",
]

_PROJECT = "motion_diffusion"
_TRACKERS = ("clearml", "tensorboard", "visualdl", "wandb")


class TrainPlatform(Reporter):
    """Reports to a run that is stored in `save_dir` and named after it.

    Using the same `save_dir` again continues the run. Nothing is written before the first scalar or
    video, because these scripts report their arguments and then check that `save_dir` is new.

    Args:
        save_dir: The training's output folder.
        backends: As for `Run`.
        config: Hyperparameters to log.
        run: An existing run to report to. `close` leaves it open.
        options: The other arguments of `Run`. `project` is by default "motion_diffusion".

    Example::

        platform = TrainPlatform(args.save_dir, ["tensorboard", "clearml"])
        platform.report_args(args, name="Args")
        platform.report_scalar("loss", loss, iteration=step, group_name="Loss")
        platform.close()
    """

    def __init__(
        self,
        save_dir: StrPath,
        backends: Backends = None,
        *,
        config: object = None,
        run: Run | None = None,
        **options: Any,
    ) -> None:
        folder = Path(os.path.abspath(os.path.expanduser(save_dir)))
        self.name = str(options.get("name") or folder.name)
        if run is None:
            project = default_project(_PROJECT)
            given = {key: value for key, value in options.items() if value is not None}
            options = {"dir": folder, "project": project, **given, "name": self.name}
        self._adapter = self._make_adapter(backends, run, options)
        # Elsewhere than in `save_dir`, an equal name may be another training's.
        self._may_continue = options.get("dir") == folder and "id" not in options
        if config is not None:
            self._adapter.hold_hparams(config)

    @property
    def run(self) -> Run:
        """The `Run` that it reports to."""
        self._continue_earlier_run()
        return self._adapter.run

    def report_scalar(
        self, name: str, value: Any, iteration: int, group_name: str | None = None
    ) -> None:
        """Log a number under `<group_name>/<name>`.

        Args:
            name: The metric's name.
            value: A number, or a tensor of one element.
            iteration: The step.
            group_name: Put before `name`, with a slash.
        """
        self.run.log_metrics({_key(group_name, name): value}, iteration)

    def report_args(self, args: object, name: str) -> None:
        """Log hyperparameters.

        Args:
            args: A `Namespace`, or any other config.
            name: The section to put them in.
        """
        if self._adapter.run.is_primary:
            values = to_hparams(args, warn)
            self._adapter.hold_hparams({name: values} if name else values)

    def report_video(
        self, name: str, local_path: StrPath, iteration: int, group_name: str | None = None
    ) -> None:
        """Log a video under `<group_name>/<name>`.

        Args:
            name: The name to show it under.
            local_path: An MP4, GIF or WebM file.
            iteration: The step.
            group_name: Put before `name`, with a slash.
        """
        self.run.log_video(_key(group_name, name), local_path, iteration)

    def report_video_list(
        self, name: str, mp4_root_path: StrPath, iteration: int, group_name: str | None = None
    ) -> None:
        """Log each video of a folder under `<group_name>/<name>/<the file's stem>`.

        Args:
            name: The name to show them under.
            mp4_root_path: A folder of MP4, GIF or WebM files.
            iteration: The step.
            group_name: Put before `name`, with a slash.
        """
        self.run.log_video(_key(group_name, name), mp4_root_path, iteration)

    def report_media(self, title: str, series: str, iteration: int, local_path: StrPath) -> None:
        """Log a video, or a folder of videos, as motion-diffusion-model does.

        Args:
            title: The first part of the key.
            series: The second part of the key.
            iteration: The step.
            local_path: The file or folder.
        """
        self.report_video(series, local_path, iteration, title)

    def close(self) -> None:
        """End the run, unless it was given as `run=`."""
        self.__exit__(*sys.exc_info())

    def _make_adapter(
        self, backends: Backends, run: Run | None, options: dict[str, Any]
    ) -> Adapter:
        return Adapter(backends, run=run, **options)

    def _close(self, status: Status | None) -> None:
        if status is None:
            self._continue_earlier_run()
        self._adapter.close(status)

    def _continue_earlier_run(self) -> None:
        """Not sooner, or a script that refuses its `save_dir` would mark the earlier run failed."""
        if self._may_continue:
            self._may_continue = False
            if earlier := _first_run_named(self.name, self._adapter.run.dir.parent):
                self._adapter.switch_to(earlier)


class CombinedPlatform(TrainPlatform):
    """Several trackers: `backends`, else `RUNCAST_BACKENDS`, else all that are installed.

    Example::

        platform = CombinedPlatform(args.save_dir, ["tensorboard", "clearml"])
    """

    def __init__(self, save_dir: StrPath, backends: Backends = None, **options: Any) -> None:
        if backends is None and not (options.get("run") or os.environ.get("RUNCAST_BACKENDS")):
            backends = [name for name in _TRACKERS if is_installed(name)] or None
        super().__init__(save_dir, backends, **options)


class NoPlatform(TrainPlatform):
    """Takes any arguments and every call, and writes nothing.

    Example::

        platform = NoPlatform(args.save_dir)
    """

    def __init__(self, save_dir: StrPath | None = None, *unused: Any, **named: Any) -> None:
        # Any rank but zero is silent.
        super().__init__(save_dir or ".", run=Run([], rank=1))


class _OneTracker(TrainPlatform):
    """A `TrainPlatform` for the one tracker that its subclass names."""

    _backend: ClassVar[str]

    def __init__(self, save_dir: StrPath, config: object = None, **options: Any) -> None:
        """Options that `Run` does not take, such as `offline`, are the tracker's."""
        of_run = {*inspect.signature(Run).parameters, "run"}
        own = {name: options.pop(name) for name in list(options) if name not in of_run}
        backends = None if options.get("run") and not own else {self._backend: own}
        super().__init__(save_dir, backends, config=config, **options)


class ClearmlPlatform(_OneTracker):
    """Reports to ClearML.

    Example::

        platform = ClearmlPlatform(args.save_dir, task_type="testing")
    """

    _backend = "clearml"


class TensorboardPlatform(_OneTracker):
    """Writes TensorBoard's files below `save_dir`.

    Example::

        platform = TensorboardPlatform(args.save_dir)
    """

    _backend = "tensorboard"


class VisualDLPlatform(_OneTracker):
    """Writes VisualDL's files below `save_dir`.

    Example::

        platform = VisualDLPlatform(args.save_dir)
    """

    _backend = "visualdl"


class WandbPlatform(_OneTracker):
    """Reports to Weights & Biases.

    Example::

        platform = WandbPlatform(args.save_dir, entity="lab")
    """

    _backend = "wandb"


WandBPlatform = WandbPlatform  # The original project's spelling.


class Wandb_ClearML_Platform(TrainPlatform):
    """Reports to Weights & Biases, and if asked to ClearML too.

    Args:
        save_dir: The training's output folder.
        wandb_cfg: The arguments of `wandb.init`, as a mapping or an OmegaConf node. Its `project`,
            `name` and `tags` serve both trackers.
        cfg: Hyperparameters to log.
        open_cleanml: Also report to ClearML. The projects spell it so.

    Example::

        platform = Wandb_ClearML_Platform(args.save_dir, {"project": "motion"}, args, True)
    """

    def __init__(
        self,
        save_dir: StrPath,
        wandb_cfg: Mapping[str, Any],
        cfg: object,
        open_cleanml: bool = False,
    ) -> None:
        self.open_cleanml = open_cleanml
        if (omegaconf := sys.modules.get("omegaconf")) and omegaconf.OmegaConf.is_config(wandb_cfg):
            wandb_cfg = omegaconf.OmegaConf.to_container(wandb_cfg, resolve=True)
        self._cfg = cfg
        super().__init__(save_dir, **wandb_cfg)

    def _make_adapter(
        self, backends: Backends, run: Run | None, options: dict[str, Any]
    ) -> Adapter:
        others = ["clearml"] if self.open_cleanml else []
        # `wandb_cfg` describes a run of its own, so one that is already open is not adopted.
        made = run_from_wandb_arguments(
            config=self._cfg, experiment=False, other_backends=others, **options
        )
        adapter = Adapter(run=made)
        adapter.owns_run = True
        return adapter


def _key(group_name: str | None, name: str) -> str:
    return f"{group_name}/{name}" if group_name else str(name)


def _first_run_named(name: str, project_dir: Path) -> str | None:
    """The one that was made first. Any later one is what a refused start left behind."""
    found = []
    for manifest in project_dir.glob("*/run.json"):
        with contextlib.suppress(OSError):
            if read_json(manifest).get("name") == name:
                id = manifest.parent.name  # It tells its time only to the second.
                found.append((id[:15], manifest.stat().st_mtime_ns, id))
    return min(found)[-1] if found else None
