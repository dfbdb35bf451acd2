"""One stretch of automatic capture, and the run that it reports to.

Arguments and loads come early, and do not open the run: the script may yet call `Task.init`, bring
a `RunCallback` of its own, or turn out not to be rank zero.
"""

from __future__ import annotations

import dataclasses
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runcast._autolog import jobs
from runcast._autolog.keys import Keys, Writer
from runcast._autolog.models import Loads, Saves
from runcast._errors import ErrorReporter, say, say_once
from runcast._hooks.patches import Patches
from runcast._hooks.signals import ignore_dying_workers
from runcast._logs.formats import Entry, log_entry
from runcast._run import process_runs
from runcast._run.run import Run
from runcast._run.settings import new_id
from runcast._run.state import MEDIA_SECONDS, RunState
from runcast._run.uploads import outlets_of
from runcast._status import Closing
from runcast._store.folder import RunFolder
from runcast._store.summary import summarize
from runcast._threads import deadline_in, start_thread
from runcast.adapter import Adapter, LogModel
from runcast.events import Status

Log = Callable[[Run], None]

NOTICE_SECONDS = 60.0
"""How long `runcast exec` waits for a first scalar, before it says that there is none."""

_WHAT_TO_TRY = (
    "runcast watches Paddle's Model.fit and suites, VisualDL and tensorboardX. Turn on the "
    "script's VisualDL logging, or have it log to a runcast.Run. A training that is started by "
    "os.system, or in another Python environment, needs its own runcast exec."
)


def outlets(run: Run) -> set[str]:
    return outlets_of(run._state)


