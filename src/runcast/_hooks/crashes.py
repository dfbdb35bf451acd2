"""Has a fatal signal, such as SIGSEGV, leave the Python traceback in a file."""

from __future__ import annotations

import contextlib
import faulthandler
import weakref
from pathlib import Path
from typing import Any, BinaryIO

from runcast._hooks.exits import call_at_fork
from runcast._hooks.patches import Hook


class _Target:
    """Only `faulthandler` refers to it, so it is gone once the program has enabled its own."""

    def __init__(self, file: BinaryIO) -> None:
        self.fileno, self.flush = file.fileno, file.flush


_targets: weakref.WeakSet[_Target] = weakref.WeakSet()


def trace_crashes_in(file: BinaryIO) -> None:
    _hook.hold(file)
    _use_latest()


def stop_tracing_in(file: BinaryIO) -> None:
    """Before the file is closed."""
    _hook.release(file)
    _use_latest()


def _use_latest() -> None:
    if (files := _hook.holders) and (_targets or not (faulthandler.is_enabled() or _has_java())):
        target: Any = _Target(files[-1])
        _targets.add(target)
        faulthandler.enable(target)


def _disable() -> None:
    if _targets and not _has_java():
        faulthandler.disable()


def _has_java() -> bool:
    """Its runtime needs its own handler of SIGSEGV, which neither switch may replace."""
    with contextlib.suppress(OSError):
        return b"/libjvm." in Path("/proc/self/maps").read_bytes()
    return False


_hook = Hook(lambda patches: patches.undoing.append(_disable))
call_at_fork(_hook.release_all)
