"""One stretch of a run in one process: from its opening to its end."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Any

from runcast._config.settings import Settings
from runcast._delivery.dispatch import Dispatch, sync_command
from runcast._problems import Problems, say, say_once
from runcast._process.console import Listener
from runcast._process.origin import describe_source, records_source
from runcast._store.claim import HEARTBEAT_SECONDS, Claim
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.journal import encode
from runcast._store.scribe import Backlog, Scribe
from runcast.events import Console, End, Source, Start, Status

Standing = Callable[[], dict[str, Any] | None]
"""Gives the fields of a `WriterNote` that describe the journal, unless that would have to wait."""


class Recording:
    """Appends to a run that another process holds, delivers and ends."""

    dispatch: Dispatch | None = None

    def __init__(
        self, settings: Settings, folder: RunFolder, backlog: Backlog, problems: Problems
    ) -> None:
        self.folder = folder
        is_wanted = any(spec.build().shows_console for spec in settings.backends)
        self._console = Listener() if is_wanted else None
        self.scribe = Scribe(folder, backlog, problems, self._on_timer)
        self._backlog = backlog

    def end(self, status: Status) -> None:
        self._record_console(is_last=True)
        self.scribe.sync()
        self.scribe.close()
        if lost := len(self._backlog.records):
            say(f"{lost} events could not be written to {self.folder.path}.")

    def _on_timer(self) -> None:
        self._record_console()
        self.scribe.sync()

    def _record_console(self, is_last: bool = False) -> None:
        if self._console and (text := self._console.read(is_last=is_last)):
            self.scribe.append(encode(Console(time.time(), text)))


class OwnRecording(Recording):
    """Holds the run, so it also delivers it and records its start and its end."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        family: str,
        backlog: Backlog,
        problems: Problems,
        standing: Standing,
    ) -> None:
        self._close_timeout = settings.close_timeout
        self._standing = standing
        # Reading refuses a newer format before anything is touched.
        if folder.exists() and settings.name not in (None, name := folder.read_info().name):
            problems.notice(
                f"This continues run {folder.path.name}, which is not renamed from {name!r} to "
                f"{settings.name!r}. For a run of its own, give it a new id."
            )
        with contextlib.ExitStack() as undo:
            self._claim = Claim(folder, family)
            undo.callback(self._claim.release)
            if not folder.exists():
                folder.write_info(_describe(settings, folder))
            super().__init__(settings, folder, backlog, problems)
            undo.callback(self.scribe.close)
            options = {spec.name: spec.public_options() for spec in settings.backends}
            self.scribe.append(encode(Start(time.time(), options)))
            if settings.delivery != "later":
                by_child = settings.delivery == "process"
                self.dispatch = Dispatch(
                    settings.backends,
                    folder,
                    problems,
                    say_once,
                    by_child=by_child,
                    patience=settings.close_timeout,
                )
            elif settings.backends:
                say_once(f"to deliver this run: {sync_command(folder)}")
            undo.pop_all()
        if records_source():
            self.scribe.submit("the source code", 0, self._source_record)

    def end(self, status: Status) -> None:
        try:
            self._record_console(is_last=True)
            self._on_timer()
            self.scribe.append(encode(End(time.time(), status)))
            super().end(status)
            if self.dispatch:
                self.dispatch.finish(status, self._close_timeout)
        finally:
            self._claim.release()

    def _on_timer(self) -> None:
        self._record_console()
        note, standing = self._claim.note, self._standing() or {}
        has_grown = standing.get("position", note.position) != note.position
        if has_grown or self._backlog.records:
            self.scribe.sync()
        if has_grown or time.time() - note.alive_at > HEARTBEAT_SECONDS:
            with contextlib.suppress(OSError):  # The journal's own writes report a full disk.
                self._claim.update(**standing)

    def _source_record(self, folder: RunFolder) -> bytes:
        origin = self._claim.note.origin
        return encode(Source(time.time(), **describe_source(origin.program, origin.folder)))


def _describe(settings: Settings, folder: RunFolder) -> RunInfo:
    return RunInfo(
        id=folder.path.name,
        project=settings.project,
        name=settings.name,
        tags=settings.tags,
        group=settings.group,
        uid=secrets.token_hex(8),
    )
