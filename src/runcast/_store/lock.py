"""A lock on a file that lasts exactly as long as the process that took it.

A forked child would keep its parent's lock alive, so that an orphaned DataLoader worker could
block a requeued job. Here a child closes its copies at once, and without unlocking them.
"""

from __future__ import annotations

import contextlib
import errno
import sys
import time
import weakref
from pathlib import Path
from typing import BinaryIO

from runcast._files import IS_WINDOWS, patiently
from runcast._hooks.exits import call_at_fork

_POLL_SECONDS = 0.05

_held: weakref.WeakSet[FileLock] = weakref.WeakSet()


class FileLock:
    """Owns the open file of one lock. One thread at a time uses it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.file: BinaryIO | None = None

    def acquire(self) -> bool:
        """Take the lock if it is free. Never waits."""
        if self.file is not None and self._path.exists():
            return True
        self.release()  # A lock on a deleted file keeps nobody out.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.file = self._path.open("ab", buffering=0)
        _held.add(self)
        try:
            _lock(self.file.fileno())
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                self.release()
                return False
            # The file system has no locks, as on some cluster mounts. Logging matters more.
        return True

    def acquire_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (is_taken := self.acquire()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return is_taken

    def release(self) -> None:
        file, self.file = self.file, None
        if file is not None:
            file.close()

    def delete(self) -> None:
        """The file goes first, so that nobody finds it without its lock. Windows forbids that."""
        if IS_WINDOWS:
            self.release()
        with contextlib.suppress(OSError):
            patiently(self._path.unlink)
        self.release()


def is_locked(path: Path) -> bool | None:
    """Whether a live process has the lock. None if the file system cannot tell."""
    try:
        with path.open("rb") as file:
            _lock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False
    except OSError as error:
        return True if error.errno == _TAKEN else None
    return False


def _release_all() -> None:
    for lock in list(_held):
        lock.release()


if sys.platform == "win32":
    import ctypes
    import msvcrt

    _TAKEN = errno.EACCES
    _AT_ONCE, _EXCLUSIVE, _LOCK_VIOLATION = 1, 2, 33
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)

    def _lock(descriptor: int, shared: bool = False) -> None:
        """`msvcrt.locking` has no shared locks. The byte is far off, as nobody else can read it."""
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        overlapped = (ctypes.c_uint64 * 4)(0, 0, 1 << 62, 0)
        flags = _AT_ONCE if shared else _AT_ONCE | _EXCLUSIVE
        if not _kernel.LockFileEx(handle, flags, 0, 1, 0, overlapped):
            is_taken = ctypes.get_last_error() == _LOCK_VIOLATION
            raise OSError(_TAKEN if is_taken else errno.ENOLCK, "cannot lock the file")

else:
    import fcntl

    _TAKEN = errno.EAGAIN

    def _lock(descriptor: int, shared: bool = False) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)


call_at_fork(_release_all)
