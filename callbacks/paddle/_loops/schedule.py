"""When an `Experiment` validates, saves and stops."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from runcast.callbacks.paddle._config import lookup


@dataclass(frozen=True)
class Schedule:
    """The three counts of `config.training`."""

    max_iteration: int
    valid_interval: int
    save_interval: int

    @classmethod
    def of(cls, config: Any) -> Schedule:
        return cls(*(_count(config, f"training.{name}") for name in cls.__dataclass_fields__))

    def validates_at(self, iteration: int) -> bool:
        return self.valid_interval > 0 and iteration % self.valid_interval == 0

    def saves_at(self, iteration: int) -> bool:
        return self.save_interval > 0 and iteration % self.save_interval == 0


def _count(config: Any, path: str) -> int:
    value = lookup(config, path)
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or value < 0:
        found = "missing" if value is None else repr(value)
        raise ValueError(f"config.{path} is {found}. Set it to a whole number, 0 or more.")
    return int(float(value))
