"""Continues a run from a Lightning checkpoint."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast._fronts import journaling, resuming
from runcast._problems import warn
from runcast.callbacks.lightning._bases import Callback, is_model_checkpoint
from runcast.callbacks.lightning._logger import training_steps, undecided_resumes
from runcast.callbacks.lightning._trainer import logged_step, runs_of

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
        self._runs: list[Run] = []
        self._to_rewind: list[tuple[Run, dict[str, Any]]] = []
        self._step = -1
        undecided_resumes.add(self)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        undecided_resumes.add(self)
        self._runs = runs_of(trainer, self._run, needed_by=self)
        self._agree_on(trainer, [run.id for run in self._runs])

    def state_dict(self) -> dict[str, Any]:
        runs = [
            {
                "project": resuming.project_of(run),
                "id": run.id,
                # `self.log("step", ...)` puts the points on an axis of the user's own.
                "step": max(self._step, training_steps.get(run, -1)),
                "position": resuming.journal_position(run),
            }
            for run in self._runs
        ]
        return {"runs": runs}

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
        saved = list(zip(self._runs, state["runs"], strict=False))
        self._agree_on(trainer, [_id_to_use(run, entry, is_fit) for run, entry in saved])
        if is_fit:
            self._to_rewind = [(run, entry) for run, entry in saved if run.id == entry["id"]]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        while self._to_rewind:
            run, saved = self._to_rewind.pop()
            resuming.rewind_after(run, saved["step"], saved["position"])
            training_steps[run] = saved["step"]
        self._release_hparams()

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        # Where a checkpoint is saved from, Lightning's counter may or may not have moved on.
        self._step = logged_step(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._release_hparams()

    def _release_hparams(self) -> None:
        undecided_resumes.discard(self)
        for run in self._runs:
            journaling.save(run)

    def _agree_on(self, trainer: Trainer, ids: list[str]) -> None:
        """Give every rank the ids that rank zero has chosen."""
        for run, id in zip(self._runs, trainer.strategy.broadcast(ids), strict=False):
            before, had_begun = run.dir, resuming.has_begun(run)
            resuming.switch_to(run, id)
            if run.dir == before:
                continue
            _move_checkpoint_folders(trainer, before, run.dir)
            if trainer.is_global_zero and not had_begun:
                _move_files(before, run.dir)


def _id_to_use(run: Run, saved: dict[str, str], is_fit: bool) -> str:
    may_change = is_fit or not resuming.has_begun(run)
    return saved["id"] if may_change and resuming.may_continue(run, saved["project"]) else run.id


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
