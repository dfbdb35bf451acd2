"""A logger with the arguments, folders and files of Lightning's `TensorBoardLogger`."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.context
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fsspec
import torch

from runcast import Run
from runcast.adapter import Adapter
from runcast.backend import REDACTED
from runcast.callbacks._helpers import StrPath, read_json, to_hparams
from runcast.callbacks.lightning import _versions
from runcast.callbacks.lightning._bases import (
    FabricTensorBoardLogger,
    StockTensorBoardLogger,
    pass_for,
    save_hparams_to_yaml,
)
from runcast.callbacks.lightning._logger import RunLogger, undecided_resumes
from runcast.callbacks.lightning._steps import running_trainer
from runcast.callbacks.lightning._versions import DEFAULT_NAME


class TensorBoardLogger(RunLogger, StockTensorBoardLogger):
    """Logs to TensorBoard. It replaces Lightning's and Fabric's loggers of the same name.

    It takes their arguments, and writes to `save_dir/name/version/sub_dir` as they do. `save_dir`
    can be a URL. `options` takes the other arguments of `RunLogger`.

    If you pass `project`, `id` or `dir`, or no `save_dir`, it writes to runcast's usual folder,
    `<dir>/<project>/<id>`, instead. With `project`, `name` is the run's name.

    Example::

        Trainer(logger=TensorBoardLogger("runs", "digits"))  # tensorboard --logdir runs
    """

    def __init__(
        self,
        save_dir: StrPath | None = None,
        name: str | None = DEFAULT_NAME,
        version: int | str | None = None,
        log_graph: bool = False,
        default_hp_metric: bool = False,
        prefix: str = "",
        sub_dir: StrPath | None = None,
        *,
        root_dir: StrPath | None = None,
        max_queue: int | None = None,
        flush_secs: float | None = None,
        filename_suffix: str | None = None,
        comment: str | None = None,
        purge_step: int | None = None,
        **options: Any,
    ) -> None:
        top = root_dir if save_dir is None else save_dir
        options = {key: value for key, value in options.items() if value is not None}
        layout = _versions.Layout.of(top, name, version, sub_dir, options)
        options = {**layout.run_options, **options}
        self._start(Adapter(layout.backends, **options), log_graph, prefix)
        given: Any = (top or "", name, version, log_graph, default_hp_metric, prefix, sub_dir)
        StockTensorBoardLogger.__init__(self, *given)
        self._layout, self._run_options = layout, options
        self._is_fabrics = root_dir is not None
        self._folder: Path | None = None
        """Where the run was when the names that Lightning's properties read were last set."""
        self.hparams: dict[Any, Any] = {}
        self._hparams_file: str | None = None
        self._is_hparams_file_final = False
        if purge_step is not None and self._adapter.has_fixed_id:
            self.run.rewind(purge_step - 1)

    def __getstate__(self) -> dict[str, Any]:
        """As in Lightning, a copy finds a version of its own if none has been chosen yet."""
        is_open = self._layout.is_lightnings and self._version is None and "run" not in vars(self)
        # A spawned rank is no such copy: it trains for the original.
        if is_open and multiprocessing.context.get_spawning_popen() is None:
            return {**vars(self), **dict.fromkeys(("_adapter", "_stopping", "_saves"))}
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "run" not in state:
            adapter = Adapter(state["_layout"].backends, **state["_run_options"])
            vars(self).update(state)
            self._start(adapter, self._logs_graph, self._prefix)
        else:
            super().__setstate__(state)

    @functools.cached_property
    def run(self) -> Run:
        """The `Run` that this logger writes to. Use it to log media, or to finish the run."""
        # It gets its folder only now, since a subclass may say what `log_dir` is.
        vars(self)["run"] = run = self._adapter.run  # The properties below come back here.
        if not self._layout.is_lightnings or self._is_in_earlier_place():
            self._take_names_of(run.dir)
        elif self._layout.is_remote:
            self._adapter.switch_to(_versions.id_of(self.version) or run.id)
        else:
            folder = Path(self.log_dir)
            id = _versions.id_of(self.version, self.sub_dir)
            self._adapter.switch_to(id or read_json(folder / "run.json").get("id", run.id), folder)
        self._folder = run.dir
        return run

    @property
    def name(self) -> str:
        self._follow_run(may_wait=True)
        return self._name

    @property
    def version(self) -> int | str:  # type: ignore[override]
        self._follow_run()
        if self._version is None:
            self._version = self._new_version()
        return self._version

    @property
    def save_dir(self) -> str:
        self._follow_run(may_wait=True)
        return self._root_dir

    @property
    def root_dir(self) -> str:
        """`save_dir/name`. If you passed `root_dir=`, it is that folder, as in Fabric."""
        return self.save_dir if self._is_fabrics else os.path.join(self.save_dir, self.name)

    @property
    def log_dir(self) -> str:
        version = _versions.folder_name(self.version)
        below = [] if self.sub_dir is None else [self.sub_dir]
        return _versions.expanded(os.path.join(self._versions_dir, version, *below))

    @property
    def _versions_dir(self) -> str:
        return os.path.join(self.root_dir, self.name) if self._is_fabrics else self.root_dir

    def log_hyperparams(self, params: Any, metrics: Any = None, step: int | None = None) -> None:
        super().log_hyperparams(params, metrics, step)
        if self._adapter.is_recording:
            with self._adapter.guarding(self.NAME_HPARAMS_FILE):
                omegaconf = sys.modules.get("omegaconf")
                if omegaconf and isinstance(params, omegaconf.Container):
                    self.hparams = omegaconf.OmegaConf.merge(self.hparams, _without_secrets(params))
                else:
                    self.hparams.update(_without_secrets(params))
            if not undecided_resumes:
                self._write_hparams_file(is_final=False)

    def save(self) -> None:
        super().save()
        self._complete_event_file()
        if not undecided_resumes:
            self._write_hparams_file(is_final=True)

    def finalize(self, status: str) -> None:
        """After a successful stage, the event file is complete when this returns."""
        self._complete_event_file()
        super().finalize(status)
        if status == "success" and self._adapter.is_recording:
            self._write_hparams_file(is_final=True)
            self.run.flush()

    def _complete_event_file(self) -> None:
        """A script may read it next. A trainer must not wait, and an upload would be slow."""
        if self._adapter.is_recording and not (running_trainer() or self._layout.is_remote):
            self.run.flush()

    def _can_draw(self, model: Any, inputs: Any) -> bool:
        is_named = isinstance(inputs, Mapping) and any(map(torch.is_tensor, inputs.values()))
        if is_named or isinstance(inputs, (torch.Tensor, tuple)):
            return True
        FabricTensorBoardLogger.log_graph(self, model, inputs)  # Of these it only warns.
        return False

    def _new_version(self) -> int | str:
        finder = FabricTensorBoardLogger if self._is_fabrics else type(self)
        version = finder._get_next_version(self)
        if not (isinstance(version, int) and self._adapter.is_recording):
            return version
        if self._layout.is_remote:
            return _versions.reserve(self._adapter.run.dir.parent, version, self)
        return _versions.reserve(Path(_versions.expanded(self._versions_dir)), version, self)

    def _is_in_earlier_place(self) -> bool:
        """runcast 0.1 named some folders differently, and gave Lightning absolute paths."""
        options = self._first_options("tensorboard")
        return options is not None and "log_dir" not in options

    def _follow_run(self, *, may_wait: bool = False) -> None:
        """`ResumeRun` may have changed the run for a checkpoint's."""
        if may_wait and self._version is None and self._layout.is_lightnings:
            return
        if (folder := self.run.dir) == self._folder or self._folder is None:
            return
        before, self._folder = self._folder, folder
        if not self._layout.is_lightnings or self._is_in_earlier_place():
            self._take_names_of(folder)
            return
        depth = 0 if self._layout.is_remote else len(Path(self._sub_dir or "").parts)
        top, left = (folder, *folder.parents)[depth], (before, *before.parents)[depth]
        if self._version != "":
            self._version = _versions.version_of(top.name)
            _versions.release(left)
        if not self._layout.is_remote and Path(os.path.abspath(self.log_dir)) != folder:
            self._take_names_of(folder)

    def _take_names_of(self, folder: Path) -> None:
        self._root_dir, self._name = str(folder.parent.parent), folder.parent.name
        self._version, self._sub_dir = folder.name, None

    def _write_hparams_file(self, *, is_final: bool) -> None:
        """As in Lightning, it holds what came before the first `save`, and never replaces one."""
        if self._is_hparams_file_final or not self._adapter.is_recording:
            return
        self._is_hparams_file_final = is_final
        path = os.path.join(self.log_dir, self.NAME_HPARAMS_FILE)
        with self._adapter.guarding(self.NAME_HPARAMS_FILE):
            filesystem, _ = fsspec.core.url_to_fs(path)
            if path == self._hparams_file or not filesystem.exists(path):
                self._hparams_file = path
                filesystem.makedirs(self.log_dir, exist_ok=True)
                save_hparams_to_yaml(path, dict(self.hparams))


def _without_secrets(params: Any) -> dict[Any, Any]:
    """Other values keep their types, so that `load_from_checkpoint(hparams_file=)` gets them."""
    plain = to_hparams(params, lambda message: None)
    with contextlib.suppress(TypeError):
        given = params if isinstance(params, Mapping) else vars(params)
        return {
            key: safe if REDACTED in str(safe := plain.get(str(key), REDACTED)) else value
            for key, value in given.items()
        }
    return plain


pass_for("TensorBoardLogger", lambda kind: TensorBoardLogger in kind.__mro__)
