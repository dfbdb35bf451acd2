"""Brings into a run's journal what other processes have left: attached points, and deaths.

Appending from two machines can tear a file, so an attached process has a journal of its own. The
run's owner copies from it. While there is none, whoever holds `attached/lock` does.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path

from runcast import events
from runcast._files import open_to_append
from runcast._status import is_cause
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.journal import encode, make_durable, read_events
from runcast._store.last_lines import has_died, is_gone, last_words, remove
from runcast._store.lock import FileLock
from runcast._store.rank_reports import failures_of_ranks
from runcast._store.summary import summarize
from runcast._store.writer import HEARTBEAT_SECONDS, SILENCE_SECONDS, WriterInfo
from runcast.events import Event, Failure

TURN_SECONDS = 5.0

# Only the owner has a say in the rest, such as the status, the hyperparameters and the aliases.
_ATTACHABLE = (
    *(events.Point, events.Artifact, events.Summary),
    *(events.MetricDefinition, events.Alert, Failure),
)


def side_journals(folder: RunFolder) -> list[Path]:
    return sorted(filter(folder.holds, folder.attached.glob("*.bin")))


@contextlib.contextmanager
def turn_to_merge(folder: RunFolder, seconds: float = TURN_SECONDS) -> Iterator[bool]:
    """Gives whether it has come."""
    lock = FileLock(folder.attached / "lock")
    try:
        yield folder.holds(folder.attached) and lock.acquire_within(seconds)
    finally:
        lock.release()


def unmerged(folder: RunFolder, index: JournalIndex) -> Iterator[Event]:
    for path in side_journals(folder):
        yield from _attached(path, index.merged.get(path.stem, 0))


def merge(folder: RunFolder, index: JournalIndex, append: Callable[[bytes], bool]) -> None:
    """In one's turn. `append` says whether the record is in the journal."""
    for path in side_journals(folder):
        start = index.catch_up(folder.journal).merged.get(path.stem, 0)
        # Before reading, since it may be logging its last.
        is_dead = has_died(lines := path.with_suffix(".txt"), SILENCE_SECONDS)
        has_ended, size = is_dead or not lines.exists(), path.stat().st_size
        found = _attached(path, start)
        is_told = any(f.attached == (path.stem, size) for f in index.failures)
        if is_dead and not is_told:
            _, death = last_words(lines, lines.stat().st_mtime, ())
            found = itertools.chain(found, [replace(death, attached=(path.stem, size))])
        if not all(append(encode(event)) for event in found):
            return
        if has_ended:
            make_durable(folder.journal)
            remove(path, lines)


def deaths(folder: RunFolder, writer: WriterInfo) -> list[Event]:
    """The last lines and the death of each process of the job that has not ended by itself."""
    found: list[Event] = []
    for path in files_of_dead(folder):
        with contextlib.suppress(OSError):
            at = max(path.stat().st_mtime, writer.alive_at)
            lines, death = last_words(path, at, writer.memory_kills)
            found += [lines] if lines.text else []
            found.append(replace(death, rank=0 if writer.ranks else None))
    return found


def files_of_dead(folder: RunFolder) -> list[Path]:
    """Ask only as the job ends, or after it, since all of other machines count."""
    paths = filter(folder.holds, sorted(folder.last_lines.glob("*.txt")))
    return [path for path in paths if path.is_file() and is_gone(path) is not False]


def unrecorded(folder: RunFolder, writer: WriterInfo, index: JournalIndex) -> list[Event]:
    """What is known of the end of a job whose processes are gone, and is not in its journal."""
    own = [e for e in deaths(folder, writer) if not (index.status and isinstance(e, Failure))]
    lifetime = (writer.started, writer.alive_at + 2 * HEARTBEAT_SECONDS)
    known = [event for event in (*index.failures, *own) if isinstance(event, Failure)]
    ranks = failures_of_ranks(map(str, writer.ranks), lifetime, known, waits=False)
    # Rank zero has judged the silent ones, and its own end makes the others lose their peer.
    ranks = [f for f in ranks if not index.status or is_cause(f)]
    found = [event for event in (*own, *ranks) if event not in index.failures]
    failures = (event for event in found if isinstance(event, Failure))
    if any(is_cause(failure) and failure not in own for failure in failures):
        found.append(events.End(max(event.time for event in found), "failed"))
    return found


def settle(folder: RunFolder, *, asks_ranks: bool = False) -> bool:
    """Do the merging for a run that no process owns. Returns whether the journal has grown.

    Args:
        asks_ranks: A rank has failed, perhaps after rank zero had ended the run.
    """
    writer, size = WriterInfo.read(folder), folder.journal_size()
    # A copy of a live run's folder looks dead, and must stay a prefix of the original.
    is_original = writer.path == os.path.realpath(folder.path)
    has_deaths = is_original and (asks_ranks or files_of_dead(folder))
    if (has_deaths or side_journals(folder)) and folder.holds(folder.journal):
        with contextlib.suppress(OSError), turn_to_merge(folder) as has_turn:
            if has_turn and summarize(folder).state != "running":
                take_leftovers(folder, writer if has_deaths else None)
    return folder.journal_size() > size


def take_leftovers(folder: RunFolder, writer: WriterInfo | None) -> None:
    """In one's turn, while no process appends. `writer` is that of a job that may have died."""
    index = JournalIndex().catch_up(folder.journal)
    with open_to_append(folder.journal) as journal:

        def append(record: bytes) -> bool:
            return journal.write(record) == len(record)

        if writer and all(map(append, map(encode, unrecorded(folder, writer, index)))):
            remove(*files_of_dead(folder))
        merge(folder, index, append)


def _attached(path: Path, start: int) -> Iterator[Event]:
    for event in read_events(path, start):
        if isinstance(event, events.Checkpoint):  # W&B would make it the latest model.
            kept = {field.name: getattr(event, field.name) for field in fields(events.Upload)}
            event = events.Artifact(**{**kept, "aliases": ["latest"]})
        if isinstance(event, _ATTACHABLE):
            yield replace(event, attached=(path.stem, event.position))
