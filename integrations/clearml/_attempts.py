"""Keeps what a task showed before it was enqueued again with no reset.

The server has one point for a series and step, so the new job would overwrite the earlier one's.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from runcast.backend import Context
from runcast.integrations.clearml._api import Api
from runcast.integrations.clearml._plots import as_report
from runcast.integrations.clearml._reports import SCALAR
from runcast.integrations.clearml._target import Report

ATTEMPTS = "runcast_attempts"
"""In a task's `runtime`, which a reset empties and a clone does not get."""

_COPY = re.compile(r" \(attempt \d+\)$")
_REPORTS_A_CALL = 5000


def keep_earlier(api: Api, context: Context, task: str, attempt: int) -> None:
    """Copy the curves and plots, to series that are named after their attempt."""
    copies = _copies(api, task, attempt)
    while batch := list(itertools.islice(copies, _REPORTS_A_CALL)):
        api.add_events(batch)
    context.notice(
        f"this task has run before, and was not reset. Its earlier curves and plots are kept as "
        f'series that end in "(attempt {attempt})". To keep attempts apart, enqueue a clone.'
    )


def _copies(api: Api, task: str, attempt: int) -> Iterator[Report]:
    for event in itertools.chain(api.events(task, SCALAR), api.events(task, "plot")):
        if not (event["metric"].startswith(":monitor:") or _COPY.search(event["variant"])):
            yield {**as_report(event), "variant": f"{event['variant']} (attempt {attempt})"}
