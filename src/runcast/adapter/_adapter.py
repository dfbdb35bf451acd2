"""Ties a logger or callback to its run."""

from __future__ import annotations

import contextlib
import copy
import glob
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypedDict, get_args

from runcast._delivery.registry import Backends
from runcast._errors import say_once, warn
from runcast._files import StrPath, write_json
from runcast._mirror.copies import cached_run, find_mirrored_point
from runcast._run.changes import REPEATS
from runcast._run.restoring import ANSWER_SECONDS, LiveRunError, ask_mirror
from runcast._run.run import Run
from runcast._run.settings import check_id
from runcast._run.state import MEDIA_SECONDS, RunState, given_time
from runcast._status import Closing
from runcast._store import earlier
from runcast._store.bookmarks import find_point
from runcast._store.curves import value_at
from runcast._store.folder import RunFolder
from runcast._store.forking import Cut
from runcast._threads import deadline_in
from runcast._values.checks import check_choice, suggest
from runcast._values.hparams import merge, to_hparams
from runcast.adapter._checkpoints import CheckpointLog, LogModel
from runcast.events import Bookmark, Event, Goal, MetricDefinition, Status

_RUN_DEFAULTS = {name: p.default for name, p in inspect.signature(Run).parameters.items()}


class _Whereabouts(TypedDict, total=False):
    """Tells a run's folder from others with its id. Only a run that has opened has it."""

    dir: str
    uid: str


class ResumePoint(_Whereabouts):
    """Where a run stood at a checkpoint. It is plain data, to be stored with the checkpoint."""

    project: str
    id: str
    step: int
    position: int
    """What the journal held then stays at a rewind, whatever its step. 0 spares nothing."""


