"""What a Ray Tune trial or a Ray Train worker says of its runs, and when it ends.

Ray runs the user's function in a thread, and kills the process and its children once it learns that
the function is over. It has no hook for that in the worker, so this wraps the places where it
learns of it, on objects that last no longer than the worker. It never imports Ray.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import posixpath
import re
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from runcast._errors import ErrorReporter
from runcast._hooks.imports import import_safely
from runcast.events import Status

_TUNE_MODULE = "ray.train._internal.session"
_TRAIN_MODULE = "ray.train.v2._internal.execution.context"
_KEY = "runcast"
_ID_FILE = ".runcast-id"
_UNWINDING_SECONDS = 3.0

_tasks: weakref.WeakKeyDictionary[threading.Thread, RayTask] = weakref.WeakKeyDictionary()
_errors = ErrorReporter()


class TrialPruned(SystemExit):
    """Tune's way to stop a trial, under the name that gives a run the status "pruned"."""


class RayDefaults(NamedTuple):
    """For a run that is given none of these."""

    folder: str = ""
    id: str | None = None
    name: str | None = None
    group: str | None = None
    rank: int | None = None
    parent: tuple[str, int] | None = None
    """The id and step of another trial's run, whose checkpoint this trial goes on from."""
    key: str = ""
    """Tells the run from the task's others."""


class TrackedRun(Protocol):
    """What a task needs of each of its runs."""

    def last_step(self) -> int | None: ...
    def expect(self, status: Status, error: BaseException | None) -> None: ...
    def end(self) -> None: ...
    def wait(self) -> None: ...


class RayTask:
    """One call of the user's function. It holds its runs until they have been delivered."""

    def __init__(self, id: str, name: str, group: str | None, rank: int | None) -> None:
        self.runs: dict[str, TrackedRun] = {}
        self._defaults = RayDefaults(_drivers_folder(), id, name, group, rank)
        self._counts = Counter[tuple[str, str | None]]()
        self._donor: Mapping[str, Any] = {}
        """What another trial has noted in the checkpoint that this one goes on from."""

    def next_defaults(self, project: str, name: str | None) -> RayDefaults:
        """A restarted function's run is told by its project and name, and then by its order."""
        self._counts[project, name] += 1
        number = self._counts[project, name]
        suffix = (f"-{_digest(name)}" if name else "") + (f"-{number}" if number > 1 else "")
        key = f"{project} {suffix}"
        step = self._donor.get("steps", {}).get(key)
        parent = None if step is None else (self._donor["id"] + suffix, step)
        return self._defaults._replace(id=f"{self._defaults.id}{suffix}", parent=parent, key=key)

    def end(self, status: Status, error: BaseException | None = None) -> None:
        with _errors.surviving("end the runs of Ray's task"):
            for run in self.runs.values():
                run.expect(status, error)
                run.end()
            while self.runs:
                self.runs.popitem()[1].wait()


