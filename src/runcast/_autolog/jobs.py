"""Which run gets the results of a suite's script that uses a model, and does not train it."""

from __future__ import annotations

import dataclasses
import itertools
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from runcast._origin import command
from runcast._run.settings import Settings
from runcast._store.bookmarks import find_point
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast.adapter import Adapter
from runcast.events import Text


class Job(NamedTuple):
    """What such a script does."""

    scripts: str
    """A pattern of their names."""
    prefix: str
    task_type: str
    """ClearML's word for it."""


# Any other script may change the weights between loading and evaluating them, as pruning does.
JOBS = {
    "evaluation": Job("eval|val", "test", "testing"),
    "inference": Job(r"infer(_\w+)?|predict", "infer", "inference"),
    "export": Job("export(_model)?", "export", "custom"),
}


def job_of_script() -> str | None:
    script = Path((sys.argv or [""])[0]).stem
    return next((name for name, job in JOBS.items() if re.fullmatch(job.scripts, script)), None)


def with_type(settings: Settings, job: str) -> Settings:
    """A type that the user has given a tracker wins."""
    types = {"clearml": {"task_type": JOBS[job].task_type}, "wandb": {"job_type": job}}
    specs = tuple(
        dataclasses.replace(spec, options={**types.get(spec.name, {}), **spec.options})
        for spec in settings.backends
    )
    return dataclasses.replace(settings, backends=specs)


def maker_of(project_dir: Path, fingerprint: str, location: str) -> RunFolder | None:
    """The run that made a save, unless a resume has dropped that part of its history."""
    if not (point := find_point(map(RunFolder, project_dir.glob("*/")), fingerprint, location)):
        return None
    folder = RunFolder(Path(point["dir"]) if "dir" in point else project_dir / point["id"])
    index = JournalIndex().catch_up(folder.journal)
    if not (mark := index.bookmarks.get(fingerprint)):
        return None
    # A fork has a copy of its parent's bookmarks.
    while (fork := index.parent) and (parent := RunFolder(project_dir / fork.id)).exists():
        earlier = JournalIndex().catch_up(parent.journal)
        if not (own := earlier.bookmarks.get(fingerprint)) or own.time != mark.time:
            break
        folder, index, mark = parent, earlier, own
    is_dropped = any(
        r.after < mark.position < r.position and r.step < mark.step for r in index.rewinds
    )
    return None if is_dropped else folder


def claim_prefix(adapter: Adapter, job: str, step: int, claimed: set[tuple[str, int]]) -> str:
    """One that is free at this step, since ClearML keeps only the last value of a key there.

    Args:
        claimed: The keys and steps of this process's claims, which the run may not have yet.
    """
    claimed |= {(event.key, event.step) for event in adapter.history() if isinstance(event, Text)}
    base = JOBS[job].prefix
    prefixes = itertools.chain([base], (f"{base}-{count}" for count in itertools.count(2)))
    prefix = next(prefix for prefix in prefixes if (f"{prefix}/command", step) not in claimed)
    claimed.add((key := f"{prefix}/command", step))
    adapter.run.log_text(key, shlex.join([sys.argv[0], *command.arguments()]), step)
    return prefix
