"""The hooks of Hugging Face's `Trainer`, which PaddleFormers and PaddleNLP have too."""

from __future__ import annotations

import itertools
import numbers
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runcast import Run
from runcast.adapter import Adapter, Backends, LogModel
from runcast.callbacks._helpers import Reporter, marks_of, warn
from runcast.callbacks._training import Save, TrainingLog

QUIET_SECONDS = 2.0
OTHER_RANKS_SECONDS = 120.0

# Rank zero writes these itself in every format. The first names the job, and another has the step.
_KEY_FILES = ("training_args.bin", "trainer_state.json", "trainer_state.bin")


class TrainerReporter(Reporter):
    """Owns the step and the saves of one trainer at a time, on the thread that trains."""

    _trial_folder: str | None = None

    def __init__(
        self,
        backends: Backends = None,
        *,
        run: Run | None = None,
        log_model: LogModel = False,
        keep: int | None = None,
        **options: Any,
    ) -> None:
        self._adapter = Adapter(backends, run=run, log_model=log_model, keep=keep, **options)
        self.run = self._adapter.run
        """The `Run` that it reports to."""
        self._log = TrainingLog(self._adapter)
        self._resumed_from: object = None
        self._is_training = False
        self._first_step = 0
        self._logged_at: dict[str, int] = {}

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The trainer calls every hook that it has, and each library and release has others."""
        if name.startswith("on_"):
            return lambda *args, **kwargs: None
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self.run.is_primary:
            return
        config, done = args.to_dict(), state.global_step
        if describe := getattr(getattr(kwargs.get("model"), "config", None), "to_dict", None):
            config["model_config"] = describe()
        given = (self._resumed_from, args.resume_from_checkpoint, self._folder(args, state))
        folder = next(path for path in given if isinstance(path, (str, os.PathLike)))
        resumed = _save_in(folder) if done else None
        self._log.begin(config, resumed=resumed, done=done, counter=done)
        if args.world_size == 1:
            own = self._adapter.folder_for_saves(args.output_dir, "checkpoint-*")
            if getattr(args, "output_signal_dir", None) == args.output_dir:
                args.output_signal_dir = own  # The trainer deletes old checkpoints there too.
            args.output_dir, best = own, state.best_model_checkpoint
            # The trainer's rotation raises if its best checkpoint is not in its folder.
            if args.save_total_limit and best and Path(best).parent != Path(own):
                state.best_model_checkpoint = state.best_metric = None
        elif self._adapter.parent_id:  # Each rank saves, and only this one knows.
            warn(
                f"This run is a fork, and saves in {args.output_dir}. If that folder has its "
                "parent's checkpoints, stop now and give another output_dir."
            )
        name = (args.metric_for_best_model or "loss").removeprefix("eval_")
        is_rising = args.greater_is_better if args.metric_for_best_model else False
        self._log.rank_by(f"eval/{name}", "max" if is_rising else "min")
        self._is_training, self._first_step, self._logged_at = True, self._log.step, {}
        if self._adapter.checkpoints.is_on and _saves_in_background(args):
            warn(
                "Only the location of each checkpoint is logged, since the trainer writes them in "
                "the background. To upload them, turn its asynchronous saving off."
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._adapter.should_stop():
            control.should_training_stop = True
        # The ranks have met in this step, so each has written its part of the last checkpoint.
        if self.run.is_primary:
            self._log.advance(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if not self.run.is_primary:
            return
        if self._is_training:
            self._log.advance(state.global_step)
        else:
            self._log.step = self._first_step = self.run.last_step or 0
        values = _by_stage(logs or {})
        if not self._is_training:
            values = self._set_apart(self._set_apart(values, "eval", "final"), "test", "test")
        values = {key: value for key, value in values.items() if not self._has_point(key)}
        self._logged_at.update(dict.fromkeys(values, self._log.step))
        self._log.log(values)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self.run.is_primary:
            return
        self._log.advance(state.global_step)
        folder = self._folder(args, state)
        is_best = os.path.abspath(state.best_model_checkpoint or "") == folder
        save = _save_in(folder)._replace(aliases=("best",) if is_best else ())
        self._log.add_save(save, is_whole=not _saves_in_background(args))

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.run.is_primary:
            if args.world_size > 1 and self._adapter.checkpoints.is_on:
                _wait_for_other_ranks(Path(self._folder(args, state)))
            self._is_training = False
            self._log.finish()

    def _folder(self, args: Any, state: Any) -> str:
        folder = self._trial_folder or args.output_dir
        return os.path.abspath(os.path.join(folder, f"checkpoint-{state.global_step}"))

    def _set_apart(self, values: dict[str, Any], stage: str, spare: str) -> dict[str, Any]:
        """Under a prefix that is free at this step, which may have several evaluations."""
        names = {key: key.removeprefix(stage) for key in values if key.startswith(f"{stage}/")}
        prefixes = itertools.chain((stage, spare), (f"{spare}-{n}" for n in itertools.count(2)))
        free = next(p for p in prefixes if not any(self._has_point(p + n) for n in names.values()))
        return {free + names[key] if key in names else key: v for key, v in values.items()}

    def _has_point(self, key: str) -> bool:
        """At this step. Each line that the trainer logs repeats some keys."""
        if key not in self._logged_at and self._log.step == self._first_step:
            last = self._adapter.last_point(key)
            return last is not None and last[0] == self._log.step
        return self._logged_at.get(key) == self._log.step


def run_name(args: Any) -> str | None:
    """The trainer fills in its output folder where the user gives none."""
    return None if args.run_name == args.output_dir else args.run_name


def model_name(model: object) -> str:
    source = getattr(getattr(model, "config", None), "_name_or_path", None)
    return Path(source).name if source else type(model).__name__


def _save_in(path: str | os.PathLike[str]) -> Save:
    folder = Path(os.path.abspath(path))
    return Save([folder], [folder / name for name in _KEY_FILES])


def _saves_in_background(args: Any) -> bool:
    switches = ("use_async_save", "enable_zero_cost_checkpoint")
    unified = getattr(args, "unified_checkpoint_config", None) or ()
    return "async_save" in unified or any(getattr(args, name, False) for name in switches)


def _wait_for_other_ranks(folder: Path) -> None:
    """No step follows the last checkpoint, and a collective call could hang, so watch its files."""
    deadline = time.monotonic() + OTHER_RANKS_SECONDS
    before: object = {}
    while (marks := marks_of(folder.rglob("*"))) != before and time.monotonic() < deadline:
        before = marks
        time.sleep(QUIET_SECONDS)


def _by_stage(logs: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers, under the keys that the trainer's own callbacks give them."""
    values = {}
    for key, value in logs.items():
        stage, _, name = key.partition("_")
        if isinstance(value, numbers.Real):
            values[f"{stage}/{name}" if stage in ("eval", "test") else f"train/{key}"] = value
    return values
