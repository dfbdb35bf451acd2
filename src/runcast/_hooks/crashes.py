"""Has a fatal signal, such as SIGSEGV, leave the Python traceback in a file."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import weakref
from pathlib import Path
from typing import Any, BinaryIO

from runcast._hooks.exits import call_at_fork
from runcast._hooks.patches import Hook


class _Target:
    """Only `faulthandler` refers to it, so it is gone once the program has enabled its own."""

    def __init__(self, file: BinaryIO) -> None:
        self.fileno, self.flush = file.fileno, file.flush


_FATAL = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT")

_targets: weakref.WeakSet[_Target] = weakref.WeakSet()
_ours: list[int | None] = []


def trace_crashes_in(file: BinaryIO) -> None:
    _hook.hold(file)
    _use_latest()


def stop_tracing_in(file: BinaryIO) -> None:
    """Before the file is closed."""
    _hook.release(file)
    _use_latest()


def _use_latest() -> None:
    if not (files := _hook.holders):
        return
    if _targets:
        _write_to(files[-1])
    # Runtimes such as Java's and WebAssembly's take these signals, and live on.
    elif all(not handler or _is_paddles(handler) for handler in _handlers()):
        _write_to(files[-1])
        _ours[:] = _handlers()


def _write_to(file: BinaryIO) -> None:
    target: Any = _Target(file)
    _targets.add(target)
    faulthandler.enable(target)


def _disable() -> None:
    """That puts the earlier handlers back, also over one that has been set since."""
    if _targets and _handlers() == _ours:
        faulthandler.disable()
    elif _targets:
        _write_to(_null_device())


@functools.cache
def _null_device() -> BinaryIO:
    """It stays open to the very end, as a crash can come at any time."""
    return open(os.open(os.devnull, os.O_WRONLY), "wb", closefd=False)


def _handlers() -> list[int | None]:
    """Their addresses, since `signal.getsignal` does not know of those that C code has set."""
    handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return [handler_of(getattr(signal, name)) for name in _FATAL if hasattr(signal, name)]


def _is_paddles(address: int) -> bool:
    """Paddle's only prints its own stack, and dies."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            start, stop = (int(end, 16) for end in line.split()[0].split(b"-"))
            if start <= address < stop:
                return b"/paddle/" in line
    return False


_hook = Hook(lambda patches: patches.undoing.append(_disable))
call_at_fork(_hook.release_all)
