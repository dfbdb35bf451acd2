"""The command by which an agent runs this job again, so that edits of its arguments take effect."""

from __future__ import annotations

import argparse
import inspect
import sys

from runcast._arguments import for_hydra
from runcast._process.packages import users_modules
from runcast._values.redaction import redact_arguments

RERUN = ["-m", "runcast", "rerun", "--"]

_launcher: list[str] = []


def note_import() -> None:
    """As runcast is imported. If the script may have parsed already, it must start through us."""
    frame, is_in_function = inspect.currentframe(), False
    while frame := frame and frame.f_back:
        is_machinery = frame.f_globals.get("__name__", "").startswith(("importlib", "runpy"))
        is_in_function |= not is_machinery and frame.f_code.co_name != "<module>"
    kinds = (argparse.ArgumentParser, argparse.Namespace)
    values = (value for module in users_modules() for value in list(vars(module).values()))
    if is_in_function or any(issubclass(type(value), kinds) for value in values):
        set_launcher(RERUN)


def set_launcher(words: list[str]) -> None:
    _launcher[:] = words


def launcher() -> list[str]:
    """What comes between `python` and the script."""
    return redact_arguments(_launcher)


def arguments() -> list[str]:
    return redact_arguments(for_hydra.arguments_of_job((sys.argv or [])[1:]))
