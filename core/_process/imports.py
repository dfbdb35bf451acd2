"""Imports in background threads, kept apart from forks and from one another.

A child forked in the middle of an import inherits that module's lock, held for ever, and hangs if
it needs the module. DataLoader workers are forked just when the couriers load their SDKs.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import os
import sys
import threading
from typing import Any

_FORK_PATIENCE = 30.0
_PEEKERS = ("plotly", "sklearn", "narwhals")

_importing = threading.RLock()


def is_installed(module: str) -> bool:
    """Python takes any folder, such as ./wandb with its logs, for a package without code."""
    for name in itertools.accumulate(module.split("."), "{}.{}".format):
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is not None:
            return spec is not None
    return False


def import_safely(module: str) -> Any:
    with _importing:
        return importlib.import_module(module)


def forestall_half_imports() -> None:
    """Import pandas on the user's thread, if a library of theirs would trip over half of it.

    The SDKs import it in the background, and these take it from `sys.modules` without waiting.
    """
    if "pandas" not in sys.modules and any(name in sys.modules for name in _PEEKERS):
        with contextlib.suppress(Exception):  # It need not be installed, or work.
            import_safely("pandas")


def _before_fork() -> None:
    _importing.acquire(timeout=_FORK_PATIENCE)


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # Patience ran out, so the lock is not ours.
        _importing.release()


def _in_child() -> None:
    global _importing
    _importing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
