"""`runcast sync`."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

from runcast._cli.options import Finder, folders_argument, json_option, repeated_option, to_option
from runcast._cli.output import INTERRUPTED, print_json, print_table
from runcast._delivery.catch_up import CatchUp, Outcome
from runcast._delivery.registry import backend_class
from runcast._delivery.worker import SyncOptions
from runcast._errors import RuncastError, RuncastWarning, say
from runcast._store.folder import RunFolder
from runcast._store.merging import settle

_RUNS_AT_ONCE = 4
_POLL_SECONDS = 0.05
_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 60.0


@click.command()
@folders_argument
@to_option(
    lambda names: [name for name in names if backend_class(name)],
    "Send only to this tracker, even if the run never had it. It can be repeated.",
)
@click.option(
    "--follow",
    is_flag=True,
    help="Keep sending new data. On a run's own folder, it stops when the run ends. On any other "
    "folder, it runs until Ctrl-C.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=900,
    show_default=True,
    help="Give up on a tracker after this many seconds without progress, or after 20 seconds of "
    "errors.",
)
@click.option(
    "--verify",
    is_flag=True,
    help="Read each tracker back, say how it differs from the journal, and send what is missing.",
)
@click.option("--retry", is_flag=True, help="Also send the items that were given up.")
@repeated_option(
    "--allow",
    "allowed",
    metavar="PLACE",
    help="Allow a server or file store that a run's folder names but your own settings do not.",
)
@json_option
def sync(
    folders: tuple[Path, ...],
    names: list[str],
    follow: bool,
    timeout: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Send the trackers whatever they are missing.

    The SDKs' environment variables and configuration files decide which servers it goes to. So a
    run that was logged offline is uploaded.
    """
    warnings.showwarning = _show_warning
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    syncer = _Syncer(
        Finder(folders, takes_urls=True), names, follow, timeout, SyncOptions(**options)
    )
    code = 0
    try:
        syncer.work()
    except KeyboardInterrupt:
        syncer.give_up()
        code = INTERRUPTED
    outcomes = [outcome for run in syncer.outcomes.values() for outcome in run]
    if as_json:
        print_json([vars(outcome) for outcome in outcomes])
    elif outcomes:
        rows = ([Path(o.dir).name, o.tracker, o.result, o.detail] for o in outcomes)
        print_table([["id", "tracker", "result", "detail"], *rows])
        found = [[Path(o.dir).name, o.tracker, text] for o in outcomes for text in o.differences]
        if found:
            click.echo()
            print_table([["id", "tracker", "differed from the journal in"], *found])
    else:
        say("no run names a tracker. Choose one with --to.")
    has_failed = any(outcome.result == "failed" for outcome in outcomes)
    sys.exit(code or (1 if has_failed else syncer.finder.exit_code))  # W&B's hook fails on a bool.


class _Syncer:
    """Owns the deliveries of one `sync`, which the main thread starts and polls."""

    def __init__(
        self, finder: Finder, names: list[str], follow: bool, timeout: float, options: SyncOptions
    ) -> None:
        self.finder = finder
        self._options = options
        self.outcomes: dict[Path, list[Outcome]] = {}
        self._names, self._follow, self._timeout = names, follow, timeout
        self._active: dict[Path, CatchUp] = {}
        self._unreachable: set[str] = set()
        self._settled: dict[Path, tuple[int, float]] = {}
        """The journal's size when a run was last delivered, and when to try again in any case."""

    def work(self) -> None:
        is_endless = self._follow and not self.finder.are_all_runs
        waiting = [] if is_endless else [folder for folder, _ in self.finder.runs()]
        jobs, next_look = self._active.values(), 0.0
        with (
            tqdm(unit="B", unit_scale=True, disable=None, leave=False, total=0) as bar,
            contextlib.redirect_stderr(sys.stderr if bar.disable else DummyTqdmFile(sys.stderr)),
        ):
            while waiting or self._active or is_endless:
                if is_looking := time.monotonic() > next_look:
                    next_look = time.monotonic() + _LOOK_SECONDS
                    waiting = self._changed() if is_endless else waiting
                while waiting and sum(job.is_ending for job in jobs) < _RUNS_AT_ONCE:
                    self._start(waiting.pop(0))
                time.sleep(_POLL_SECONDS)
                self._poll(is_looking)
                bar.total, bar.n = sum(job.total for job in jobs), sum(job.sent for job in jobs)
                bar.set_description(f"{len(self.outcomes)} done, {len(jobs) + len(waiting)} to go")

    def give_up(self) -> None:
        self.outcomes.update({path: job.outcomes() for path, job in self._active.items()})

    def _changed(self) -> list[RunFolder]:
        def has_changed(folder: RunFolder) -> bool:
            size, retry_at = self._settled.get(folder.path, (-1, 0))
            return size != folder.journal_size() or time.monotonic() > retry_at

        return [f for f in self.finder.folders() if f.path not in self._active and has_changed(f)]

    def _start(self, folder: RunFolder) -> None:
        settle(folder)
        folder.complete(with_uploads=True)
        self._settled[folder.path] = (folder.journal_size(), math.inf)
        if summary := self.finder.summarize(folder):
            how = (self._names, self._follow, self._timeout, self._unreachable)
            self._active[folder.path] = CatchUp(folder, summary, *how, options=self._options)

    def _poll(self, is_looking: bool) -> None:
        for path, job in list(self._active.items()):
            if is_looking and not job.is_ending:
                with contextlib.suppress(RuncastError):  # The mirror may answer the next time.
                    job.folder.refresh()
                    job.folder.complete(with_uploads=True)
                    if summary := self.finder.summarize(job.folder):
                        job.look(summary)
            if job.is_over():
                self.outcomes[path] = self._active.pop(path).outcomes()
                has_failed = any(outcome.result == "failed" for outcome in self.outcomes[path])
                retry_at = time.monotonic() + _RETRY_SECONDS if has_failed else math.inf
                self._settled[path] = (job.stop, retry_at)


def _show_warning(message: object, category: type[Warning], *args: Any, **kwargs: Any) -> None:
    if issubclass(category, RuncastWarning):
        say(str(message))
