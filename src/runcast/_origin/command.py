"""The command by which an agent runs this job again, so that edits of its arguments take effect."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import traceback
from collections import deque
from types import FrameType
from typing import Any

from runcast._hooks.imports import is_installed
from runcast._hooks.patches import Patches
from runcast._origin import hydra
from runcast._origin.packages import users_modules
from runcast._values.redaction import redact_arguments

RERUN = ["-m", "runcast", "rerun", "--"]

_launcher: list[str] = []
namespaces: deque[object] = deque(maxlen=4)
"""The last that argparse has given."""


def set_launcher(words: list[str]) -> None:
    _launcher[:] = words


def launcher() -> list[str]:
    """What comes between `python` and the script."""
    return redact_arguments(_launcher)


def arguments() -> list[str]:
    return redact_arguments(hydra.arguments_of_job((sys.argv or [])[1:]))


def agents() -> Any:
    """What records a job's arguments for ClearML's agents, and applies their edits.

    By name and late, since it is a part of ClearML's backend, which lies above this layer.
    """
    return importlib.import_module("runcast.integrations.clearml._rerun")


def prepare_for_agents(*, keeps_arguments: bool) -> None:
    """As runcast is imported, since the script may parse its arguments before it makes a run."""
    if _may_have_parsed(sys._getframe(1)):
        set_launcher(RERUN)
    if task := os.environ.get("CLEARML_TASK_ID") or os.environ.get("TRAINS_TASK_ID"):
        agents().prepare(task)
    elif keeps_arguments and is_installed("clearml"):
        keep_namespaces()


def keep_namespaces() -> None:
    """After `vars(parser.parse_args())` nothing else refers to the namespace."""
    Patches("runcast").after_argparse(lambda _, namespace: namespaces.append(namespace))


def _may_have_parsed(importer: FrameType) -> bool:
    """Such a script must start through us, if edits are to reach its parser."""
    for frame, _ in traceback.walk_stack(importer):
        is_machinery = frame.f_globals.get("__name__", "").startswith(("importlib", "runpy"))
        if not is_machinery and frame.f_code.co_name != "<module>":
            return True
    kinds = (argparse.ArgumentParser, argparse.Namespace)
    values = (value for module in users_modules() for value in list(vars(module).values()))
    return any(issubclass(type(value), kinds) for value in values)
