"""The two sides of a run that several processes add to: its owner's, and an attached one's."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence

from runcast._delivery.catch_up import BackgroundSync
from runcast._delivery.manager import sync_command
from runcast._errors import RuncastError, say
from runcast._mirror import reports
from runcast._origin.process import start_time
from runcast._run.other_ranks import main_threads_place
from runcast._run.restoring import ask_mirror
from runcast._run.settings import Settings
from runcast._status import is_cause
from runcast._store import merging, rank_reports
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.journal import encode
from runcast._store.last_lines import LastLines, remove
from runcast._store.rank_reports import Standing
from runcast._store.summary import summarize
from runcast._store.writer import WriterLock
from runcast._threads import deadline_in
from runcast.events import Event, Failure, Status

SYNC_SECONDS = 30.0
"""How often an attached process delivers to a run that has ended."""

_POLL_SECONDS = 0.1
_PEERS_REPORT_SECONDS = 5.0
_FETCH_SECONDS = 7.0


class OtherWriters:
    """The owner's side. The session's timer and its closer use it in turn.

    Args:
        append: Puts a record in the journal, and says whether it is there.
        report_folders: Gives those in which other ranks report, as far as they are known by now.
    """

    def __init__(
        self,
        folder: RunFolder,
        writer: WriterLock,
        append: Callable[[bytes], bool],
        report_folders: Callable[[], list[str]],
        mirror: str | None,
    ) -> None:
        self._folder, self._writer, self._append = folder, writer, append
        self._report_folders, self._mirror = report_folders, mirror
        self._index = JournalIndex()
        self._sampled_at: dict[str, float] = {}

    def find_ranks(self) -> Sequence[str]:
        """A launcher may set its variables after the run has opened, and take them away again."""
        known = self._writer.info.ranks
        if new := [folder for folder in self._report_folders() if folder not in known]:
            with contextlib.suppress(OSError):  # The journal's own writes report a full disk.
                self._writer.publish(ranks=[*known, *new], started=start_time())
        return self._writer.info.ranks

    def merge(self) -> None:
        if merging.side_journals(self._folder):
            with merging.turn_to_merge(self._folder, 0) as has_turn:
                if has_turn:
                    merging.merge(self._folder, self._index, self._append)

    def take_samples(self, step: int) -> None:
        """The load of the other nodes."""
        own = self._writer.info
        for sample in rank_reports.samples_of_nodes(self.find_ranks()):
            is_new = sample.time > self._sampled_at.get(sample.node, own.started)
            if is_new and sample.node != own.origin.host:
                self._sampled_at[sample.node] = sample.time
                self._append(encode(dataclasses.replace(sample, step=step)))

    def ending(
        self, status: Status, own: Sequence[Failure], still_since: float, *, is_forced: bool
    ) -> list[Event]:
        """What the job's other processes have to say as the run ends. Any failure fails it.

        Args:
            is_forced: Whether an error or SIGTERM ends it, which another's death may have caused.
        """
        folders, writer = self.find_ranks(), self._writer.info
        found = merging.deaths(self._folder, writer)
        # A program may kill a child of its own, and go on.
        found = [event for event in found if status == "failed" or not isinstance(event, Failure)]
        if not folders:
            return found
        own = [*own, *(event for event in found if isinstance(event, Failure))]
        zero = (
            None if own else Standing(0, writer.origin.host, main_threads_place()[1], still_since)
        )
        lifetime = (writer.started, math.inf)
        if self._mirror and is_forced and not any(map(is_cause, own)):
            self._fetch_reports(self._mirror, folders[-1], _PEERS_REPORT_SECONDS if own else 0)
        ranks = rank_reports.failures_of_ranks(folders, lifetime, own, waits=is_forced, zero=zero)
        return [*found, *(ranks if is_forced else filter(is_cause, ranks))]

    def _fetch_reports(self, mirror: str, folder: str, patience: float) -> None:
        """A rank that has lost its peer may be quicker than that peer's report."""
        with contextlib.suppress(OSError, RuncastError):  # Delivery reports a mirror that is down.
            ask_mirror(reports.fetch, mirror, folder, patience, seconds=patience + _FETCH_SECONDS)

    def clear(self) -> None:
        """Once the ending is in the journal."""
        remove(*merging.files_of_dead(self._folder))
        rank_reports.clear(self._writer.info.ranks)


class Attachment:
    """An attached process's side. It sees to merging and delivery while the run has no owner."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._folder, self._is_later = folder, settings.delivery == "later"
        self.lines = LastLines(folder.attached, traces_crashes="signals" in settings.capture)
        self.journal = self.lines.path.with_suffix(".bin")
        self._sync: BackgroundSync | None = None
        self._sync_due_at = 0.0
        self.was_awaited = False

    def tick(self) -> None:
        self.lines.path.touch()
        is_free = self._sync is None or self._sync.is_over
        if is_free and time.monotonic() >= self._sync_due_at and merging.settle(self._folder):
            self._sync_due_at = deadline_in(SYNC_SECONDS)
            self._sync = None if self._is_later else BackgroundSync(self._folder)

    def wait_for_delivery(self, deadline: float) -> None:
        """Once its journal is closed. A live owner merges that within seconds, and deletes it."""
        if self.was_awaited:
            return
        self.was_awaited = True
        merging.settle(self._folder)
        while self.journal.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            merging.settle(self._folder)
        if self.journal.exists() or self._is_later:
            say(f"to deliver what was attached: {sync_command(self._folder)}")
        elif self._folder.exists() and summarize(self._folder).state != "running":
            if self._sync:
                self._sync.wait(deadline)
            BackgroundSync(self._folder).wait(deadline)
