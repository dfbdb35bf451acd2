"""Automatic capture of what a script gives to VisualDL, tensorboardX, Paddle and argparse."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Protocol

from runcast._delivery.registry import Backends
from runcast._run.run import Run
from runcast.adapter import LogModel


class Autolog(Protocol):
    """Automatic capture that is switched on. As a context manager it stops at the block's end.

    Example::

        with runcast.autolog("clearml", project="digits") as capture:
            capture.run.log_hparams({"lr": 1e-3})
    """

    @property
    def run(self) -> Run:
        """The run that it reports to."""

    def stop(self) -> None:
        """Stop capturing, and finish the run unless it was given as `run=`."""

    def __enter__(self) -> Autolog: ...

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...


def autolog(
    backends: Backends = None,
    *,
    run: Run | None = None,
    log_model: LogModel = "all",
    keep: int | None = None,
    **options: Any,
) -> Autolog:
    """Report what this process gives to VisualDL, tensorboardX, Paddle and argparse.

    They may be imported before or after. Their calls keep working even if capture fails. A second
    call with the same arguments does nothing, and one with others replaces the first.

    Args:
        backends: As for `Run`.
        run: An existing run to report to, in place of `backends` and `options`.
        log_model: "all" uploads saves as they come, and True when the run ends. "reference"
            records only where each one is. False records neither saves nor loads.
        keep: Have the trackers keep only this many saves, and those that hold an alias.
        options: The other arguments of `Run`. The name is by default the script's.

    Example::

        runcast.autolog("clearml", project="digits")
        visualdl.LogWriter("log").add_scalar("train/loss", 0.42, step=1)
    """
    # Late, so that only a program that uses it pays for its imports.
    from runcast._autolog.switch import start

    return start(backends, run, log_model, keep, options)
