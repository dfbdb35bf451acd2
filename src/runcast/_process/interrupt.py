"""Interrupts this process from one of its background threads."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import threading


def is_interactive() -> bool:
    return hasattr(sys, "ps1")


def interrupt_main_thread() -> None:
    """As Ctrl-C does, but without the rest of the process group."""
    if not hasattr(signal, "pthread_kill"):
        _thread.interrupt_main()
    elif signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    elif not is_interactive():
        # A job that a shell script has started with `&` ignores Ctrl-C.
        os.kill(os.getpid(), signal.SIGTERM)
