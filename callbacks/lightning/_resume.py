"""Continues a run from a Lightning checkpoint."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.adapter import Adapter, ResumePoint
from runcast.callbacks._helpers import warn
from runcast.callbacks.lightning._bases import Callback, is_model_checkpoint
from runcast.callbacks.lightning._calls import logged_step
from runcast.callbacks.lightning._logger import training_steps, undecided_resumes
from runcast.callbacks.lightning._trainer import runs_of

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer


class ResumeRun(Callback):
    """Stores the run's id in checkpoints, so that `fit(ckpt_path=...)` continues that run.

    What was logged after the checkpoint is dropped from the curves. An explicit `id`, or another
    project, takes precedence over the checkpoint's.

    Args:
        run: By default the run of each runcast logger of the trainer.
        resume: False starts a new run from the checkpoint, as for fine-tuning.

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
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # This hook comes before any callback's state loads, so `ModelCheckpoint` can still move.
        state = checkpoint.get("callbacks", {}).get(self.state_key)
        is_fit = trainer.state.fn == "fit"
        if not state and self._resume and is_fit and trainer.is_global_zero:
            warn("The checkpoint was saved without ResumeRun(), so it names no run to continue.")
        if not state or not self._resume:
            return
        saved = list(zip(self._adapters, state["runs"], strict=False))
        self._agree_on_runs(
            trainer, [(a, point) for a, point in saved if is_fit or not _has_begun(a.run)]
        )
        if is_fit:
            self._to_rewind = [(a, point) for a, point in saved if a.run.id == point["id"]]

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
        """Continue the saved runs, and give every rank the ids that rank zero then has."""
        earlier = [(adapter.run.dir, _has_begun(adapter.run)) for adapter in self._adapters]
        for adapter, point in saved:
            adapter.continue_run(point)
        ids = trainer.strategy.broadcast([adapter.run.id for adapter in self._adapters])
        for adapter, id, (before, had_begun) in zip(self._adapters, ids, earlier, strict=False):
            adapter.switch_to(id)
            if adapter.run.dir == before:
                continue
            _move_checkpoint_folders(trainer, before, adapter.run.dir)
            if trainer.is_global_zero and not had_begun:
                _move_files(before, adapter.run.dir)


def _has_begun(run: Run) -> bool:
    return (run.dir / "run.json").exists()


def _move_checkpoint_folders(trainer: Any, before: Path, after: Path) -> None:
    """`ModelCheckpoint` forgets its best score and top-k if its folder is not the saved one."""
    for callback in filter(is_model_checkpoint, trainer.callbacks):
        if callback.dirpath and Path(callback.dirpath).is_relative_to(before):
            callback.dirpath = str(after / Path(callback.dirpath).relative_to(before))


def _move_files(before: Path, after: Path) -> None:
    """Bring along what was written before the id was known, such as LightningCLI's config."""
    for path in sorted(before.glob("*")):
        after.mkdir(parents=True, exist_ok=True)
        target = after / path.name
        path.rename(target.with_stem(f"{path.stem}-{before.name}") if target.exists() else target)
    with contextlib.suppress(FileNotFoundError):
        before.rmdir()
