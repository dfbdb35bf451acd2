"""A rank that logs nothing still tells rank zero how it stands, and how it has failed."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from runcast._delivery.catch_up import BackgroundSync
from runcast._errors import ErrorReporter, log
from runcast._machine.load import memory_kills, sample_until_closed
from runcast._mirror import reports
from runcast._origin.packages import is_users_file
from runcast._origin.process import start_time
from runcast._ranks import distributed, rank
from runcast._run.restoring import ask_mirror
from runcast._run.settings import Settings
from runcast._status import is_of_peer
from runcast._store import rank_reports
from runcast._store.folder import RunFolder
from runcast._store.last_lines import LastLines, remove
from runcast._store.merging import settle
from runcast._store.writer import WriterInfo
from runcast._threads import Notifier, deadline_in, start_thread
from runcast.events import Failure, Status

_REPORT_SECONDS = 15.0
_RANKS_A_BEAT = 100

_numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


class Ranks:
    """One `Run`'s way to the same run on the job's other ranks. Any thread may use it."""

    def __init__(self, settings: Settings, owner_token: str, *, is_copy: bool) -> None:
        self.reporter: RankReporter | None = None
        self.may_report = not (settings.is_disabled or settings.attached_to)
        self._settings, self._owner_token = settings, owner_token
        self._number = None if is_copy else next(_numbers[settings.project])
        """Among the process's runs. The ranks of a job make theirs in the same order."""

    def folders(self, *, as_child: bool = False) -> list[str]:
        """For reports. Spawned ranks share a copy of the run, and others a launcher."""
        of_copies = self._folder_for(self._owner_token)
        address = self._number is not None and rank.job_address()
        own = [self._folder_for(f"{address} {self._number}")] if address else []
        return [of_copies] * (as_child or os.path.isdir(of_copies)) + own

    def join(self, runs: Path, *, is_child: bool) -> bool:
        """Begin to report, unless this is rank zero. Returns whether hooks are needed now."""
        if self.reporter or not self.may_report or distributed.in_data_worker():
            return False
        folders = self.folders(as_child=is_child)
        if folders and not rank.is_primary(self._settings.rank, says_why=False):
            with contextlib.suppress(OSError):  # A node need not have rank zero's disk.
                self.reporter = RankReporter(self._settings, folders[0], runs)
        return bool(self.reporter or (folders and not is_child))

    def has_any_failed(self) -> bool:
        lifetime = (start_time() if (folders := self.folders()) else 0, math.inf)
        return bool(rank_reports.failures_of_ranks(folders, lifetime, (), waits=False))

    def _folder_for(self, key: str) -> str:
        digest = hashlib.sha256(f"{self._settings.project} {key}".encode(errors="replace"))
        return str(self._settings.project_dir.parent / ".ranks" / digest.hexdigest()[:16])


def main_threads_place() -> tuple[list[tuple[str, int]], str]:
    """Its stack, and the innermost line of the user's own code."""
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    stack = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(top)] if top else []
    file, line = next((at for at in stack if is_users_file(at[0])), stack[0] if stack else ("", 0))
    return stack, f"{os.path.basename(file)}:{line}"


class RankReporter:
    """Owns this rank's files for one run, and the thread `runcast-rank` that keeps them recent."""

    def __init__(self, settings: Settings, folder: str, runs: Path) -> None:
        """`runs` is the folder in which rank zero has its run."""
        self._folder, self._runs, self._settings = folder, runs, settings
        self._made = [path for path in Path(folder).parents if not path.exists()]
        self._lines = LastLines(Path(folder), traces_crashes="signals" in settings.capture)
        self._turn = threading.RLock()
        self._is_over, self._ended = False, Notifier()
        self._position: object = None
        now = time.time()
        self._report = rank_reports.RankReport(0, start_time(), now, 0, "", now, memory_kills())
        self._beat()
        start_thread("rank", self._beat_until_over, ErrorReporter())
        if "system" in settings.capture and rank.is_first_on_node():
            sampling = (Path(folder), self._ends_within, self._write_sample)
            start_thread("system", lambda: sample_until_closed(*sampling), ErrorReporter())

    def end(self, status: Status, failure: Failure | None, deadline: float) -> None:
        with self._turn, contextlib.suppress(OSError):
            self._is_over = True
            self._ended.notify()
            remove(self._lines.path.with_suffix(".load"))
            if failure:
                words = (failure.type, failure.message, failure.traceback)
                self._write(failure=(failure.time, *words), has_ended=True)
            elif status == "interrupted":
                # A launcher interrupts a stuck rank too, and rank zero has yet to learn where.
                self._write(has_ended=True)
            else:
                remove(self._lines.path.with_suffix(".json"))
        self._lines.close()
        if failure and not is_of_peer(failure) and (mirror := self._settings.mirror):
            with ErrorReporter().surviving("tell rank zero of the failure through the mirror"):
                report = str(self._lines.path.with_suffix(".json"))
                ask_mirror(reports.send, mirror, report, seconds=_REPORT_SECONDS)
        for path in self._made:
            with contextlib.suppress(OSError):  # Another rank may be using it, or have removed it.
                path.rmdir()
        if failure and not is_of_peer(failure):
            self._fail_ended_run(deadline)

    def _ends_within(self, seconds: float) -> bool:
        return self._ended.wait_for(lambda: self._is_over, deadline_in(seconds))

    def _beat_until_over(self) -> None:
        while not self._ends_within(self._report.pause):
            self._beat()

    def _beat(self) -> None:
        """It looks at the main thread from here, so that a log call has nothing to note."""
        stack, place = main_threads_place()
        if stack != self._position:
            self._report = dataclasses.replace(self._report, place=place, still_since=time.time())
            self._position = stack
        with self._turn:
            try:
                if not self._is_over:
                    beats = 1 + distributed.group_size() // _RANKS_A_BEAT
                    self._report = dataclasses.replace(
                        self._report, pause=beats * rank_reports.BEAT_SECONDS
                    )
                    self._write(rank=max(rank.own_rank(self._settings.rank), self._report.rank))
                    self._lines.path.touch()
            except (OSError, ValueError, RuntimeError):  # The process group may just have ended.
                log.debug("cannot report in %s", self._folder, exc_info=True)

    def _write(self, **changes: object) -> None:
        fields = {**vars(self._report), **changes, "alive_at": time.time()}
        self._report = rank_reports.RankReport(**fields)
        rank_reports.write_report(self._lines.path.with_suffix(".json"), fields)

    def _write_sample(self, values: dict[str, float]) -> None:
        with self._turn, contextlib.suppress(OSError):
            if not self._is_over:
                fields = {"time": time.time(), "values": values}
                rank_reports.write_report(self._lines.path.with_suffix(".load"), fields)

    def _fail_ended_run(self, deadline: float) -> None:
        """Rank zero may have finished already, and then looks no more."""
        for path in self._runs.glob("*/writer.json"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime >= self._report.started:
                    folder = RunFolder(path.parent)
                    is_ours = self._folder in WriterInfo.read(folder).ranks
                    is_changed = is_ours and settle(folder, asks_ranks=True)
                    if is_changed and self._settings.delivery != "later":
                        BackgroundSync(folder).wait(deadline)
