"""The status that an exception gives a run, which failure came first, and `with` for runs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import TracebackType
from typing import TypeVar

from runcast.events import Failure, Status

_Self = TypeVar("_Self")

_UNEXPLAINED = ("Killed", "Silent")
# What gloo, NCCL, their stores and the launchers raise once some other process has failed.
_OF_PEER = re.compile(
    r"Dist\w*Error |Process\w+Exception |(RuntimeError|OSError|Exception) "
    r".*(\bgloo/|\bNCCL\b|(?i:tcp_?store)|Process \d+ terminated)",
    re.DOTALL,
)


def status_after(error: BaseException | None) -> Status:
    """The status of a run whose training ended with `error`, or with none.

    Example::

        assert status_after(KeyboardInterrupt()) == "interrupted"
    """
    if _is_named(error, "TrialPruned"):
        return "pruned"
    if isinstance(error, SystemExit):
        if isinstance(error.__context__, KeyboardInterrupt) or _is_named(error, "SIGTERMException"):
            return "interrupted"  # Lightning turns both signals into an exit.
        return "failed" if error.code else "finished"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return "finished" if error is None or isinstance(error, GeneratorExit) else "failed"


def is_of_peer(failure: Failure) -> bool:
    """Whether it only says that another process has not done its part."""
    return bool(_OF_PEER.match(f"{failure.type} {failure.message}"))


def is_cause(failure: Failure) -> bool:
    """Whether it explains a job's end by itself."""
    return failure.type not in _UNEXPLAINED and not is_of_peer(failure)


def causes_first(failures: Iterable[Failure]) -> list[Failure]:
    """By kind before time, since clocks differ, and a launcher kills the ranks that are left."""
    return sorted(
        failures, key=lambda f: (bool(f.attached), is_of_peer(f), not is_cause(f), f.time)
    )


def _is_named(error: BaseException | None, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(error).__mro__)


class Closing:
    """Makes a context manager of a class with `_close`. It has no state."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(None if error is None else status_after(error))

    def _close(self, status: Status | None) -> None:
        """`status` is None if the block ended without an exception."""
        raise NotImplementedError
