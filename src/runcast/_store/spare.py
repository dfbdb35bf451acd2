"""Another disk, from which servers get a run while its own disk is full or read-only."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from runcast._store.folder import RunFolder
from runcast._store.snapshot import snapshot_path

LASTING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
SMALLEST_ROOM = 16 << 20

_IN_MEMORY = "/dev/shm"


def free_bytes(path: Path | str) -> int:
    try:
        return shutil.disk_usage(path).free if os.access(path, os.W_OK) else 0
    except OSError:
        return 0


def temporary_folder(needed: int, *, may_use_memory: bool) -> Path | None:
    """A new one, where there is room for four times that many bytes."""
    tops = (os.environ.get("TMPDIR"), os.environ.get("TEMP"), "/tmp", "/var/tmp")
    for top in filter(None, (*tops, _IN_MEMORY if may_use_memory else None)):
        if free_bytes(top) >= SMALLEST_ROOM + 4 * needed:
            with contextlib.suppress(OSError):
                return Path(tempfile.mkdtemp(prefix="runcast-", dir=top))
    return None


class SpareFolder(RunFolder):
    """It has the journal byte for byte, so cursors hold for both. Other files stay at `home`."""

    home: RunFolder

    def __init__(self, path: Path, home: RunFolder) -> None:
        super().__init__(path, home.id)
        self.home, self.staged, self.digests = home, home.staged, home.digests
        self._room_at_first = free_bytes(path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @classmethod
    def of(cls, home: RunFolder) -> SpareFolder | None:
        """A copy of the run as it is on the disk, if there is room anywhere."""
        if (path := temporary_folder(home.journal_size(), may_use_memory=True)) is None:
            return None
        try:
            for file in (home.manifest, home.writer, home.journal, snapshot_path(home.journal)):
                if file.exists():
                    shutil.copyfile(file, path / file.name)
        except OSError:
            shutil.rmtree(path, ignore_errors=True)
            return None
        return cls(path, home)

    @property
    def has_room(self) -> bool:
        """It leaves half, as a data loader needs the shared memory too."""
        return 2 * free_bytes(self.path) > self._room_at_first

    def holds(self, path: Path) -> bool:
        return super().holds(path) or self.home.holds(path)

    def media_file(self, name: str) -> Path | None:
        return super().media_file(name) or self.home.media_file(name)
