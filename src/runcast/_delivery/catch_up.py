"""Delivers a run from outside the job that logs it."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from runcast._delivery import notifying
from runcast._delivery.cursor import Cursor, lock_of, trackers_of
from runcast._delivery.manager import sync_command
from runcast._delivery.process import DeliveryPopen, Surroundings
from runcast._delivery.registry import recorded_spec
from runcast._delivery.worker import DeliveryWorker, SyncOptions
from runcast._errors import ErrorReporter, say, say_once
from runcast._store.folder import RunFolder
from runcast._store.lock import is_locked
from runcast._store.summary import RunSummary, summarize
from runcast._store.writer import WriterInfo
from runcast.backend import OFFLINE, Backend

RETRY_SECONDS = 20.0

_LOADING_SECONDS = 300.0
_STUCK_SECONDS = 300.0
_POLL_SECONDS = 0.05
_START = (
    "import sys; folder, *sys.path[:] = sys.argv[1:]; "
    "from runcast._delivery.catch_up import deliver_as_before; deliver_as_before(folder)"
)


@dataclass(frozen=True)
class Outcome:
    """What became of one run's delivery to one tracker."""

    dir: str
    tracker: str
    result: Literal["delivered", "unchanged", "skipped", "failed"]
    detail: str = ""
    differences: tuple[str, ...] = ()
    """What `--verify` found."""


class CatchUp:
    """Owns the workers that deliver one run for a command, whose main thread polls it."""

    def __init__(
        self,
        folder: RunFolder,
        summary: RunSummary,
        names: list[str],
        follow: bool,
        timeout: float,
        unreachable: set[str],
        announce: Callable[[str], None] = say_once,
        options: SyncOptions | None = None,
        backend_of: Callable[[str], Backend] | None = None,
    ) -> None:
        """`unreachable` is shared among runs, so that a dead server is waited for only once."""
        self.folder = folder
        self.is_ending = False
        self._is_settled = False
        self.stop = summary.position
        self._timeout = timeout
        self._unreachable = unreachable
        self._workers: list[DeliveryWorker] = []
        self._settled: list[Outcome] = []
        self._last_progress = (0, time.monotonic())
        self._loaded_by = time.monotonic() + _LOADING_SECONDS
        may_end = follow or summary.status is not None
        for name in names or trackers_of(folder, summary.backends):
            try:
                recorded = summary.backends.get(name, {})
                backend = backend_of(name) if backend_of else recorded_spec(name, recorded).build()
            except (ValueError, TypeError, ModuleNotFoundError) as error:
                self._settled.append(Outcome(folder.location, name, "failed", str(error)))
                continue
            if (folder.is_sent_by_job(name) and not summary.status) or (
                not may_end and is_locked(lock_of(folder, name))
            ):
                self._settled.append(
                    Outcome(folder.location, name, "skipped", "its job delivers it")
                )
                continue
            worker = DeliveryWorker(
                backend,
                folder,
                ErrorReporter(),
                announce,
                may_end=may_end,
                sync=options or SyncOptions(),
            )
            worker.horizon = self._horizon
            self._workers.append(worker)
        self.look(summary, and_end=not follow)
        for worker in self._workers:
            worker.start()

    @property
    def total(self) -> int:
        return self.stop * len(self._workers)

    @property
    def sent(self) -> int:
        return sum(min(worker.progress.sent, self.stop) for worker in self._workers)

    def look(self, summary: RunSummary, and_end: bool = False) -> None:
        """Take note of how the run stands, and close the trackers once it has ended."""
        self.stop = summary.position
        if and_end or summary.status is not None:
            self.is_ending = True
            self._last_progress = (self.sent, time.monotonic())
            self._is_settled = summary.status is not None
            for worker in self._workers:
                seconds = (
                    0 if worker.name in self._unreachable else min(RETRY_SECONDS, self._timeout)
                )
                worker.ask_to_finish(self.stop, summary.status, seconds)

    def is_over(self) -> bool:
        # On a cluster's disk an SDK can take minutes to load, which is no fault of its server.
        is_loading = time.monotonic() < self._loaded_by and any(c.is_loading for c in self._workers)
        if is_loading or self.sent != self._last_progress[0]:
            self._last_progress = (self.sent, time.monotonic())
        is_stuck = time.monotonic() - self._last_progress[1] > self._timeout
        return self.is_ending and (is_stuck or all(c.progress.is_done for c in self._workers))

    def outcomes(self) -> list[Outcome]:
        return [*self._settled, *map(self._outcome, self._workers)]

    def _outcome(self, worker: DeliveryWorker) -> Outcome:
        progress, differences = worker.progress, (*worker.missing, *worker.unfixable)
        outcome = functools.partial(
            Outcome, self.folder.location, worker.name, differences=differences
        )
        if worker.is_outdated:
            return outcome("skipped", progress.error or "")
        if not (progress.delivered or progress.has_gaps):
            self._unreachable.add(worker.name)
            return outcome("failed", progress.error or "it was not done in time")
        self._unreachable.discard(worker.name)
        if progress.has_gaps:
            advice = "`runcast ls --json` says why, and --retry sends what was given up again"
            return outcome("failed", f"{progress.error}; {advice}")
        if worker.unfixable:
            return outcome("failed", "it differs from the journal in a way that sending cannot fix")
        if worker.has_opened and self._horizon() < self.stop > progress.sent:
            detail = "its job may still be writing on another machine; sync again once it has ended"
            return outcome("failed", detail)
        where = "" if worker.destination == "default" else worker.destination
        return outcome("delivered" if worker.has_opened else "unchanged", where)

    def _horizon(self) -> int:
        """A shared disk can show zeros where another machine's writes have not yet landed."""
        if self.folder.complete_until is not None:
            return self.folder.complete_until
        writer = WriterInfo.read(self.folder)
        is_whole = self._is_settled or writer.origin.is_this_machine
        return self.folder.journal_size() if is_whole else writer.position


