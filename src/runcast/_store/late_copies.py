"""Copies a checkpoint after its log call has returned, and before the framework writes it again.

It reads from open files, which outlast deletion and renaming. A copy gets its name only once it is
whole and the original still has its stamp, so no kill and no unforeseen write leaves a wrong one.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

from runcast._files import StrPath
from runcast._hooks.patches import Call, Patches
from runcast._store import digests
from runcast._store.folder import RunFolder
from runcast._threads import Notifier
from runcast.events import UploadFile

_CHUNK_BYTES = 16 << 20  # Each chunk takes the GIL from training twice.

_unfinished: set[LateCopies] = set()
_ended = Notifier()


class LateCopies:
    """Owns the originals that `stage` has left uncopied. The thread that saves opens them."""

    def __init__(self, folder: RunFolder, id: str, files: list[UploadFile]) -> None:
        self.folder, self.pid = folder, os.getpid()
        self._place = folder.staged / id
        self._opened: list[tuple[dict[str, Any], BinaryIO]] = []
        self.originals: list[os.stat_result] = []
        for file in digests.unhashed(files):
            if self._place.is_dir() and not (self._place / file["name"]).exists():
                self._opened.append((file, original := Path(file["source"]).open("rb")))  # noqa: SIM115
                self.originals.append(os.fstat(original.fileno()))

    def announce(self) -> None:
        """From now on others wait for `make`. Call it once that is sure to run."""
        _unfinished.add(self)
        if not self._opened:
            _unfinished.discard(self)

    def make(self) -> None:
        try:
            for file, original in self._opened:
                self._copy(file, original)
        finally:
            opened, self._opened = self._opened, []
            _unfinished.discard(self)
            _ended.notify()
            for _, original in opened:
                original.close()

    def _copy(self, file: dict[str, Any], original: BinaryIO) -> None:
        target = self._place / file["name"]
        draft = target.with_name(f".draft-{self._place.name}")
        try:
            with draft.open("wb") as copy:
                shutil.copyfileobj(original, copy, _CHUNK_BYTES)
            if digests.stamp_of(os.fstat(original.fileno())) == file["stamp"]:
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def wait_for(is_awaited: Callable[[LateCopies], bool] = lambda copies: True) -> None:
    """It has no deadline, as the copy that it stands for had none. A fork has nothing to await."""

    def are_made() -> bool:
        return not any(c.pid == os.getpid() and is_awaited(c) for c in _unfinished.copy())

    _ended.wait_for(are_made, math.inf)


def wait_to_write(paths: Iterable[StrPath]) -> None:
    """Until no copy is being made of these files, under whichever name."""
    written = []
    for path in paths:
        with contextlib.suppress(OSError, ValueError, TypeError):  # It may be a stream.
            written.append(os.stat(path))
    wait_for(lambda c: any(os.path.samestat(a, b) for a in c.originals for b in written))


def delay_writes(patches: Patches, owner: object, name: str, parameter: str) -> None:
    """Have a function wait to write the file that this parameter of its names."""

    def before(call: Call) -> contextlib.nullcontext[None]:
        wait_to_write([call.named().get(parameter, "")])
        return contextlib.nullcontext()

    patches.around(owner, name, before)
