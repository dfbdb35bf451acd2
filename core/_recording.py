"""One stretch of a run in one process: from its opening to its end."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Callable

from runcast._delivery.dispatch import Dispatch
from runcast._problems import Problems, say
from runcast._settings import Settings
from runcast._store.claim import claim
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.journal import encode
from runcast._store.scribe import Backlog, Scribe
from runcast.events import End, Start, Status


class Recording:
    """Appends to a run that another process holds, delivers and ends."""

    dispatch: Dispatch | None = None

    def __init__(self, folder: RunFolder, backlog: Backlog, problems: Problems) -> None:
        self.folder = folder
        self.scribe = Scribe(folder, backlog, problems)
        self._backlog = backlog

    def end(self, status: Status) -> None:
        self.scribe.sync()
        self.scribe.close()
        if lost := len(self._backlog.records):
            say(f"{lost} events could not be written to {self.folder.path}.")


class OwnRecording(Recording):
    """Holds the run, so it also delivers it and records its start and its end."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        family: str,
        backlog: Backlog,
        problems: Problems,
        announce: Callable[[str], None],
    ) -> None:
        self._close_timeout = settings.close_timeout
        if folder.exists():
            folder.read_info()  # Refuses a newer format before anything is touched.
        with contextlib.ExitStack() as undo:
            self._claim = claim(folder, family)
            undo.callback(self._claim.release)
            if not folder.exists():
                folder.write_info(_describe(settings, folder))
            super().__init__(folder, backlog, problems)
            undo.pop_all()
        options = {spec.name: spec.public_options() for spec in settings.backends}
        self.scribe.append(encode(Start(time.time(), options)))
        if settings.delivery == "thread":
            backends = [spec.build() for spec in settings.backends]
            for backend in backends:
                backend.attach()
            self.dispatch = Dispatch(backends, folder, problems, announce)

    def end(self, status: Status) -> None:
        try:
            self.scribe.append(encode(End(time.time(), status)))
            super().end(status)
            if self.dispatch:
                self.dispatch.finish(status, time.monotonic() + self._close_timeout)
        finally:
            self._claim.release()


def _describe(settings: Settings, folder: RunFolder) -> RunInfo:
    return RunInfo(
        id=folder.path.name,
        project=settings.project,
        name=settings.name,
        tags=settings.tags,
        group=settings.group,
        uid=secrets.token_hex(8),
    )
