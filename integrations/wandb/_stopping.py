"""W&B's Stop button. The SDK's own watch interrupts whichever process delivers, on one rank."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from runcast.integrations.wandb import _private
from runcast.integrations.wandb._server import Server, ServerError


class StopProbe:
    """Owns a connection of its own, for the thread that watches for a stop."""

    def __init__(self, settings: Any, state: Mapping[str, Any]) -> None:
        self._settings, self._state = settings, state
        self._server: Server | None = None
        self._was_running = False
        self._paused_until = 0.0

    def __call__(self) -> bool:
        """Only a change counts, in case a resumed run still has the flag of its last job."""
        if time.monotonic() < self._paused_until:
            return False
        if self._server is None or self._server.id != self._state["run"]["id"]:
            self._server = Server(self._settings, self._state["run"])
        try:
            is_stopped = self._server.is_stopped()
        except ServerError as error:
            self._paused_until = time.monotonic() + error.retry_after
            raise
        self._was_running |= not is_stopped
        return is_stopped and self._was_running


def settings_without_watch(settings: Any) -> dict[str, Any]:
    """The user's own `stop_fn` stays, and so does the interrupt for a fatal error."""
    is_wanted = getattr(settings, "stop_on_fatal_error", False) or getattr(settings, "stop_fn", 1)
    return {} if is_wanted else {"stop_fn": lambda: None}


def end_watch_of_earlier_sdk(run: Any) -> None:
    if not (hasattr(run.settings, "stop_fn") or run.offline):
        _private.call(_private.END_WATCH, run)
