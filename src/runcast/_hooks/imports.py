"""Imports in background threads, kept apart from one another and harmless to a fork.

DataLoader workers are forked just when the SDKs load, and a fork must not wait for that. So the
child forgets the imports that were under way, and starts them afresh if it needs those modules.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools

# Imported first, its fork hook runs after ours, and holds no lock that an import needs meanwhile.
import logging  # noqa: F401
import sys
import threading
import time
from importlib.machinery import ExtensionFileLoader
from typing import Any

from runcast._hooks.exits import call_at_fork

_TURN_SECONDS = 30.0
_COMPILED_SECONDS = 1.0
_PEEKERS = ("plotly", "sklearn", "narwhals")

_importing = threading.RLock()
_importing_threads: set[int] = set()


def is_installed(module: str) -> bool:
    """Python takes any folder, such as ./wandb with its logs, for a package without code."""
    for name in itertools.accumulate(module.split("."), "{}.{}".format):
        spec = importlib.util.find_spec(name)
        if spec is None or spec.origin is not None:
            return spec is not None
    return False


def import_safely(module: str) -> Any:
    """One at a time, since two threads in the same circular imports can get half a module."""
    has_turn = _importing.acquire(timeout=_TURN_SECONDS)
    try:
        _importing_threads.add(threading.get_ident())
        return importlib.import_module(module)
    finally:
        _importing_threads.discard(threading.get_ident())
        if has_turn:
            _importing.release()


def forestall_half_imports() -> None:
    """Import pandas on the user's thread, if a library of theirs would trip over half of it.

    The SDKs import it in the background, and these take it from `sys.modules` without waiting.
    """
    if "pandas" not in sys.modules and any(name in sys.modules for name in _PEEKERS):
        with contextlib.suppress(Exception):  # It need not be installed, or work.
            import_safely("pandas")


def _module_locks() -> dict[str, Any]:
    """Nothing public tells which modules a thread is importing."""
    return getattr(sys.modules["_frozen_importlib"], "_module_locks", {})


def _unfinished_imports() -> list[str]:
    others = _importing_threads - {threading.get_ident()}
    locks = _module_locks().copy() if others else {}
    return [name for name, lock in locks.items() if getattr(lock(), "owner", 0) in others]


def _wait_for_compiled_modules() -> None:
    """A compiled module cannot be initialised twice, so the child could never use half of one."""

    def is_compiled(name: str) -> bool:
        return isinstance(getattr(sys.modules.get(name), "__loader__", None), ExtensionFileLoader)

    deadline = time.monotonic() + _COMPILED_SECONDS
    while any(map(is_compiled, _unfinished_imports())) and time.monotonic() < deadline:
        time.sleep(0.002)


def _forget_unfinished_imports() -> None:
    """Their thread does not exist in a forked child, and their locks would be held for ever."""
    global _importing
    _importing = threading.RLock()
    unfinished = _unfinished_imports()
    _importing_threads.clear()
    for name in unfinished:
        del _module_locks()[name]
    # With its submodules, since a second import would not bind those to the new package.
    prefixes = tuple(f"{name}." for name in unfinished)
    for name in (
        [name for name in sys.modules if f"{name}.".startswith(prefixes)] if prefixes else ()
    ):
        del sys.modules[name]


call_at_fork(_forget_unfinished_imports, before=_wait_for_compiled_modules)
