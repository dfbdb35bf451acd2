"""What the `RUNCAST_*` variables decide when no argument does."""

from __future__ import annotations

import os
from collections.abc import Iterable

from runcast._values.checks import check_choice

CAPTURED = ("console", "source", "system", "arguments", "configs", "signals", "failures")
"""What a run records or hooks unasked. `RUNCAST_<NAME>=off` takes one out of the default."""
DISABLED = "RUNCAST_DISABLED"
ALLOW_STOP = "RUNCAST_ALLOW_STOP"

_NO = ("0", "off", "false", "no")
DEFAULT_PROJECT = "default"


def default_project(otherwise: str = DEFAULT_PROJECT) -> str:
    return os.environ.get("RUNCAST_PROJECT") or otherwise


def default_dir() -> str:
    return os.environ.get("RUNCAST_DIR") or "runs"


def captured(given: Iterable[str] | None) -> frozenset[str]:
    if given is None:
        return frozenset(n for n in CAPTURED if _value_of(f"RUNCAST_{n.upper()}") not in _NO)
    if not isinstance(given, Iterable):
        raise ValueError(f"capture={given!r} must list some of {', '.join(CAPTURED)}, or be ().")
    names = given.replace(",", " ").split() if isinstance(given, str) else list(given)
    for name in names:
        check_choice("capture", name, CAPTURED)
    return frozenset(names)


def allows_stop() -> bool:
    return _value_of(ALLOW_STOP) not in _NO


def is_disabled() -> bool:
    return _value_of(DISABLED) not in ("", *_NO)


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
