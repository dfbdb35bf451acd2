"""`with`, for whatever must be told how its block ended."""

from __future__ import annotations

from types import TracebackType
from typing import TypeVar

from runcast._process.shutdown import status_after
from runcast.events import Status

_Self = TypeVar("_Self")


class Closing:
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
