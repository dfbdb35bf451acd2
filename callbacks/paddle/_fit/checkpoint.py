"""Saves a `paddle.Model` as it trains, keeps the best, and resumes from what it saved."""

from __future__ import annotations

import itertools
import math
import os
import re
from pathlib import Path
from typing import Any, Literal

import paddle

from runcast import Run, RuncastError
from runcast.adapter import Adapter
from runcast.callbacks._helpers import check_choice, to_float, warn
from runcast.callbacks.paddle import _store
from runcast.callbacks.paddle._fit.callback import Companion, resumed_from
from runcast.callbacks.paddle._fit.meters import Epoch, Logs
from runcast.callbacks.paddle._store import Record

_FINAL = "final"
_WORDS_OF_MODES = {
    "min": {"loss", "error", "err", "mse", "mae", "rmse", "perplexity", "wer", "cer"},
    "max": {"acc", "accuracy", "precision", "recall", "auc", "f1", "iou", "miou", "map"},
}


class ModelCheckpoint(Companion, paddle.callbacks.ModelCheckpoint):
    """Replaces Paddle's callback of this name. It can keep the best saves, and resume.

    Rank zero saves the weights and the optimizer, with the step, the epoch and the run's id. A save
    that was interrupted is never loaded. A `RunCallback` with `log_model=` uploads the saves.

    Args:
        save_freq: Save every this many epochs.
        save_dir: By default `checkpoints` in the run's folder.
        monitor: The metric that ranks the saves, such as "eval/loss", "eval/acc" or
            "train/epoch_loss". "acc" means "eval/acc".
        mode: Whether the best score is the "min" or the "max". By default it is inferred from the
            name of `monitor`.
        save_top_k: How many of the best, or with no `monitor` the newest, to keep. -1 keeps all.
            By default 1 with a `monitor`, else all.
        save_last: Also keep the newest, to resume from.
        run: By default the run of the fit's `RunCallback`.

    Example::

        saves = ModelCheckpoint(save_dir="saves", monitor="eval/acc")
        if epochs := 10 - saves.resume(model):  # All of them the first time.
            model.fit(train, valid, epochs=epochs, callbacks=[RunCallback(), saves])
    """

    _saves_in: str | None = None
    """A fork's own folder."""

    def __init__(
        self,
        save_freq: int = 1,
        save_dir: str | os.PathLike[str] | None = None,
        *,
        monitor: str | None = None,
        mode: Literal["min", "max", "auto"] = "auto",
        save_top_k: int | None = None,
        save_last: bool = True,
        run: Run | None = None,
    ) -> None:
        paddle.callbacks.Callback.__init__(self)
        self._run = run
        check_choice("mode", mode, ("min", "max", "auto"))
        top_k = (1 if monitor else -1) if save_top_k is None else save_top_k
        if save_freq < 1 or top_k < -1:
            raise ValueError("save_freq must be 1 or more, and save_top_k must be -1 or more.")
        self.save_freq = save_freq
        self.save_dir = None if save_dir is None else os.path.abspath(os.path.expanduser(save_dir))
        self._monitor = monitor if not monitor or "/" in monitor else f"eval/{monitor}"
        self._mode = _mode_of(monitor) if mode == "auto" else mode
        self._goal = self._monitor and (self._monitor, self._mode)
        self._top_k = None if top_k == -1 else top_k
        self._save_last = save_last
        self._scores: dict[str, Any] | None = None
        self._has_scored = False
        self._ours: set[str] = set()
        """The saves of this training, which alone may be pruned."""

    @property
    def best_path(self) -> str | None:
        """The prefix to give `Model.load`. None while no save has a score."""
        return self._path_of(self._ranked(self._records())[:1] if self._monitor else [])

    @property
    def last_path(self) -> str | None:
        """The prefix of the newest save, to give `Model.load`. None while there is no save."""
        return self._path_of(self._records()[-1:])

    def resume(self, model: paddle.Model, path: str | os.PathLike[str] | None = None) -> int:
        """Load a save into the model, so that the next fit continues the run that made it.

        Call it on every rank, after `Model.prepare`.

        Args:
            model: The model to load the weights and the optimizer's state into.
            path: A save's prefix, or a folder of saves. By default the newest save in `save_dir`.

        Returns:
            The number of epochs that were done at that save, or 0 if there is no save yet.
        """
        if path is None and (path := self.last_path) is None:
            if others := {record.monitor for record in _store.records_in(self._folder())}:
                warn(
                    f"{self._folder()} has saves of monitor={others.pop()!r} only, so "
                    "training starts afresh. To resume from them, give resume() that folder."
                )
            return 0
        prefix = _store.prefix_of(path)
        if prefix.is_dir() and (inside := _store.records_in(prefix)):
            prefix /= inside[-1].name
        if (record := _store.record_of(prefix)) is None:
            raise RuncastError(
                f"{prefix} is not a complete save of runcast's ModelCheckpoint. Use Model.load."
            )
        resumed_from[model] = record
        model.load(f"{prefix}.pdparams")
        self._step, self._epoch = record.step, record.epoch
        self._ours = {r.name for r in self._on_disk() if r.run_id == record.run_id}
        return record.epoch + 1

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        self._folder()  # Raises now, not after an epoch, if there is nowhere to save.
        self._scores = None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:  # type: ignore[override]
        # Only now have the last epoch's evaluation and its scheduler's step taken place.
        self._save_if_due()
        is_first = not self._has_begun
        super().on_epoch_begin(epoch, logs)
        if is_first and paddle.distributed.get_rank() == 0:
            self._follow_fork()
            if self._monitor:
                self._announce_earlier_best()
        self._training = Epoch(self.params["metrics"])

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._training.add(logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        values = {**self._training.summary(), **self._training.losses("epoch_")}
        self._scores = {f"train/{name}": value for name, value in values.items()}

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._evaluation = Epoch(logs["metrics"])

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        self._evaluation.add(logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        if self._scores is not None:
            values = self._evaluation.summary()
            self._scores.update({f"eval/{name}": value for name, value in values.items()})

    def on_train_end(self, logs: Logs = None) -> None:
        self._save_if_due(is_end=True)
        if self._has_begun and paddle.distributed.get_rank() == 0:
            if self._monitor is None:
                self._write(self._describe(_FINAL, None))  # As Paddle's own callback does.
            for partner in self._partners():
                partner._adapter.checkpoints.flush()

    def _save_if_due(self, is_end: bool = False) -> None:
        scores, self._scores = self._scores, None
        is_due = self._epoch % self.save_freq == 0 or (is_end and self._save_last)
        if scores is None or not is_due or paddle.distributed.get_rank() != 0:
            return
        record = self._describe(self._name(), self._score(scores, is_end))
        earlier = [r for r in self._records() if r.name != record.name]
        ranked = self._ranked([*earlier, record])
        kept = [*ranked[: self._top_k], *([record] if self._save_last else [])]
        if record in kept:
            self._write(record)
            self._ours.add(record.name)
            self._announce(record, is_best=bool(self._monitor) and ranked[:1] == [record])
        for old in earlier:
            if old not in kept and self._top_k is not None:
                _store.remove_save(self._folder() / old.name)

    def _name(self) -> str:
        """Like Paddle's own callback, it overwrites another training's saves if it prunes none."""
        label = re.sub(r"\W+", "_", self._monitor) + "-" if self._monitor else ""
        name = f"{label}{self._epoch}"
        prunes = self._monitor or self._top_k is not None
        taken = {record.name for record in _store.records_in(self._folder()) if prunes} - self._ours
        names = itertools.chain([name], (f"{name}-v{count}" for count in itertools.count(1)))
        return next(name for name in names if name not in taken)

    def _follow_fork(self) -> None:
        """The saves of a fork's parent are neither pruned, overwritten nor uploaded again."""
        self._saves_in = None
        for partner in self._partners()[:1]:
            if partner._adapter.parent_id:
                if self.save_dir:
                    self._saves_in = partner._adapter.folder_for_saves(self.save_dir, "*.pdparams")
                self._ours = {r.name for r in self._on_disk() if r.run_id == partner.run.id}

    def _announce_earlier_best(self) -> None:
        """The job that saved it may not have lived to upload it."""
        for best in self._ranked(self._records())[:1]:
            weights = f"{self._folder() / best.name}.pdparams"
            if not all(Adapter(run=run).checkpoints.has(weights) for run in self._runs()):
                self._announce(best, is_best=True)

    def _score(self, scores: dict[str, Any], is_end: bool) -> float | None:
        if self._monitor in scores:
            self._has_scored = True
            score = to_float(scores[self._monitor])
            return score if math.isfinite(score) else None
        # With `eval_freq`, some epochs have no evaluation.
        if self._monitor and not self._has_scored and (is_end or "eval/" in "".join(scores)):
            known = ", ".join(scores)
            warn(f"monitor={self._monitor!r} is not one of {known}, so no save is the best.")
            self._has_scored = True
        return None

    def _describe(self, name: str, score: float | None) -> Record:
        runs = self._runs()
        point = Adapter(run=runs[0]).resume_point(self._step) if runs else None
        project, id = (point["project"], point["id"]) if point else (None, None)
        return Record(name, self._step, self._epoch, project, id, self._monitor, score)

    def _write(self, record: Record) -> None:
        # Past any wrapper on the instance, which would see only the draft.
        model: Any = self.model
        _store.save_whole(self._folder(), record, lambda prefix: type(model).save(model, prefix))

    def _announce(self, record: Record, is_best: bool) -> None:
        scored = {"monitor": record.monitor, "score": record.score} if record.monitor else {}
        shown = {"epoch": record.epoch, **scored}
        prefix = str(self._folder() / record.name)
        files = [*_store.files_of(prefix), f"{prefix}.json"]
        for partner in self._partners():
            checkpoints = partner._adapter.checkpoints
            aliases = checkpoints.best_aliases(record.monitor, self._mode) if is_best else []
            partner._note_save(files, record.step, aliases=aliases, metadata=shown, immutable=True)

    def _ranked(self, records: list[Record]) -> list[Record]:
        """The best first."""
        if self._monitor is None:
            return records[::-1]
        scored = [record for record in records if record.score is not None]
        return sorted(scored, key=lambda record: record.score or 0, reverse=self._mode == "max")

    def _records(self) -> list[Record]:
        """Before a fit or a resume all of the folder's, and then those of this training."""
        return [r for r in self._on_disk() if r.name in self._ours or not self._has_begun]

    def _on_disk(self) -> list[Record]:
        records = _store.records_in(self._folder())
        return [r for r in records if r.monitor == self._monitor and r.name != _FINAL]

    def _path_of(self, records: list[Record]) -> str | None:
        return str(self._folder() / records[0].name) if records else None

    def _folder(self) -> Path:
        if self.save_dir is not None:
            return Path(self._saves_in or self.save_dir)
        if not (runs := self._runs()):
            raise ValueError("ModelCheckpoint needs a folder. Give it save_dir= or run=.")
        return runs[0].dir / "checkpoints"


def _mode_of(monitor: str | None) -> str:
    """A wrong guess would keep the worst saves and delete the best, so doubt raises."""
    words = set(re.findall(r"[a-z0-9]+", (monitor or "loss").lower()))
    modes = [mode for mode, known in _WORDS_OF_MODES.items() if words & known]
    if len(modes) != 1:
        raise ValueError(f'Say whether the best {monitor} is low or high: mode="min" or "max".')
    return modes[0]