class Capture(Closing):
    """Owns the patches, and what they hold back. It is used by whichever threads call them."""

    def __init__(self, adapter: Adapter, log_model: LogModel, keep: int | None) -> None:
        self.adapter, self.log_model, self.keep = adapter, log_model, keep
        self.patches = Patches()
        self.keys = Keys()
        self.muted: set[Writer] = set()
        """Writers that repeat what a callback of the user's reports."""
        self.ignores_saves = False
        """True while a callback of the user's uploads them."""
        self.shares_task = False
        """Whether the run reports into the task of the user's own `Task.init`."""
        self.fit_callback: Any = None
        self.has_validated = False
        """Whether a fit has had validation data, whichever callback reported it."""
        self.suite_folder: Path | None = None
        """Where a suite is saving. Its hooks report those saves."""
        self.unfinished_save: Path | None = None
        """A file in that folder that is being written, or whose writing was cut short."""
        self.may_rename = False
        """Whether the run's name is only the script's, which a suite may improve on."""
        self.suggested_name: str | None = None
        self.has_suite = False
        """Whether a suite's hooks have given the config."""
        self.job: str | None = None
        """What a suite's script does, unless it trains. It is a key of `jobs.JOBS`."""
        self.is_subprocess = False
        self.ask_to_attach: Callable[[RunFolder], bool] = self.gives_up_run
        """A subprocess asks the first captured process."""
        self._has_given_up_run = False
        self._host: Path | None = None
        """The run that it has attached to unasked."""
        self._claimed: set[tuple[str, int]] = set()
        self.has_run_script = False
        """Whether `runcast exec` has seen its script to the end."""
        self._has_begun = False
        self._pid = os.getpid()
        self.reset()
        process_runs.current().before_exit.append(self._release_all)
        self.state.watch()

    @property
    def run(self) -> Run:
        return self.adapter.run

    @property
    def state(self) -> RunState:
        return self.run._state

    def reset(self) -> None:
        """Also in a forked child, which must neither repeat nor wait for its parent."""
        self._held: list[Log] = []
        self.before_end: list[Callable[[], None]] = []
        self.keys.lock = threading.RLock()
        self.saves = Saves(self.log_model, self.keep, self.patches.guarding)
        self.loads = Loads()

    def begin(self) -> Run:
        """The run, open and with all that was held back."""
        if not self._has_begun and self.run.is_primary:
            self.shares_task = self._would_adopt_task()
            self.state.open()
            self._has_begun = True
            for log in self.take_held():
                log(self.run)
        if self.loads.waiting:
            self.loads.release(self.run, only_settled=True)
        return self.run

    def hold(self, log: Log) -> None:
        if self._has_begun:
            log(self.run)
        else:
            self._held.append(log)
            self.begin_if_placed()

    def begin_if_placed(self) -> None:
        """Once the user has a task, waiting gains nothing, and they may close it."""
        if not self._has_begun and self._would_adopt_task():
            self.begin()

    def take_held(self) -> list[Log]:
        held, self._held = self._held, []
        return held

    def suggest_name(self, name: str, job: str | None = None, *, keeps_id: bool = False) -> None:
        """Name the run, unless the user has, or it is open. The first suggestion holds."""
        state = self.state
        if self.suggested_name or state.session is not None:
            return
        self.suggested_name, self.job = name, job
        if job and self.adapter.owns_run:
            state.settings, name = jobs.with_type(state.settings, job), f"{name}-{job}"
        if self.may_rename and self._pid == os.getpid():
            state.settings = dataclasses.replace(state.settings, name=name)
            if not (keeps_id or self.adapter.has_fixed_id):
                self.adapter.switch_to(new_id(name))

    def gives_up_run(self, host: RunFolder) -> bool:
        """Whether `host` may stand for it. That must not send anything to another tracker."""
        settings = self.state.settings
        if not self.may_rename or settings.id or settings.tags or settings.trial_suffix:
            return False
        is_alike = {spec.name for spec in settings.backends} == summarize(host).backends.keys()
        if not is_alike:
            say_once(f"run {host.id} made these weights, but has other trackers. See --attach.")
        agrees = is_alike and self.state.session is None and os.access(host.path, os.W_OK)
        self._has_given_up_run |= agrees
        return agrees

    def place_results(self, job: str, fingerprint: str, location: str) -> tuple[str, int]:
        """Open the run for the results of a save. Returns their prefix and their step."""
        state = self.state
        host = jobs.maker_of(self.run.dir.parent, fingerprint, location)
        if host and state.session is None and self.ask_to_attach(host):
            state.switch(host)
            self._host = host.path
            changes: dict[str, Any] = {"name": None, "allows_stop": False}
            state.settings = dataclasses.replace(state.settings, attached_to=host, **changes)
        if self._host and self._host != (host and host.path):
            raise ValueError(
                f"run {self.run.id} did not make {location}; give --name, for a new run"
            )
        run, step = self.begin(), self.adapter.find_bookmark(fingerprint)
        step = (run.last_step or 0) if step is None else step
        prefix = jobs.claim_prefix(self.adapter, job, step, self._claimed)
        if state.settings.attached_to:
            self.saves.attached_at = (prefix, step)
            say(f"this {job} is added to run {run.id}, under {prefix}/ at step {step}.")
        return prefix, step

    def expect_scalars(self) -> None:
        """Say so early if none comes, rather than after a whole training."""

        def look() -> None:
            time.sleep(NOTICE_SECONDS)
            is_ours = self.patches.is_on and self.adapter.owns_run and not self.has_suite
            if is_ours and self.state.is_primary and not self.state.index().latest:
                say(f"no scalar has come in {NOTICE_SECONDS:.0f} seconds. {_WHAT_TO_TRY}")

        start_thread("notice", look, ErrorReporter())

    def leaves_to_suite(self, path: Path) -> bool:
        return self.suite_folder is not None and path.is_relative_to(self.suite_folder)

    def interrupt(self) -> None:
        """From a signal handler that is about to kill the process."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Paddle's launcher sends three in a row.
        ignore_dying_workers()
        process_runs.current().interrupt()

    def join(self, run: Run) -> None:
        """Report to the user's own run from now on, if that loses nothing and no tracker."""
        is_free = self.adapter.owns_run and not self._has_begun
        if is_free and outlets(self.run) <= outlets(run):
            self.adapter = Adapter(run=run, log_model=self.log_model, keep=self.keep)
            self.fit_callback, self.may_rename = None, False

    def mirror(self, writer: Writer, entry: Entry) -> None:
        if writer in self.muted:
            return
        if isinstance(values := entry.value, Mapping):
            self.hold(lambda run: run.log_hparams(values))
        else:
            log_entry(self.begin(), entry._replace(key=self.keys.of(writer, entry.key)))

    def stop(self) -> None:
        self.__exit__(*sys.exc_info())

    def _close(self, status: Status | None) -> None:
        if self.patches.is_on:
            self.patches.undo()
            process_runs.current().before_exit.remove(self._release_all)
            self._release_all(deadline_in(MEDIA_SECONDS))
            self.adapter.close(status)

    def _would_adopt_task(self) -> bool:
        """Whether the run, opened now, would report into the task of the user's `Task.init`."""
        specs = (spec for spec in self.state.settings.backends if spec.name == "clearml")
        return any(not spec.given and spec.build().attach(lambda: None) for spec in specs)

    def _release_all(self, deadline: float) -> None:
        with self.patches.guarding("what it held back"):
            while self.before_end:
                self.before_end.pop()()
            if self.unfinished_save:
                self.adapter.checkpoints._forget(self.unfinished_save)
            if self._pid == os.getpid():
                self.adapter.checkpoints.flush()
            self.saves.release(deadline)
            if self._has_given_up_run and not self._has_begun:
                return
            # A subprocess that has logged nothing, such as a launcher, is no part of the run.
            if (self._held or self.loads.waiting) and (self._has_begun or not self.is_subprocess):
                self.loads.release(self.begin())
            self._say_if_empty()

    def _say_if_empty(self) -> None:
        if self._pid != os.getpid() or not (self.adapter.owns_run and self.state.is_primary):
            return
        if self.job:
            is_empty = self.job != "export" and not self.state.index().series
            what, advice = "result" if is_empty else None, f"runcast does not know this {self.job}."
        elif self.state.session is None:
            what, advice = "point or save" if self.has_run_script else None, _WHAT_TO_TRY
        else:
            what, advice = None if self.state.index().latest else "scalar", _WHAT_TO_TRY
        if what:
            has_failed = self.state.default_status != "finished"
            why = "The script ended early." if has_failed else advice
            say_once(f"no {what} was captured for run {self.run.id}. {why}")
