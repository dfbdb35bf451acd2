"""From a person's Abort or Stop in a tracker to the end of training.

The process that delivers asks the tracker, and writes `stop.json`. Those that train watch that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable

from runcast._errors import ErrorReporter, log, say
from runcast._files import read_json, write_json
from runcast._hooks.signals import interrupt_main_thread
from runcast._ranks.stop_vote import Outcome, StopVote
from runcast._store.folder import RunFolder
from runcast._threads import start_thread
from runcast.backend import Backend, Context

_LOOK_SECONDS = 0.5
_GRACE_SECONDS = 2.0
"""Before a program that has never asked whether to stop is interrupted."""
_SHORTEST_WAIT = 6.0
_LONGEST_WAIT = 60.0
"""A program that does ask gets twice the time between its last two questions, within these."""
_CHILD_SECONDS = 2.0
_EVALUATION_SECONDS = 4.0


@dataclasses.dataclass(frozen=True)
class StopRequest:
    """It is for one job, so one that resumes the run is not stopped by it."""

    job: str
    """That job's owner token."""
    reason: str
    is_taken: bool = False
    """Whether a process of the job has begun to stop, so that no other interrupts."""

    @classmethod
    def read(cls, folder: RunFolder, job: str) -> StopRequest | None:
        try:
            data = read_json(folder.stop)
        except OSError:  # The journal's own writes report a disk that fails.
            return None
        if data.get("job") != job:
            return None
        return cls(job, str(data.get("reason")), bool(data.get("is_taken")))

    def write(self, folder: RunFolder) -> None:
        write_json(folder.stop, dataclasses.asdict(self))


def watch_for_stop(
    backend: Backend,
    context: Context,
    folder: RunFolder,
    ends_within: Callable[[float], bool],
    errors: ErrorReporter,
) -> None:
    """In a thread of its own, since the backend's may be busy with one upload for minutes."""
    if not context.allows_stop or (probe := backend.stop_probe()) is None:
        return
    job = context.job

    def watch() -> None:
        while True:
            try:
                if probe():
                    StopRequest(job, f"it was stopped in {backend.name}").write(folder)
                    return
            except Exception:  # An outage stops nothing, and delivery reports it.
                log.debug("%s: cannot ask whether the run was stopped", backend.name, exc_info=True)
            if ends_within(backend.stop_probe_seconds):
                return

    start_thread(f"{backend.name}-stop", watch, errors)


class Stopping:
    """Owns what one `Run` knows of a request to stop.

    The thread `runcast-stop` watches for it, and the thread that trains asks.
    """

    def __init__(self, job: str, end_if_idle: Callable[[], bool]) -> None:
        self.request: StopRequest | None = None
        self._job, self._end_if_idle = job, end_if_idle
        self._votes: dict[str, StopVote] = {}
        self._asked_at: float | None = None
        self._patience = _GRACE_SECONDS
        self._is_taken = False
        self._evaluating_since: float | None = None

    def ask(self, asker: str) -> Outcome:
        """Once a step on every rank. If the answer is to stop, the caller must see to that."""
        now = time.monotonic()
        between = now - (self._asked_at or now)
        self._asked_at, self._patience = now, min(max(_SHORTEST_WAIT, 2 * between), _LONGEST_WAIT)
        if asker not in self._votes:
            self._votes[asker] = StopVote(asker)
        outcome = self._votes[asker].step(self.request is not None)
        self._is_taken |= outcome in ("together", "alone")
        return outcome

    def is_evaluation_late(self) -> bool:
        if self.request is None:
            return False
        self._evaluating_since = self._evaluating_since or time.monotonic()
        is_late = time.monotonic() > self._evaluating_since + _EVALUATION_SECONDS
        self._is_taken |= is_late
        return is_late

    def watch(
        self,
        folder: RunFolder,
        closes_within: Callable[[float], bool],
        has_children: Callable[[], bool],
    ) -> None:
        """Until the session closes: wait for a request, and interrupt if nothing acts on it."""
        while (request := StopRequest.read(folder, self._job)) is None:
            if closes_within(_LOOK_SECONDS):
                return
        self.request = request
        # A child that trains knows best how to stop, so it goes first.
        if has_children() and closes_within(_CHILD_SECONDS):
            return
        if (StopRequest.read(folder, self._job) or request).is_taken:
            return
        with contextlib.suppress(OSError):
            dataclasses.replace(request, is_taken=True).write(folder)
        say(f"stopping run {folder.path.name}, since {request.reason}.")
        heard_at = time.monotonic()
        while time.monotonic() < max(heard_at, self._asked_at or 0) + self._patience:
            if closes_within(_LOOK_SECONDS) or self._is_taken:
                return
        self._is_taken = True
        if not self._end_if_idle():
            interrupt_main_thread()
