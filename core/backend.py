"""The interface between a run and one tracker.

A backend is driven by one background thread at a time: `open`, then any number of `write` and
`flush` calls, then `close`. It may block and it may raise. After an exception it is closed and
opened again, with backoff, and is given every event that was not known to be stored.

A package offers one under the entry-point group ``runcast.backends``.

Example::

    class PrintBackend(Backend):
        name = "print"

        def write(self, batch):
            for event in batch:
                if isinstance(event, Scalars):
                    print(event.step, event.values)
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from runcast._delivery.context import Context
from runcast._problems import RuncastError
from runcast._process.origin import Origin
from runcast._store.folder import RunInfo
from runcast.events import Event, Status

__all__ = ["OFFLINE", "Backend", "Context", "Origin", "RunInfo", "UnavailableError"]

OFFLINE = "offline"


class UnavailableError(RuncastError):
    """Trying again cannot help, as with missing credentials. The message names the mend."""


class Backend(ABC):
    """One tracker. Its constructor takes the tracker's options, and only checks and keeps them."""

    name: ClassVar[str]
    requires: ClassVar[tuple[str, ...]] = ()
    """Modules that must be installed. They are imported, in the background, before `open`."""
    uploads_checkpoints: ClassVar[bool] = False
    """Whether checkpoints and artifacts must be copied aside until this backend has stored them."""
    process_options: ClassVar[tuple[str, ...]] = ()
    """Options, such as `offline`, that do not carry over when another process delivers the run."""

    def attach(self) -> bool:
        """Look, on the user's thread and without blocking, for a tracker run that they opened.

        Return True if there is one, so that this backend stays in their process.
        """
        return False

    def destination(self) -> str:
        """Name the server or store that events go to. Each destination gets the whole run.

        Return `OFFLINE` for a store that the user has yet to upload.
        """
        return "default"

    def open(self, context: Context) -> str | None:
        """Create the tracker's run, or continue it. Return where the user can look at it."""
        return None

    @abstractmethod
    def write(self, batch: Sequence[Event]) -> None:
        """Send a batch of events, in order."""

    def flush(self) -> None:  # noqa: B027
        """Push out whatever is buffered. It is also called now and then while nothing happens."""

    def stored(self) -> int | None:
        """The `position` up to which events are known to be stored. None means all that were sent.

        Override it where `write` returns before the tracker has the events.
        """
        return None

    def close(self, status: Status | None) -> None:  # noqa: B027
        """Let go of the tracker's run, and end it unless `status` is None.

        It is also called after an `open` that failed.
        """

    def download(self, run: RunInfo, state: Mapping[str, Any], alias: str, folder: Path) -> None:
        """Put the files of a run's checkpoint in `folder`. It is called without `open`.

        `state` is the run's `Context.state`, or empty if the run's folder is not at hand.
        """
        raise LookupError("it keeps no checkpoints")

    def native(self) -> Any:
        """The SDK's own object for the open run."""
        raise RuncastError(f"{self.name} has no object of its own to hand out.")
