"""What the training of every Paddle suite shares: its step axis, its resume and its saves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from runcast import RunInUseError
from runcast.adapter import Adapter, ResumePoint
from runcast.callbacks._helpers import StrPath, warn
from runcast.callbacks.paddle._suites.results import described
from runcast.callbacks.paddle._suites.save_folder import Save, SaveFolder, save_at
from runcast.events import Goal


class TrainingLog:
    """Owns the step of a suite's training. The thread that trains uses it, on rank zero.

    A save waits for the next step, because a suite goes on adding files to it, evaluates it, and
    saves its best model last.

    Args:
        open_run: Opens the run, once a resume has settled which run it is.
    """

    classes: Sequence[str] = ()
    """The names that its saves carry."""
    _main: str | None = None

    def __init__(self, adapter: Adapter, open_run: Callable[[], object] | None = None) -> None:
        self.adapter = adapter
        self.step = 0
        self._open_run = open_run or (lambda: adapter.run.log_hparams({}))
        self._offset = 0
        self._folder: SaveFolder | None = None

    def begin(
        self, config: object, *, resumed: Save | None = None, done: int = 0, counter: int = 0
    ) -> None:
        """Continue the run that made the save `resumed`, or else go on from the run's last step.

        Args:
            done: How many steps the suite has trained before, for a save that no run knows.
            counter: Where the suite's own count of steps starts.
        """
        adapter = self.adapter
        self.upload()
        adapter.prepare()
        point = resumed and adapter.find_resume_point(resumed.fingerprint(), resumed.key_files[0])
        if point:
            self._continue(point)
        self._open_run()
        self.step = max(point["step"] if point else done, adapter.run.last_step or 0)
        self._offset = self.step - counter
        adapter.run.log_hparams(config)
        # No suite has a hook for an exception, so a training has failed until it has ended.
        adapter.expect("failed")

    def rank_by(self, key: str, goal: Goal = "max") -> None:
        """Name the suite's main metric, whose value at a save's step is that save's score."""
        if self._main != key:
            self._main = key
            self.adapter.infer_goal(key, goal)

    def advance(self, counter: int) -> None:
        """The suite has reached this count of steps."""
        if counter + self._offset != self.step:
            self.upload()
            self.step = counter + self._offset

    def log(self, metrics: Mapping[str, Any]) -> None:
        self.adapter.run.log_metrics(metrics, self.step)

    def watch_folder(self, folder: StrPath) -> None:
        """The saves that it holds already belong to an earlier training."""
        self._folder = SaveFolder(folder)
        self._folder.changed()

    def find_saves(self) -> None:
        """Take the saves that have been written to the watched folder since the last look."""
        with self.adapter.guarding("a saved model"):
            for save in self._folder.changed() if self._folder else ():
                self.add_save(save)

    def add_save(self, save: Save, *, is_whole: bool = True) -> None:
        """Of a save that is still being written in the background, only the location is logged."""
        step, metadata = self.step, described(self.classes)

        def as_it_is_now(is_last: bool) -> Iterable[Path]:
            # The averaged weights are not those that the main metric was measured with.
            if self._main and "best-ema" not in save.aliases:
                score = self.adapter.value_at(self._main, step)
                metadata.update({} if score is None else {"monitor": self._main, "score": score})
            return ((save.paths[0].is_file() and save_at(save.paths[0])) or save).paths

        log, name = self.adapter.checkpoints, save.name(step)
        if is_whole:
            log.add(save.paths, step, save.aliases, metadata, name=name, when_ready=as_it_is_now)
        elif log.is_on:
            self.adapter.run.log_checkpoint(save.paths, step, save.aliases, reference=True)
        with self.adapter.guarding("where a resume from this save continues"):
            self.adapter.add_bookmark(save.fingerprint(), self.step, save.key_files[0])

    def upload(self) -> None:
        """Call it once the step's saves are complete."""
        self.adapter.checkpoints.collect()

    def finish(self) -> None:
        self.adapter.checkpoints.flush()
        self.adapter.expect("finished")
        self.adapter.save()

    def _continue(self, point: ResumePoint) -> None:
        own_id = self.adapter.run.id
        self.adapter.continue_run(point)
        try:
            self._open_run()
        except RunInUseError:
            if self.adapter.run.id == own_id:
                raise
            warn(f"Run {point['id']} made this save and is still running, so this is a new run.")
            self.adapter.switch_to(own_id)
        self.adapter.rewind_to(point)
