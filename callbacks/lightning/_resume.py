"""Continues a run from a Lightning checkpoint."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.adapter import Adapter, ResumePoint
from runcast.callbacks._helpers import warn
from runcast.callbacks.lightning import _versions
from runcast.callbacks.lightning._bases import Callback, is_model_checkpoint
from runcast.callbacks.lightning._logger import (
    RunLogger,
    runs_of,
    training_steps,
    undecided_resumes,
)
from runcast.callbacks.lightning._steps import is_called_by_tuner, logged_step
from runcast.callbacks.lightning._uploads import blank_state, give_fork_its_folders

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer


class ResumeRun(Callback):
    """Stores the run's id in checkpoints, so that `fit(ckpt_path=...)` continues that run.

    Whatever was logged after that checkpoint is dropped from the curves. If the run had finished,
    it stays as it is, and training goes on in a fork of it. If you give the logger another `id` or
    project than the checkpoint's, yours is used.

    Args:
        run: The run to continue. By default, the run of each runcast logger of the trainer.
        resume: Pass False to start a new run from the checkpoint, as for fine-tuning.

    Example::

        trainer = Trainer(logger=RunLogger(project="digits"), callbacks=[ResumeRun()])
        trainer.fit(model, train, ckpt_path=path)
    """

    def __init__(self, *, run: Run | None = None, resume: bool = True) -> None:
        self._run = run
        self._resume = resume
        self._adapters: list[Adapter] = []
        self._to_rewind: list[tuple[Adapter, ResumePoint]] = []
        self._step = -1
        undecided_resumes.add(self)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        undecided_resumes.add(self)
        self._adapters = [Adapter(run=run) for run in runs_of(trainer, self._run, needed_by=self)]
        self._agree_on_runs(trainer, [])

    def state_dict(self) -> dict[str, Any]:
        # `self.log("step", ...)` puts the points on an axis of the user's own.
        points = [
            adapter.resume_point(max(self._step, training_steps.get(adapter.run, -1)))
            for adapter in self._adapters
        ]
        return {"runs": points}

    def on_load_checkpoint(
        self, trainer: Any, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # This hook comes before any callback's state loads, so `ModelCheckpoint` can still move.
        if not (self._resume and self._adapters) or is_called_by_tuner():
            return
        state = checkpoint.get("callbacks", {}).get(self.state_key)
        is_fit = trainer.state.fn == "fit"
        if not state:
            if is_fit and trainer.is_global_zero:
                warn(
                    "The checkpoint was saved without ResumeRun(), so runcast cannot tell which "
                    "run it belongs to. To continue that run, pass its id to the logger."
                )
            return
        saved = list(zip(self._adapters, state["runs"], strict=False))
        movable = [(a, point) for a, point in saved if is_fit or not _has_begun(a.run)]
        self._agree_on_runs(trainer, movable)
        if is_fit:
            self._to_rewind = [(a, p) for a, p in saved if p["id"] == a.run.id or a._has_fork_from]
            for adapter, point in saved[:1]:
                give_fork_its_folders(trainer, adapter)
                is_new = trainer.strategy.broadcast(adapter.parent_id == point["id"])
                for callback in filter(is_model_checkpoint, trainer.callbacks if is_new else ()):
                    checkpoint["callbacks"][callback.state_key] = blank_state(callback)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        while self._to_rewind:
            adapter, point = self._to_rewind.pop()
            adapter.rewind_to(point)
            training_steps[adapter.run] = point["step"]
        self._release_hparams()

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        # Where a checkpoint is saved from, Lightning's counter may or may not have moved on.
        self._step = logged_step(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._release_hparams()

    def _release_hparams(self) -> None:
        undecided_resumes.discard(self)
        for adapter in self._adapters:
            adapter.save()

    def _agree_on_runs(self, trainer: Trainer, saved: list[tuple[Adapter, ResumePoint]]) -> None:
        """Continue the saved runs, and give every rank the runs that rank zero then has."""
        runs = [adapter.run for adapter in self._adapters]
        if not runs:
            return
        earlier, home = [(run.id, run.dir, _has_begun(run)) for run in runs], _home_of(trainer)
        for adapter, point in saved:
            adapter.continue_run(
                point,
                checkpoint=trainer.ckpt_path,
                only_if_found=_versions.may_be_anothers(point, adapter.run.dir),
                may_fork=trainer.state.fn == "fit",
            )
        agreed = trainer.strategy.broadcast([(run.id, str(run.dir)) for run in runs])
        for adapter, (id, folder) in zip(self._adapters, agreed, strict=False):
            adapter.switch_to(id, folder)
        moves = [(before, run.dir) for (_, before, _), run in zip(earlier, runs, strict=True)]
        for adapter, (id, before, had_begun) in zip(self._adapters, earlier, strict=True):
            # A folder that the user named may hold anything.
            is_ours = not adapter.has_fixed_id and id.partition(".")[0] in before.parts
            if trainer.is_global_zero and before != adapter.run.dir and is_ours and not had_begun:
                _move_files(before, adapter.run.dir)
        homes = trainer.strategy.broadcast((home, _home_of(trainer)))
        _move_checkpoint_folders(trainer, homes, moves)


def _has_begun(run: Run) -> bool:
    return (run.dir / "run.json").exists()


def _home_of(trainer: Trainer) -> str | None:
    """The folder of a `ModelCheckpoint` that is given none."""
    if not isinstance(logger := trainer.logger, RunLogger):
        return None
    version = _versions.folder_name(logger.version)
    return os.path.join(logger.save_dir, str(logger.name), version, "checkpoints")


def _move_checkpoint_folders(
    trainer: Any, homes: tuple[str | None, str | None], moves: list[tuple[Path, Path]]
) -> None:
    """`ModelCheckpoint` forgets its best score and top-k if its folder is not the saved one."""
    for callback in filter(is_model_checkpoint, trainer.callbacks):
        if (folder := callback.dirpath) and folder == homes[0]:
            callback.dirpath = homes[1]
        elif folder:
            for before, after in moves:
                if before != after and Path(folder).is_relative_to(before):
                    callback.dirpath = str(after / Path(folder).relative_to(before))


def _move_files(before: Path, after: Path) -> None:
    """Bring along what was written before the id was known, such as LightningCLI's config."""
    for path in sorted(before.glob("*")):
        after.mkdir(parents=True, exist_ok=True)
        target = after / path.name
        path.rename(target.with_stem(f"{path.stem}-{before.name}") if target.exists() else target)
    with contextlib.suppress(FileNotFoundError):
        before.rmdir()