class Adapter(Closing):
    """Ties a logger or callback to a run: one that it builds and owns, or one that it is lent.

    It is used on the thread that trains, is safe to call on every rank, and can be pickled. As a
    context manager it calls `close` with the status of the block.

    Args:
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_model: What `checkpoints` does with a save. True uploads the best and the last at the
            end, "all" uploads each, and "reference" records only where each one is.
        keep: Have the trackers keep only this many checkpoints, and those that hold an alias.
        options: The other arguments of `Run`.

    Example::

        with Adapter(["tensorboard"], project="digits") as adapter:
            adapter.hold_hparams(config)
            adapter.run.log_metrics({"train/loss": loss}, step)
            checkpoint = {"runcast": adapter.resume_point(step)}
    """

    _taken_as_given: tuple[str, ...] = ()
    """The folders in which all checkpoints are the fork's own."""

    def __init__(
        self,
        backends: Backends = None,
        *,
        run: Run | None = None,
        log_model: LogModel = False,
        keep: int | None = None,
        **options: Any,
    ) -> None:
        _check_arguments({"backends": backends, **options}, is_lent=run is not None)
        self.run = Run(backends, **options) if run is None else run
        self.owns_run = run is None
        """Whether `close` ends the run. Set it if you built the run that you pass."""
        self.checkpoints = CheckpointLog(self.run, log_model, keep)

    @property
    def _state(self) -> RunState:
        return self.run._state

    # Starting and logging.

    @property
    def is_recording(self) -> bool:
        """Whether log calls do anything here: this is rank zero, and the run is not disabled."""
        return self._state.is_primary

    def prepare(self) -> None:
        """Call it on every rank, before the framework sets a SIGTERM handler of its own."""
        if self.is_recording:
            self._state.watch()
        self._state.join_job()

    def hold_hparams(self, params: object) -> None:
        """Log hyperparameters without opening the run, which a checkpoint may yet replace."""
        state = self._state
        if state.is_primary:
            state.record_hparams(to_hparams(params, state.errors.notice), may_open=False)

    def infer_goal(self, key: str, goal: Goal) -> None:
        """Give a key the goal that the framework has for it. The user's `define_metric` wins."""
        check_choice("goal", goal, get_args(Goal))
        if self.is_recording:
            definition = MetricDefinition(
                time.time(), glob.escape(key), goal, None, is_inferred=True
            )
            self._state.define(definition)

    def set_media_step(self, step_of: Callable[[int | None], int | None]) -> None:
        """Have media and text with no step go to `step_of(run.last_step)`, unless that is None.

        The run keeps the function, which must not refer to it. A pickled copy does not.
        """
        self._state.media_step = step_of

    def set_loss_scaling(self, is_on: bool) -> None:
        """Say whether a loss scaler skips steps, whose NaN loss is then no reason for an alert."""
        self._state.scales_loss = is_on

    def accompany(self, first: Run | None) -> None:
        """Say that this run records the same job as `first`, so that `ls` lists them as one.

        Call it once both have opened. None takes it back.
        """
        folder = self._state.folder
        if self.is_recording and folder.exists():
            with self.guarding("which run this one accompanies"):
                if first is not None and (uid := first._state.folder.read_uid()):
                    write_json(folder.companion, {"uid": uid})
                else:
                    folder.companion.unlink(missing_ok=True)

    def save(self, *, only_held: bool = False) -> None:
        """Get all that was logged or held onto the disk, without waiting for any tracker.

        With `only_held` it just writes what is held, and costs nothing once the run is open.
        """
        if only_held:
            self._state.open_if_owed()
        else:
            self._state.save(deadline_in(MEDIA_SECONDS))

    @contextlib.contextmanager
    def at_time(self, seconds: float | None) -> Iterator[None]:
        """What the block logs has this time, in seconds since the epoch, if one is given."""
        token = given_time.set(float(seconds) if seconds else given_time.get())
        try:
            yield
        finally:
            given_time.reset(token)

    def report(self, message: str, cause: BaseException | None = None) -> None:
        """Say that something could not be logged: warn once, or raise, by the run's `on_error`."""
        self._state.errors.report(message, cause=cause)

    def guarding(self, what: str) -> contextlib.AbstractContextManager[None]:
        """A block whose exception is reported as "Cannot log <what>"."""
        return self._state.errors.guarding(what)

    # Resuming.

    @property
    def has_fixed_id(self) -> bool:
        """Whether the user or a sweep chose the id, so that no checkpoint changes it."""
        return self._state.settings.id is not None

    @property
    def has_fixed_dir(self) -> bool:
        """Whether the user chose the folder of runs, so that no default of a framework counts."""
        return self._state.settings.has_given_dir

    def resume_point(self, step: int) -> ResumePoint:
        """What to store in a checkpoint that is saved after `step`."""
        state = self._state
        project, position = state.settings.project, state.folder.journal_size()
        point = ResumePoint(project=project, id=self.run.id, step=step, position=position)
        if uid := state.folder.read_uid():
            point.update({"dir": str(self.run.dir), "uid": uid})
        state.wake_delivery()
        return point

    def continue_run(
        self,
        point: ResumePoint,
        *,
        checkpoint: StrPath | None = None,
        only_if_found: bool = False,
        may_fork: bool = True,
    ) -> None:
        """Log to a checkpoint's run from now on, unless the user chose another id or project.

        The run goes on in its own folder, if that is still there, even under another `dir`. If it
        has finished, and training from there would drop points, this run becomes a fork of it.

        Args:
            checkpoint: The checkpoint's path. The run's folder may be one of those above it.
            only_if_found: For an id that other runs may have too, such as `version_0`.
            may_fork: False for an evaluation, which drops nothing.
        """
        state, id = self._state, check_id(point["id"])
        if (asked := state.settings.fork) and asked.parent.id == id:
            if state.fork and asked.step is None:
                state.fork = Cut(asked.parent, point["step"], point["position"])
            return
        if self.has_fixed_id:
            state.take_history(state.folder)
        is_settled = self.has_fixed_id and (id != self.run.id or state.folder.exists())
        if is_settled or point["project"] != state.settings.project:
            return
        folder = self._find_folder(point, checkpoint)
        try:
            if "uid" in point or not only_if_found:
                state.take_history(folder or state.settings.folder_of(id), point.get("uid"))
                folder = folder or self._find_folder(point, checkpoint)
        except LiveRunError as live:
            if may_fork:
                state.fork_at(Cut(cached_run(live.url), point["step"], point["position"]))
            return
        if state.settings.is_other_trials(folder or state.settings.folder_of(id)):
            return
        if folder and may_fork and self.is_recording and not self.has_fixed_id:
            is_done = not state.fork and self.parent_id == id
            if is_done and (self.run.last_step or 0) <= point["step"]:
                return
            if state.fork_if_finished(Cut(folder, point["step"], point["position"])):
                return
        if folder:
            state.switch(folder)
            state.fork = None
        elif not only_if_found:
            self.switch_to(id)
            if self.is_recording and may_fork and "uid" in point and not state.folder.exists():
                state.errors.notice(earlier.notice_of(id), topic=earlier.TOPIC)

    @property
    def parent_id(self) -> str | None:
        """The id of the run that this one is a fork of, or will be once it opens."""
        state = self._state
        parent = state.fork.parent if state.fork else state.index().parent
        return parent.id if parent else None

    def folder_for_saves(self, folder: StrPath, pattern: str) -> str:
        """After `continue_run`: where to save, if the framework has been told `folder`.

        A fork overwrites no earlier checkpoint. If it begins with a folder that holds any, it saves
        in a subfolder named after its id.

        Args:
            pattern: A glob that finds the framework's checkpoints, such as "*.ckpt".
        """
        given, own = os.fspath(folder), os.path.join(folder, self.run.id)
        is_own = self.run.id in Path(os.path.abspath(given)).parts or own in self._taken_as_given
        if is_own or not (self.is_recording and self.parent_id):
            return given
        if not os.path.isdir(own):
            if not (self._is_new_fork and any(Path(given).glob(pattern))):
                self._taken_as_given += (own,)
                return given
            with self.guarding(f"checkpoints in {own}"):
                os.mkdir(own)
        say_once(f"the fork saves its checkpoints in {own}.")
        return own

    def switch_to(self, id: str, folder: StrPath | None = None) -> None:
        """Log to this id from now on in any case, as when rank zero has chosen it.

        `folder` is for a framework with a layout of its own. By default `<dir>/<project>/<id>`.
        """
        state = self._state
        if folder is not None:
            state.switch(RunFolder(Path(os.path.abspath(folder)), check_id(id)))
        elif id != self.run.id:
            state.switch(state.settings.folder_of(check_id(id)))

    def rewind_to(self, point: ResumePoint) -> None:
        """Drop what was logged after a checkpoint, if it is this run's, as training resumes."""
        if self.is_recording and point["id"] == self.run.id:
            self._state.rewind(point["step"], point["position"])
        elif self._has_fork_from and not self._is_new_fork and point["id"] == self.parent_id:
            self.run.rewind(point["step"])  # The fork's job has been started again.

    def add_bookmark(self, fingerprint: str, step: int, location: StrPath = "") -> None:
        """For a checkpoint with no room for a resume point: note its step under a hash of it."""
        if self.is_recording:
            self._state.record(Bookmark(time.time(), fingerprint, step, os.fspath(location)))
            self._state.wake_delivery()

    def find_resume_point(self, fingerprint: str, location: StrPath = "") -> ResumePoint | None:
        """That of a bookmark in any run of the project. `location` tells equal files apart."""
        settings, wanted = self._state.settings, (fingerprint, os.fspath(location))
        point: ResumePoint | None = find_point(
            map(RunFolder, self.run.dir.parent.glob("*/")), *wanted
        )
        if point is None and settings.mirror and self.is_recording:
            with self._state.errors.surviving("look for the checkpoint's run in the mirror"):
                project = settings.project_url
                point = ask_mirror(find_mirrored_point, project, *wanted, seconds=ANSWER_SECONDS)
        return point

    def find_bookmark(self, fingerprint: str) -> int | None:
        """The step that was last noted under this fingerprint."""
        bookmark = self._state.index().bookmarks.get(fingerprint)
        return None if bookmark is None else bookmark.step

    def last_point(self, key: str) -> tuple[int, float] | None:
        """The step and value that a curve ends with, also from before a resume."""
        return self._state.index().last_point(self._state.journal, key)

    def value_at(self, key: str, step: int) -> float | None:
        """A curve's value at exactly this step."""
        return value_at(self._state.index(), self._state.journal, key, step)

    def hparams(self) -> dict[str, Any]:
        """Those that the journal has, under the values that a sweep's agent has chosen."""
        state = self._state
        values = state.index().hparams
        for backend in (spec.build() for spec in state.settings.backends):
            values = merge(values, {} if backend.overrides_everything else backend.overrides())
        return copy.deepcopy(values)

    def history(self) -> Iterator[Event]:
        """The run's events, less the points that a rewind dropped. It reads the whole journal."""
        index = self._state.index()
        return index.surviving(self._state.journal, index.position)

    # Ending.

    @property
    def can_be_stopped(self) -> bool:
        """Whether the run has a tracker from which a person may stop it."""
        return self._state.settings.allows_stop

    def should_stop(self) -> bool:
        """Call it once a training step, on every rank. If true, stop in the framework's own way.

        It turns true on all ranks at the same step, after a person has stopped the run in a
        tracker. If some rank does not call it, rank zero gets a `KeyboardInterrupt` instead.
        """
        outcome = self._state.stopping.ask("adapter") if self.can_be_stopped else None
        if outcome == "alone":
            raise KeyboardInterrupt
        return outcome == "together"

    def interrupt_late_evaluation(self) -> None:
        """Call it at each batch of an evaluation. After a stop, it lets only a short one end."""
        if self._state.stopping.is_evaluation_late():
            raise KeyboardInterrupt

    @property
    def has_ended(self) -> bool:
        """Whether the run has opened in this process, and is not open now."""
        session = self._state.session
        return session is not None and not session.is_open

    @property
    def last_status(self) -> Status | None:
        """How the run last ended, in this job or an earlier one. None if it never has."""
        return self._state.index().last_ending

    def expect(self, status: Status) -> None:
        """Set the status that the run ends with if nobody gives one, as at exit."""
        check_choice("status", status, get_args(Status))
        self._state.expected_status = status
        self._state.note_failure(sys.exc_info()[1])

    def close(self, status: Status | None = None, *, wait: bool = True) -> None:
        """Upload the checkpoints that were held back, and end the run if it is owned.

        Args:
            status: By default the expected one. A lent run stays open, and takes any status but
                "finished" as its expected one.
            wait: False leaves delivery to go on in the background. Exit then waits for it.
        """
        run, state = self.run, self._state
        state.note_failure(sys.exc_info()[1])
        self.checkpoints.flush()
        if not self.owns_run:
            self.save()
            if status is not None and status != "finished":
                self.expect(status)
        elif wait:
            run.finish(status or state.default_status)
        elif run._original is None:  # A copy never ends its run.
            state.close(status, deadline_in(state.settings.close_timeout))

    @property
    def _has_fork_from(self) -> bool:
        """Unlike `parent_id`, it is the same on every rank."""
        return self._state.settings.fork is not None

    @property
    def _is_new_fork(self) -> bool:
        state = self._state
        return state.forked_to == state.folder.path or not state.folder.exists()

    def _hold_users_hparams(self) -> None:
        """Have `run.log_hparams` act as `hold_hparams`, if a checkpoint may replace the run."""
        self._state.holds_hparams |= self.owns_run and not self.has_fixed_id

    def _cancel_fork(self) -> None:
        """For when the checkpoint that was to be resumed has given way to another."""
        self._state.fork = self._state.settings.fork

    def _warn_of_repeats(self, message: str) -> None:
        self._state.errors.notice(message, topic=REPEATS)

    def _close(self, status: Status | None) -> None:
        self.close(status)

    def _find_folder(self, point: ResumePoint, checkpoint: StrPath | None) -> RunFolder | None:
        state, id = self._state, point["id"]
        named = [Path(point["dir"])] if "dir" in point else []
        named += Path(os.path.abspath(checkpoint)).parents if checkpoint else ()
        for path in (self.run.dir, state.settings.folder_of(id).path, *filter(_is_own, named)):
            with contextlib.suppress(OSError):
                uid = (folder := RunFolder(path, id)).read_uid()
                if uid and uid == point.get("uid", uid):
                    return folder
        return None


def _is_own(path: Path) -> bool:
    """A checkpoint may be someone else's, and must not lead the run into their folder."""
    return os.access(path, os.W_OK) and (os.name == "nt" or path.stat().st_uid == os.getuid())


def _check_arguments(arguments: dict[str, Any], is_lent: bool) -> None:
    for name in sorted(arguments.keys() - _RUN_DEFAULTS.keys()):
        raise TypeError(
            f"There is no argument {name!r}, here or on Run. {suggest(name, _RUN_DEFAULTS)} A "
            'tracker\'s own options go with its name, as in {"wandb": {"entity": "lab"}}.'
        )
    if not is_lent:
        return
    message = "Give {} to the Run, since run= is used as it is."
    if given := [name for name, value in arguments.items() if value]:
        raise ValueError(message.format(", ".join(given)))
    # Released programs could pass such values as rank=0 and backends=[], so these only warn.
    if given := [n for n, value in arguments.items() if value not in (None, _RUN_DEFAULTS[n])]:
        warn(message.format(", ".join(given)))
