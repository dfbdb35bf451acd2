"""All the errands of one open run, and the waiting for them."""

from __future__ import annotations

import functools
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

from runcast._delivery.courier import Courier
from runcast._delivery.errand import Errand
from runcast._delivery.registry import BackendSpec
from runcast._delivery.remote import Child
from runcast._problems import Problems, say
from runcast._process.imports import forestall_half_imports
from runcast._store.folder import RunFolder
from runcast.events import Status

_FIRST_PROGRESS_SECONDS = 5.0
_PROGRESS_SECONDS = 10.0


class Dispatch:
    def __init__(
        self,
        specs: Sequence[BackendSpec],
        folder: RunFolder,
        problems: Problems,
        announce: Callable[[str], None],
        *,
        by_child: bool,
        patience: float,
    ) -> None:
        self._folder = folder
        self._problems = problems
        self._patience = patience
        self._stop = 0
        self._errands: dict[str, Errand] = {}
        elsewhere = []
        for spec in specs:
            backend = spec.build()
            # What the user opened or built lives in this process.
            is_attached = backend.attach(functools.partial(self._flush_one, spec.name))
            if is_attached or spec.given or not (by_child or spec.needs_own_process):
                if backend.requires:
                    forestall_half_imports()
                self._errands[spec.name] = Courier(backend, folder, problems, announce)
            else:
                elsewhere.append(spec)
        if elsewhere:
            self._errands.update(Child(elsewhere, folder, problems, announce).errands)

    def when_delivered(self, action: Callable[[], object]) -> None:
        """Call `action`, at least once, if and when every tracker has the whole run."""

        def check() -> None:
            if all(e.progress.is_done and e.progress.delivered for e in self._errands.values()):
                action()

        for errand in self._errands.values():
            errand.on_done = check
        check()

    def flush(self, deadline: float) -> None:
        tickets = {errand: errand.ask_to_flush() for errand in self._errands.values()}
        for errand, ticket in tickets.items():
            errand.wait(lambda progress: progress.flushes >= ticket, deadline)  # noqa: B023
            if errand.progress.flushes < ticket and not errand.progress.trouble:
                self._problems.report_later(f"{errand.name}: flush timed out. Delivery goes on.")

    def finish(self, status: Status | None, retry_seconds: float) -> None:
        """Have what the journal holds now delivered, and the trackers closed. It does not wait."""
        self._stop = self._folder.journal_size()
        for errand in self._errands.values():
            errand.ask_to_finish(self._stop, status, retry_seconds)

    def wait(self, deadline: float) -> None:
        """Wait for the trackers to close, and tell the user what has not arrived by then."""
        pause = _FIRST_PROGRESS_SECONDS
        while (busy := self._busy(min(deadline, time.monotonic() + pause))) and (
            time.monotonic() < deadline
        ):
            pause = _PROGRESS_SECONDS
            shares = (f"{errand.name} ({self._share_of(errand)})" for errand in busy)
            say(f"waiting for {', '.join(shares)}, {deadline - time.monotonic():.0f} s at most")
        behind = [
            f"{name} ({(errand.progress.trouble or 'out of time').partition('. ')[0]})"
            for name, errand in self._errands.items()
            if not errand.progress.delivered
        ]
        if behind:
            say(f"not delivered to {', '.join(behind)}. Run: {sync_command(self._folder)}")

    def native(self, name: str, deadline: float) -> Any:
        return self._errands[name].native(deadline)

    def _share_of(self, errand: Errand) -> str:
        sent = errand.progress.sent
        return f"{100 * sent // max(1, self._stop)}% sent" if sent else "starting"

    def _flush_one(self, name: str) -> None:
        ticket = self._errands[name].ask_to_flush()
        self._errands[name].wait(lambda p: p.flushes >= ticket, time.monotonic() + self._patience)

    def _busy(self, deadline: float) -> list[Errand]:
        for errand in self._errands.values():
            errand.wait(lambda progress: False, deadline)
        return [errand for errand in self._errands.values() if not errand.progress.is_done]


def sync_command(folder: RunFolder) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["runcast", "sync", str(folder.path)])
