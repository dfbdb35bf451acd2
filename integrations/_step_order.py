"""Notices when a series in a viewer's file goes back to an earlier step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class StepOrder:
    """Owns each series' last step and its notes in a backend's state, on the backend's thread.

    The state is saved after every batch, so it gets the series only at the close. After a kill,
    any step below the highest counts as going back, which costs no more than one rebuilding.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._last_steps: dict[str, int] = state.pop("last_steps", {})
        state.setdefault("highest_step", max(self._last_steps.values(), default=None))
        self._last_if_unknown = state.pop("last_if_unknown", None)
        if not self._last_steps:
            self._last_if_unknown = self.highest

    @property
    def highest(self) -> int | None:
        step: int | None = self._state["highest_step"]
        return step

    @property
    def is_disordered(self) -> bool:
        return bool(self._state.get("disordered"))

    @is_disordered.setter
    def is_disordered(self, value: bool) -> None:
        self._state["disordered"] = value

    def start_afresh(self) -> None:
        self._last_steps, self._last_if_unknown = {}, None
        self._state.update(highest_step=None, disordered=False)

    def note(self, steps: list[int], names: Sequence[str]) -> None:
        """Each of these series has got points at these steps."""
        highest = steps[0] if self.highest is None else self.highest
        earlier = (self._last_steps.get(name, self._last_if_unknown) for name in names)
        if steps != sorted(steps) or (
            steps[0] < highest and any(last is not None and steps[0] < last for last in earlier)
        ):
            self.is_disordered = True
        self._state["highest_step"] = max(highest, *steps)
        self._last_steps.update(dict.fromkeys(names, steps[-1]))

    def save(self) -> None:
        self._state.update(last_steps=self._last_steps, last_if_unknown=self._last_if_unknown)
