"""Prints the `runcast` logger's records, tracebacks included, when `RUNCAST_LOG=debug` is set."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable

from runcast._errors import log, say, warn
from runcast._values.redaction import redact_text

LOG_VARIABLE = "RUNCAST_LOG"


class _RedactingHandler(logging.Handler):
    """Hands each record to a function, as text without credentials, on the thread that logs it."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(redact_text(self.format(record)))


def send_log_to(write: Callable[[str], None], format: str) -> None:
    handler = _RedactingHandler(write)
    handler.setFormatter(logging.Formatter(format))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False


def follow_log_variable() -> None:
    value = os.environ.get(LOG_VARIABLE, "").strip()
    if value.lower() == "debug":
        send_log_to(say, "%(asctime)s [%(process)d %(threadName)s] %(message)s")
    elif value:
        warn(f"{LOG_VARIABLE} is {value!r}, which does nothing. Set it to debug, or unset it.")
