"""Puts records in a run's journal, whatever state the disk is in.

While the journal cannot be written, records wait in memory, up to a limit, and go out in order
when it can. If that lasts, they go to a spare journal, from which the run's own is completed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from runcast._errors import ErrorReporter, describe
from runcast._files import open_to_append, read_json
from runcast._store.folder import RunFolder
from runcast._store.spare import SMALLEST_ROOM, SpareFolder, free_bytes

PENDING_BYTES = 16 << 20


def report_disk_error(errors: ErrorReporter, folder: RunFolder, error: OSError) -> None:
    errors.report_later(
        f"Cannot write to {folder.path} ({describe(error)}). Free some space or fix its "
        "permissions. Until then metrics are kept elsewhere, and media is dropped. Checkpoints are "
        "uploaded from your own files, which works only if those have not changed by then.",
        topic="disk",
        cause=error,
    )


class PendingRecords:
    """Owns the records that are in no journal yet. Any thread uses it, under the run's lock."""

    def __init__(self, errors: ErrorReporter) -> None:
        self.records: deque[bytes] = deque()
        self.dropped = 0
        """How many events were given up, for want of memory or of a disk to encode them to."""
        self._bytes = 0
        self._errors = errors

    def add(self, record: bytes) -> None:
        if self.records and self._bytes + len(record) > PENDING_BYTES:
            self.dropped += 1
            self._errors.report_later(
                f"Over {PENDING_BYTES >> 20} MiB of events are waiting for the disk. "
                "New ones are dropped until it can be written again."
            )
        else:
            self.records.append(record)
            self._bytes += len(record)

    def remove_first(self) -> None:
        self._bytes -= len(self.records.popleft())

    def report_loss(self, folder: RunFolder) -> None:
        if lost := len(self.records) + self.dropped:
            self._errors.report_later(
                f"{lost} of the run's events could not be written to {folder.path}, so neither the "
                "folder nor the trackers have them."
            )


class JournalAppender:
    """Owns the open journal file. Any thread uses it, under the run's lock."""

    def __init__(
        self, folder: RunFolder, path: Path, pending: PendingRecords, errors: ErrorReporter
    ) -> None:
        self._folder, self.path = folder, path
        self._pending = pending
        self._errors = errors
        self._file = open_to_append(path)
        self._identity = os.fstat(self._file.fileno())
        self._uid = read_json(folder.manifest).get("uid")
        self._has_failed = False
        self.spare: SpareFolder | None = None
        """While there is one, the records go there."""

    def append(self, record: bytes | None) -> None:
        """Write whatever is pending, and then `record`."""
        try:
            if self._has_failed and not self.spare:
                self.reopen()  # On NFS, a stale handle never works again.
            while self._pending.records:
                self._write(self._pending.records[0])
                self._pending.remove_first()
            if record is not None:
                self._write(record)
        except OSError as error:
            self._has_failed = True
            if record is not None:
                self._pending.add(record)
            report_disk_error(self._errors, self._folder, error)

    def use_spare(self, spare: SpareFolder) -> None:
        _complete(spare.journal, self.path)  # More may have been written since it was copied.
        self.spare = spare
        self.append(None)

    def leave_spare(self) -> bool:
        """If the run's own disk now takes what it lacks."""
        with contextlib.suppress(OSError):
            if self.spare and free_bytes(self._folder.path) >= SMALLEST_ROOM:
                self.reopen()
                _complete(self.path, self.spare.journal)
                self.spare = None
        return self.spare is None

    def is_in_place(self) -> bool:
        """Whether the open file is still the folder's journal. This needs no lock."""
        try:
            return os.path.samestat(self._identity, self.path.stat())
        except OSError:
            return False

    def is_deleted(self) -> bool:
        """Whether the open file has no name left, as it would after a move."""
        return os.fstat(self._file.fileno()).st_nlink == 0

    def was_written_since_deletion(self) -> bool:
        """Deleting a file sets only its change time, and writing sets both times."""
        status = os.fstat(self._file.fileno())
        return status.st_mtime_ns >= status.st_ctime_ns

    def reopen(self) -> None:
        """Open the journal anew. If it was deleted, the open file still has all of its records."""
        if read_json(self._folder.manifest).get("uid") != self._uid:
            raise FileNotFoundError("the run's folder is gone, or holds another run now")
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(open_to_append(self.path))
            identity = os.fstat(file.fileno())
            if not os.path.samestat(identity, self._identity):
                with self.path.open("ab") as copy, _unless_stale():
                    self._file.seek(identity.st_size)
                    shutil.copyfileobj(self._file, copy)
            undo.pop_all()
        self.close()
        self._file, self._identity, self._has_failed = file, identity, False

    def close(self) -> None:
        with _unless_stale():
            self._file.close()

    def _write(self, record: bytes) -> None:
        if self.spare and self.spare.has_room:
            with self.spare.journal.open("ab") as file:
                file.write(record)
        elif self.spare or self._file.write(record) != len(record):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _complete(shorter: Path, longer: Path) -> None:
    with longer.open("rb") as source, shorter.open("ab") as target:
        source.seek(target.tell())
        shutil.copyfileobj(source, target)


@contextlib.contextmanager
def _unless_stale() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
