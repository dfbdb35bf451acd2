"""Honest figures from the `logs` that Paddle hands to callbacks.

That is one dict for the whole process, so it holds other models' keys, and its loss is always the
last batch's.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

Logs = Any


class Epoch:
    """One pass over a loader."""

    def __init__(self, declared: Sequence[str]) -> None:
        self.samples = 0
        self.latest: dict[str, Any] = {}
        """The metrics other than the loss. Paddle accumulates these itself."""
        self._declared = declared
        self._loss_sums: dict[str, float] = {}

    def add(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        """Count one batch, and return its values."""
        self.latest = {name: logs[name] for name in self._declared if name in logs}
        parts = self.latest.pop("loss", None)
        losses = {} if parts is None else {"loss": sum(parts)}  # Paddle minimises the sum.
        if losses and len(parts) > 1:
            losses.update({f"loss_{index}": loss for index, loss in enumerate(parts)})
        self.samples += logs["batch_size"]
        for name, loss in losses.items():
            self._loss_sums[name] = self._loss_sums.get(name, 0.0) + loss * logs["batch_size"]
        return {**losses, **self.latest}

    def losses(self, prefix: str = "") -> dict[str, float]:
        """The means over the samples."""
        return {prefix + name: total / self.samples for name, total in self._loss_sums.items()}

    def summary(self) -> dict[str, Any]:
        return {**self.latest, **self.losses()}


class Throughput:
    """Counts samples against the clock, on the thread that trains."""

    def __init__(self) -> None:
        self.samples = 0
        self._since = time.perf_counter()

    def read(self) -> float:
        """Samples per second since the last reading."""
        now = time.perf_counter()
        rate = self.samples / max(now - self._since, 1e-9)
        self.samples, self._since = 0, now
        return rate
