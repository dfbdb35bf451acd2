"""The variables that switch a part of runcast off, or all of it."""

from __future__ import annotations

import os

SOURCE = "RUNCAST_SOURCE"
CONSOLE = "RUNCAST_CONSOLE"
SYSTEM = "RUNCAST_SYSTEM"
DISABLED = "RUNCAST_DISABLED"
ALLOW_STOP = "RUNCAST_ALLOW_STOP"

_NO = ("0", "off", "false", "no")


def is_recorded(variable: str) -> bool:
    return _value_of(variable) not in _NO


def allows_stop() -> bool:
    return _value_of(ALLOW_STOP) not in _NO


def is_disabled() -> bool:
    return _value_of(DISABLED) not in ("", *_NO)


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
