"""Which run a front reports to, and what the front's end means for it.

A front ends a run that it built. One that it was lent stays open.
"""

from __future__ import annotations

import inspect
from typing import Any

from runcast._delivery.registry import Backends
from runcast._run.run import Run
from runcast._values.checks import suggest
from runcast.events import Status

_ARGUMENTS = inspect.signature(Run).parameters.keys() - {"backends"}


def run_for(backends: Backends, run: Run | None, **options: Any) -> Run:
    """The run that a front was given, or a new one from its other arguments."""
    for name in sorted(options.keys() - _ARGUMENTS):
        raise TypeError(
            f"There is no argument {name!r}, here or on Run. {suggest(name, _ARGUMENTS)} A "
            'tracker\'s own options go with its name, as in {"wandb": {"entity": "lab"}}.'
        )
    if run is None:
        return Run(backends, **options)
    if given := [name for name, value in {"backends": backends, **options}.items() if value]:
        raise ValueError(f"Give {', '.join(given)} to the Run, since run= is used as it is.")
    return run


def let_go(run: Run, is_ours: bool, status: Status | None) -> None:
    """A lent run is saved, and ends with `status` later, unless its owner gives another."""
    if is_ours:
        run._close(status)
        return
    run._recorder.save()
    if status is not None and status != "finished":
        expect_outcome(run, status)


def expect_outcome(run: Run, status: Status) -> None:
    """Set the status that the run ends with if nobody gives one."""
    run._recorder.outcome = status


def end_behind(run: Run) -> None:
    """End the run with its expected outcome. Delivery goes on, and exit waits for it."""
    if run._original is None:
        run._recorder.end()
