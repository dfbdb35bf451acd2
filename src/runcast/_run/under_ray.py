"""A run as the Ray task that it was made in sees it."""

from __future__ import annotations

from runcast._run.state import RunState
from runcast._threads import deadline_in
from runcast.events import Status


class RunUnderRay:
    """It keeps the run's state, which outlives the `Run`, until the trackers have everything."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._deadline = 0.0

    def last_step(self) -> int | None:
        return self._state.last_step if self._state.session else None

    def expect(self, status: Status, error: BaseException | None) -> None:
        """A fit that has failed stays so, though the function has caught that."""
        state = self._state
        if not (status == "finished" and state.expected_status):
            state.expected_status = status
        state.note_failure(error)

    def end(self) -> None:
        state = self._state
        state.errors.stop_raising()
        self._deadline = deadline_in(state.settings.close_timeout)
        state.close(None, self._deadline)
        state.is_silent = True  # The function may still be running, and must not open it again.

    def wait(self) -> None:
        if self._state.session:
            self._state.session.wait_for_delivery(self._deadline)