class _TuneTrial(RayTask):
    """It notes each run's id and step in the metadata of the checkpoints that it reports."""

    def __init__(self, session: Any) -> None:
        info, checkpoint = session.trial_info, session.loaded_checkpoint
        noted = checkpoint.get_metadata().get(_KEY, {}) if checkpoint else {}
        is_exploit = noted.get("trial", info.id) != info.id
        id = f"{info.id}-{_digest(checkpoint.path)}" if is_exploit else noted.get("id", info.id)
        super().__init__(_as_id(id), info.name, info.experiment_name, None)
        self._donor = noted if is_exploit else {}
        self._session = session
        self._status: Status = "interrupted"
        thread, propagate = session.training_thread, session.training_thread._propagate_exception

        def fail(error: BaseException) -> None:
            self.end("failed", error.__cause__ or error)
            propagate(error)

        thread._propagate_exception = fail
        session.report, session.finish = self._report, self._finish

    def _report(self, metrics: dict[str, Any], *arguments: Any, **options: Any) -> None:
        session = self._session
        if "__duplicate__" in metrics:  # The function has returned.
            self.end("finished")
        elif self.runs:
            steps = {key: run.last_step() for key, run in self.runs.items()}
            noted = {"trial": session.trial_info.id, "id": self._defaults.id, "steps": steps}
            session.metadata = {**(session.metadata or {}), _KEY: noted}
        try:
            type(session).report(session, metrics, *arguments, **options)
        except SystemExit:
            self._status = "finished" if metrics.get("done") else "pruned"
            if self._status == "finished":
                raise
            # One that is collected as the function unwinds must end so too.
            for run in self.runs.values():
                run.expect("pruned", None)
            raise TrialPruned(0) from None

    def _finish(self, *arguments: Any, **options: Any) -> Any:
        """On the actor's thread. Tune waits for it, but not for the function."""
        session = self._session
        del session.report, session.finish
        try:
            return type(session).finish(session, *arguments, **options)
        finally:
            if self.runs:
                session.training_thread.join(_UNWINDING_SECONDS)
            self.end(self._status)
            (session.metadata or {}).pop(_KEY, None)


class _TrainWorker(RayTask):
    """Its id is kept beside Train's checkpoints, so it lasts as long as Train resumes from them."""

    def __init__(self, context: Any) -> None:
        name, rank = context.get_experiment_name(), context.get_world_rank()
        id = _as_id(f"{name[:80]}-{context.train_run_context.run_id[:8]}")
        super().__init__(id if rank else _kept_id(context, id), name, None, rank)
        runner = context.execution_context.training_thread_runner
        outcomes = runner._exc_queue

        def put(failure: object) -> None:
            self.end("failed" if failure else "finished", sys.exc_info()[1])
            outcomes.put(failure)

        runner._exc_queue = SimpleNamespace(put=put, get=outcomes.get)
        for worker in sys.modules["ray._private.worker"].global_worker.actors.values():
            worker._callbacks.append(self)

    def before_worker_shutdown(self) -> None:
        """Another worker has failed. Train waits five seconds for this."""
        self.end("interrupted")


def current_task() -> RayTask | None:
    tune: Any = getattr(sys.modules.get(_TUNE_MODULE), "_session", None)
    train: Any = getattr(sys.modules.get(_TRAIN_MODULE), "_train_context", None)
    if tune or train:
        with _errors.surviving("follow Ray's trial"):
            runner = train and train.execution_context.training_thread_runner
            thread = runner._thread if runner else tune.training_thread
            if thread and thread.is_alive() and (train or tune.world_rank is None):
                if thread not in _tasks:
                    _tasks[thread] = _TrainWorker(train) if train else _TuneTrial(tune)
                return _tasks[thread]
    return None


def _drivers_folder() -> str:
    """If the driver is on another node, the folder in which Ray was started on this one."""
    ray, psutil = sys.modules["ray"], import_safely("psutil")
    with contextlib.suppress(psutil.Error):
        own = (ray.get_runtime_context().get_job_id(), ray.util.get_node_ip_address())
        for job in ray._private.state.jobs():
            if (job["JobID"], job["DriverIPAddress"]) == own:
                return str(psutil.Process(job["DriverPid"]).cwd())
    return str(psutil.Process(os.getppid()).cwd())


def _kept_id(context: Any, new: str) -> str:
    """A training that resumes from no checkpoint is another, though it has the same name."""
    filesystem = context.get_storage().storage_filesystem
    path = posixpath.join(context.get_storage().experiment_fs_path, _ID_FILE)
    if context.checkpoint:
        with contextlib.suppress(FileNotFoundError), filesystem.open_input_stream(path) as file:
            return _as_id(file.read(100).decode() or new)
    with filesystem.open_output_stream(path) as file:
        file.write(new.encode())
    return new


def _as_id(text: str) -> str:
    return re.sub(r"^\W|[^\w=+-]", "_", text, flags=re.ASCII)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
