"""Checks of a user's arguments, whose messages name the fix."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from numbers import Integral


def check_choice(argument: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{argument}={value!r} must be one of {', '.join(map(repr, choices))}.")


def check_count(argument: str, value: object, of: str) -> None:
    """None passes, as it stands for "never" or "no limit"."""
    if value is not None and (not isinstance(value, Integral) or value < 1):
        raise ValueError(f"{argument}={value!r} must be a whole number of {of}, 1 or more.")


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Choose from: {', '.join(known)}." if known else "There are none."
