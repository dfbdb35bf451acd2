"""Reads a training config of any common kind, and makes the run that its `runcast` section asks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from runcast import Run
from runcast._delivery.registry import Backends
from runcast._fronts import ownership, resuming
from runcast.callbacks.paddle._store import Record

SECTION = "runcast"


def lookup(config: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path, through mappings and attributes alike."""
    for name in path.split("."):
        config = config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)
    return default if config is None else config


def configured_run(config: Any, backends: Backends, run: Run | None, **options: Any) -> Run:
    """The arguments win over the section."""
    section = lookup(config, SECTION)
    if run is not None or section is None:
        return ownership.run_for(backends, run, **options)
    if not isinstance(section, Mapping) and hasattr(section, "__dict__"):
        section = vars(section)
    return Run.from_config(section, backends=backends, **options)


def names_a_dir(config: Any) -> bool:
    """Whether the section or the environment says where runs go."""
    return bool(lookup(config, f"{SECTION}.dir") or os.environ.get("RUNCAST_DIR"))


def continue_run(run: Run, record: Record | None) -> None:
    """Log to the run that saved a checkpoint, unless the user chose another."""
    if record and record.run_id and resuming.may_continue(run, record.project):
        resuming.switch_to(run, record.run_id)
