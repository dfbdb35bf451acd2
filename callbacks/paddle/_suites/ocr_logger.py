"""The logger that PaddleOCR's training loop calls."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runcast import Run
from runcast.adapter import Backends, LogModel
from runcast.callbacks._helpers import Reporter, to_hparams, warn
from runcast.callbacks.paddle._config import configured_adapter, lookup
from runcast.callbacks.paddle._store import Record, prefix_of, record_of
from runcast.callbacks.paddle._suites.save_folder import SaveFolder, save_at


class PaddleOCRLogger(Reporter):
    """Takes the calls of PaddleOCR's `log_writer`, and logs them to a run.

    PaddleOCR builds its loggers for evaluation and inference too, so nothing is logged, not even
    the config, before the first call.

    Args:
        backends: As for `Run`.
        config: PaddleOCR's config. It gives the hyperparameters, the folder of the saves, the save
            that training resumes from, and in a section `runcast` the arguments of `Run`.
        save_dir: Where PaddleOCR saves. By default the config's `Global.save_model_dir`.
        run: An existing run to report to. `close` leaves it open.
        log_model: "all" uploads each save, True the best and the last at `close`, and False none.
            "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        options: The other arguments of `Run`.

    Example::

        logger = PaddleOCRLogger(["visualdl", "clearml"], config=config)
        logger.log_metrics({"loss": loss}, prefix="TRAIN", step=step)
        logger.close()
    """

    _main: str | None = None
    """The key of the metric that ranks the saves."""

    def __init__(
        self,
        backends: Backends = None,
        *,
        config: Any = None,
        save_dir: str | os.PathLike[str] | None = None,
        run: Run | None = None,
        log_model: LogModel = "all",
        keep: int | None = None,
        **options: Any,
    ) -> None:
        options["backends"] = backends
        self._adapter = configured_adapter(config, run, log_model, keep, **options)
        self.run = self._adapter.run
        """The `Run` that it reports to."""
        self._config = config
        folder = save_dir or lookup(config, "Global.save_model_dir")
        self._uploads_each = log_model is not True
        loaded = lookup(config, "Global.checkpoints")
        self._resumed = record_of(prefix_of(loaded)) if loaded else None
        if self._resumed and (point := self._resumed.resume_point):
            self._adapter.continue_run(point)
        if isinstance(section := lookup(config, "Global"), dict) and section.get("save_model_dir"):
            # The loop reads it later, and would overwrite the saves of a fork's parent.
            given = section["save_model_dir"]
            if (own := self._adapter.folder_for_saves(given, "*.pdparams")) != os.fspath(given):
                folder = section["save_model_dir"] = own
        self._saves = SaveFolder(folder) if folder else None
        self._has_begun = False
        self._step_offset: int | None = None
        if self._resumed and self._saves:
            self._saves.changed()  # What the earlier job saved belongs to an earlier step.

    def log_metrics(
        self, metrics: Mapping[str, Any], prefix: str | None = None, step: int | None = None
    ) -> None:
        """Log each value under `<prefix>/<key>`.

        Args:
            metrics: Numbers, or tensors of one element, by their keys.
            prefix: Such as "TRAIN" or "EVAL".
            step: PaddleOCR's step. If it counts from 1 again after a resume, the step of the loaded
                save is added.
        """
        self._begin()
        self.run.log_metrics({prefix: metrics} if prefix else metrics, self._continued(step))
        main = lookup(self._config, "Metric.main_indicator")
        if self._main is None and str(prefix).lower() == "eval" and main in metrics:
            self._main = f"{prefix}/{main}"
            self._adapter.infer_goal(self._main, "max")

    def log_model(
        self, is_best: bool, prefix: str, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Log a save that PaddleOCR has made, unless it is unchanged since the last call.

        Args:
            is_best: Whether to give it the alias "best".
            prefix: Its name in `save_dir`, such as "latest" or "best_accuracy".
            metadata: Values to show beside it, such as its scores.
        """
        if not self.run.is_primary:
            return
        self._begin()
        folder = self._saves.path if self._saves else None
        save = save_at(folder / prefix) if folder else None
        if self._saves is None or save is None:
            if self._adapter.checkpoints.is_on:
                self._adapter.report(
                    f"Cannot log the model {prefix!r}: it is not in save_dir={folder}. "
                    "Give PaddleOCRLogger the config=, or the save_dir= that PaddleOCR saves to."
                )
            return
        # The loop announces its best model after every evaluation, improved or not.
        if not self._saves.has_changed(save):
            return
        step = self.run.last_step or 0
        if (weights := prefix_of(save.key_files[0])).name == prefix:  # Not so for a KIE model.
            self._note_run_beside(weights, step)
        # With `log_model=True`, an alias is what holds a save back for upload.
        aliases = [*([prefix] if self._uploads_each else []), *(["best"] if is_best else [])]
        # A copy, since the loop goes on changing its dict.
        shown = to_hparams(metadata, warn)
        if self._main and (last := self._adapter.last_point(self._main)) and last[0] == step:
            shown.update(monitor=self._main, score=last[1])
        name = save.name(step)
        self._adapter.checkpoints.add(save.paths, step, aliases, shown, goal="max", name=name)

    def close(self) -> None:
        """End the run, unless it was given as `run=`."""
        self.__exit__(*sys.exc_info())

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if self._resumed and (point := self._resumed.resume_point):
            self._adapter.rewind_to(point)
        if self._config is not None:
            self.run.log_hparams(self._config)

    def _continued(self, step: int | None) -> int | None:
        """After a resume, PaddleOCR restores its epoch but may count steps from 1 again."""
        if step is None or self._resumed is None:
            return step
        if self._step_offset is None:
            self._step_offset = self._resumed.step if step <= self._resumed.step else 0
        return step + self._step_offset

    def _note_run_beside(self, prefix: Path, step: int) -> None:
        record = Record.at(self._adapter.resume_point(step), prefix.name, epoch=0)
        try:
            record.write_to(prefix.parent)
        except OSError as error:
            self._adapter.report(f"A resume from {prefix} will start a new run: {error}.", error)
