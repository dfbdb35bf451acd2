"""The status that an exception gives a run, and `with` for whatever ends one."""

from __future__ import annotations

from types import TracebackType
from typing import TypeVar

from runcast.events import Status

_Self = TypeVar("_Self")


def status_after(error: BaseException | None) -> Status:
    """The status of a run whose training ended with `error`, or with none.

    Example::

        assert status_after(KeyboardInterrupt()) == "interrupted"
    """
    if isinstance(error, SystemExit):
        if isinstance(error.__context__, KeyboardInterrupt) or _is_named(error, "SIGTERMException"):
            return "interrupted"  # Lightning turns both signals into an exit.
        return "failed" if error.code else "finished"
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if _is_named(error, "TrialPruned"):
        return "pruned"
    return "finished" if error is None or isinstance(error, GeneratorExit) else "failed"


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
