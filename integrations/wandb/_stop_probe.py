"""Finds out that someone has pressed Stop, within W&B's rate limit."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from runcast.integrations.wandb import _service
from runcast.integrations.wandb._server import RateLimitError, Server

_LONGEST_PAUSE = 300.0
_SDK_STOP_SECONDS = 15.0  # wandb/sdk/lib/run_stopping.py


class StopProbe:
    """Asks for W&B's Stop button, on a connection and a thread of its own.

    Recent SDKs learn of it with no query, from the answers to their rows. Until they do, it asks
    ever more seldom. With any other SDK it asks as often as the watch that it replaces.
    """

    def __init__(self, settings: Any, state: Mapping[str, Any], first_pause: float) -> None:
        self._settings, self._state = settings, state
        self._server: Server | None = None
        self._was_running = self._was_told = False
        self._pause, self._next = first_pause, 0.0

    def __call__(self) -> bool:
        """Only a change counts, in case a resumed run still has the flag of its last job."""
        id = self._state["run"]["id"]
        is_told = id in _service.told_to_stop
        if time.monotonic() < self._next and is_told == self._was_told:
            return False
        if self._server is None or self._server.id != id:
            self._server = Server(self._settings, self._state["run"])
        is_watched = getattr(self._settings, "stop_fn", 1) is None and not is_told
        self._pause = min(2 * self._pause, _LONGEST_PAUSE if is_watched else _SDK_STOP_SECONDS)
        self._next, self._was_told = time.monotonic() + self._pause, is_told
        try:
            is_stopped = self._server.is_stopped()
        except RateLimitError:  # Storing runs comes first.
            self._next = time.monotonic() + (_SDK_STOP_SECONDS if is_told else _LONGEST_PAUSE)
            raise
        self._was_running |= not is_stopped
        return is_stopped and self._was_running
