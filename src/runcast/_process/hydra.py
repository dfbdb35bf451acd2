"""What a Hydra job says of the runs that are built in it. It never imports Hydra."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple

from runcast._values.redaction import redact_text


class HydraJob(NamedTuple):
    """The defaults that a Hydra job gives a run."""

    folder: str = ""
    """Where the program started, since a job may work in a folder of its own."""
    name: str | None = None
    group: str | None = None


def current_job() -> HydraJob:
    holder = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
    if holder is None or not holder.initialized():
        return HydraJob()
    config = holder.get()
    if getattr(config.mode, "name", None) != "MULTIRUN":
        return HydraJob(config.runtime.cwd)
    # The sweep's own folder is named by a time that each job would work out anew.
    job_folder = Path(config.runtime.output_dir)
    sweep = job_folder.parents[len(Path(str(config.sweep.subdir)).parts) - 1]
    name = redact_text(" ".join(config.overrides.task)) or None
    return HydraJob(config.runtime.cwd, name, "-".join([config.job.name, *sweep.parts[-2:]]))