class BackgroundSync:
    """Owns a process that delivers what was added to a run after its job had ended."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, around = folder, Surroundings.now()
        # With these the SDK would take the process for an agent's job.
        environ = {k: v for k, v in around.environ.items() if not k.endswith("_TASK_ID")}
        command = [sys.executable, "-c", _START, str(folder.path), *around.import_path]
        self._process = DeliveryPopen(command, stdin=subprocess.DEVNULL, env=environ)

    @property
    def is_over(self) -> bool:
        return self._process.poll() is not None

    def wait(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(min(max(0, deadline - time.monotonic()), _STUCK_SECONDS))
        if not self.is_over:
            say(f"delivery goes on in the background. To check it: {sync_command(self._folder)}")


def deliver_as_before(path: str) -> None:
    """To the trackers that have had the run, so that nothing is uploaded that was kept offline."""
    summary = summarize(folder := RunFolder(Path(path)))
    every = trackers_of(folder, summary.backends)
    wanted = [*every, *([notifying.NAME] if notifying.is_wanted() else [])]
    names = [name for name in wanted if lock_of(folder, name).exists()]

    def backend_of(name: str) -> Backend:
        if name == notifying.NAME:
            return notifying.Notifications()
        spec = recorded_spec(name, recorded := summary.backends.get(name, {}))
        places = {cursor.destination for cursor in Cursor.all_of(folder, name)}
        is_offline = places == {OFFLINE} if places else recorded.get("offline")
        if is_offline and "offline" in spec.build().process_options:
            spec = replace(spec, options={**spec.options, "offline": True})
        return spec.build()

    behind = [name for name in every if name not in names]
    if names:
        job = CatchUp(folder, summary, names, False, _STUCK_SECONDS, set(), backend_of=backend_of)
        while not job.is_over():
            time.sleep(_POLL_SECONDS)
        behind += [f"{o.tracker} ({o.detail})" for o in job.outcomes() if o.result == "failed"]
    if behind:
        say(f"not delivered to {', '.join(behind)}. Run: {sync_command(folder)}")
