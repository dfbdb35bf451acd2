"""The process that delivers a run for its parent. `_delivery.remote` is the parent's side."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Hashable
from typing import BinaryIO

from runcast._delivery.courier import Courier
from runcast._delivery.errand import Progress
from runcast._problems import Problems
from runcast._store.claim import WriterNote
from runcast._store.folder import RunFolder
from runcast._store.overview import Overview

GRACE_SECONDS = 10.0
"""How long it may outlive a parent that was killed, to deliver the rest."""

_NICENESS = 10
_POLL_SECONDS = 0.05


class _Line(Problems):
    """Passes everything on to the parent, whose `on_error` applies."""

    def __init__(self, pipe: BinaryIO) -> None:
        super().__init__()
        self._pipe = pipe
        self._sending = threading.Lock()

    def send(self, kind: str, subject: object, detail: object = None) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._pipe.write(pickle.dumps((kind, subject, detail)))

    def report_later(self, message: str, *, topic: Hashable = None) -> None:
        self.send("failure", message, topic)

    def notice(self, message: str, *, topic: Hashable = None) -> None:
        self.send("notice", message, topic)


def main() -> None:
    # The parent decides what a signal means, and this process never outlives it for long.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    line, orders = _Line(open(os.dup(1), "wb", 0)), open(os.dup(0), "rb")  # noqa: SIM115
    os.dup2(2, 1)  # What an SDK prints must not get among the messages.
    specs, path, parent = pickle.load(orders)
    folder = RunFolder(path)
    origin = WriterNote.read(folder).origin
    sys.argv = [origin.program or "", *origin.arguments]  # An SDK records these by itself.
    couriers = {
        spec.name: Courier(spec.build(), folder, line, lambda text: line.send("announce", text))
        for spec in specs
    }
    obeying = threading.Thread(target=_obey, args=(orders, couriers), daemon=True)
    obeying.start()
    told: dict[str, Progress] = {}
    while not all(told.get(name, Progress()).is_done for name in couriers):
        if not obeying.is_alive() or (os.name == "posix" and os.getppid() != parent):
            _deliver_the_rest([c for c in couriers.values() if not c.is_ending], folder)
            return
        time.sleep(_POLL_SECONDS)
        for name, courier in couriers.items():
            if courier.progress != told.get(name):
                told[name] = dataclasses.replace(courier.progress)
                line.send("progress", name, told[name])


def _obey(orders: BinaryIO, couriers: dict[str, Courier]) -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            name, method, *arguments = pickle.load(orders)
            getattr(couriers[name], method)(*arguments)


def _deliver_the_rest(couriers: list[Courier], folder: RunFolder) -> None:
    deadline, stop = time.monotonic() + GRACE_SECONDS, folder.journal_size()
    overview = Overview()
    overview.position = min(WriterNote.read(folder).position, stop)
    status = overview.catch_up(folder.journal, stop).status or "failed"
    for courier in couriers:
        courier.ask_to_finish(stop, status, 0)
    for courier in couriers:
        courier.wait(lambda progress: False, deadline)
