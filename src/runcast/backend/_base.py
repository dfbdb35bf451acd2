"""The base class of backends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from runcast._errors import RuncastError
from runcast._store.folder import RunInfo
from runcast.backend._context import Context
from runcast.events import Event, Status

OFFLINE = "offline"


class UnavailableError(RuncastError):
    """Trying again cannot help, as with missing credentials. The message names the fix."""


class NotUploadedError(LookupError):
    """From `download`: only the checkpoint's `location` was recorded, where runcast then looks."""

    def __init__(self, location: str) -> None:
        super().__init__(f"only its location was recorded, which is {location}")
        self.location = location


@dataclass(frozen=True)
class Trial:
    """What a tracker's own sweep agent decides for a run that is being built."""

    id: str | None = None
    group: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Added to the backend's options, and so recorded for whichever process delivers the run."""
    needs_own_process: bool = False
    suffix: str | None = None
    """If given, the run continues only a folder that this same trial has written. Where its id
    names another, this is added to the id."""


class Backend(ABC):
    """One tracker. Its constructor takes the tracker's options, and only checks and keeps them.

    A backend needs a `name` and `write`, and most have `open` and `close`. The rest are optional
    abilities. It owns its connection or files, and one background thread at a time uses it. Only
    `attach`, `native`, `download`, and the methods for options and sweeps are called on the
    user's thread.

    Example::

        class PrintBackend(Backend):
            name = "print"

            def write(self, batch):
                for event in batch:
                    if isinstance(event, Scalars):
                        print(event.step, event.values)

        run = runcast.Run(PrintBackend())
    """

    # The core.

    name: ClassVar[str]
    requires: ClassVar[tuple[str, ...]] = ()
    """Modules that must be installed. They are imported, in the background, before `open`."""

    def open(self, context: Context) -> str | None:
        """Create the tracker's run, or continue it. Return where the user can look at it."""
        return None

    @abstractmethod
    def write(self, batch: Sequence[Event]) -> None:
        """Send a batch of events, in order."""

    def close(self, status: Status | None) -> None:  # noqa: B027
        """Let go of the tracker's run, and end it unless `status` is None.

        It is also called after an `open` that failed.
        """

    # Optional: buffering, and more than one server or store.

    process_options: ClassVar[tuple[str, ...]] = ()
    """Options, such as `offline`, that do not carry over when another process delivers the run."""

    identity_options: ClassVar[tuple[str, ...]] = ()
    """Options that say where this very run goes. A copy that `runcast fork` makes lacks them."""

    def destination(self) -> str:
        """Name the server or store that events go to. Each destination gets the whole run.

        Return `OFFLINE` for a store that the user has yet to upload.
        """
        return "default"

    flush_seconds: ClassVar[float | None] = None
    """The longest pause between two calls of `flush`. By default half a minute."""

    def flush(self) -> None:  # noqa: B027
        """Push out whatever is buffered. It is also called now and then while nothing happens."""

    def stored(self) -> int | None:
        """The `position` up to which events are known to be stored. None means all that were sent.

        Override it where `write` returns before the tracker has the events.
        """
        return None

    # Optional: items that fail one by one, and reading the tracker back.

    def resend(self, batch: Sequence[Event]) -> None:
        """Send earlier events again: postponed ones, and those that `verify` found missing.

        Each counts as stored once this returns, unless it is postponed or given up again. An
        upload comes without the aliases that later ones have taken.
        """
        self.write(batch)

    def verify(self, context: Context) -> Iterable[tuple[Event | None, str]]:
        """Compare the tracker with `context.history(context.position)`, without `open`.

        Give each event that is missing or differs, with the reason. An `End` stands for a wrong
        status, and None for a difference that sending cannot fix.
        """
        return [(None, "this backend cannot read its tracker back")]

    # Optional: the table of runs.

    def write_summary(self, values: Mapping[str, float]) -> None:  # noqa: B027
        """Show the run's best points and its `log_summary` values, one number for each name.

        It gets all of them: before `close`, and before a `flush` if any has changed. A name can
        go again, when a rewind drops the only points of its curve.
        """

    # Optional: files that `runcast clean` may delete, as globs in `Context.folder`.

    rebuilt_files: ClassVar[tuple[str, ...]] = ()
    """Files that are the destination itself, and that `sync` can write again from the journal."""
    delivered_files: ClassVar[tuple[str, ...]] = ()
    """Files that nothing needs once a server has the whole run."""

    # Optional: options that depend on who delivers the run.

    sdk_folders: ClassVar[tuple[str, ...]] = ()
    """Globs of the folders in `Context.folder` where the SDK may link to files outside the run."""

    def is_switched_off(self) -> bool:
        """Whether the SDK's own switch leaves it out of this job. It must not load the SDK."""
        return False

    def job_options(self) -> Mapping[str, Any]:
        """Options from the job's environment, to be recorded when the run opens.

        Those that the user gave win. It must not load the SDK.
        """
        return {}

    def places(self) -> Iterable[str]:
        """The servers, stores and paths that the options name. It must not load the SDK.

        Options from a run's folder are used only if the user has chosen each of these places.
        """
        return ()

    def is_own_place(self, place: str) -> bool:
        """Whether this user's SDK settings or credentials name the place. Do not contact it."""
        return False

    # Optional: checkpoints and the console.

    uploads_checkpoints: ClassVar[bool] = False
    """Whether checkpoints and artifacts must be copied aside until this backend has stored them."""
    shows_console: ClassVar[bool] = False
    """Whether `write` is given the `Console` events."""

    def download(self, run: RunInfo, state: Mapping[str, Any], alias: str, folder: Path) -> None:
        """Put the files of a run's checkpoint in `folder`. It is called without `open`.

        `state` is the run's `Context.state`, or empty if the run's folder is not at hand. Raise
        `NotUploadedError` for a checkpoint that is only a location.
        """
        raise LookupError("it keeps no checkpoints")

    # Optional: the SDK's own objects.

    def attach(self, flush: Callable[[], None]) -> bool:
        """Look, on the user's thread and without blocking, for a tracker run that they opened.

        Return True if there is one, so that this backend stays in their process. `flush` waits
        until the journal has been written to it, as is due before the user closes their run.
        """
        return False

    def as_current(self, native: Callable[[], Any]) -> AbstractContextManager[object]:
        """Entered from the making of a run to its end, so that the SDK may call it its current one.

        `native` does what `Run.native` does. It must not load the SDK.
        """
        return nullcontext()

    def works_in_another_process(self) -> bool:
        """Whether a fresh process with these options and variables would deliver the run alike.

        If so, `delivery="auto"` keeps it out of the training process until `native` is asked for.
        It must not load the SDK.
        """
        return False

    def native(self) -> Any:
        """The SDK's own object for the open run."""
        raise RuncastError(f"{self.name} has no object of its own to hand out.")

    # Optional: stopping from the tracker's page.

    stop_probe_seconds: ClassVar[float] = 5.0
    """The pause between two calls of the function that `stop_probe` gives."""

    def stop_probe(self) -> Callable[[], bool] | None:
        """After the first `open`: a function that says whether a person has stopped the run.

        Another thread calls it, until delivery is over, so it needs a connection of its own. If it
        raises, it is only called again later.
        """
        return None

    # Optional: the tracker's own sweeps.

    overrides_everything: ClassVar[bool] = False
    """Whether `overrides` holds all that an earlier run recorded, not only what is swept."""
    reruns_jobs: ClassVar[bool] = False
    """Whether its agents run a recorded job again. The run then records `Arguments` events too."""

    def claim_trial(self) -> Trial | None:
        """Say whether this tracker's agent started the process. It must not load the SDK."""
        return None

    def overrides(self) -> Mapping[str, Any]:
        """The values that the agent has chosen, for `Run.connect`. With no agent, none, at once."""
        return {}
