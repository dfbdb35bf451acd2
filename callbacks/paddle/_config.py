"""Reads configs and objects' settings, and makes the run that a `runcast` section asks for."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from runcast import Run
from runcast.adapter import Adapter, LogModel


def lookup(config: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path, through mappings and attributes alike."""
    for name in path.split("."):
        config = config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)
    return default if config is None else config


def configured_adapter(
    config: Any, run: Run | None, log_model: LogModel, keep: int | None, **options: Any
) -> Adapter:
    """`options` are arguments of `Run`, and win over the section."""
    section = lookup(config, "runcast")
    if run is not None or section is None:
        return Adapter(run=run, log_model=log_model, keep=keep, **options)
    if not isinstance(section, Mapping) and hasattr(section, "__dict__"):
        section = vars(section)
    run = Run.from_config(section, **options)
    adapter = Adapter(run=run, log_model=log_model, keep=keep)
    adapter.owns_run = True
    return adapter


def arguments_of(thing: Any) -> dict[str, Any]:
    """An object's class, and those arguments of its constructor that it keeps."""
    described: dict[str, Any] = {"name": type(thing).__name__}
    for name in inspect.signature(type(thing)).parameters:
        value = getattr(thing, f"_{name}", getattr(thing, name, None))
        if name in ("name", "verbose", "last_epoch", "group_name", "parameters"):
            continue
        if isinstance(value, (bool, int, float, str, list, tuple)):
            described[name] = value
        elif value is not None and name in ("learning_rate", "grad_clip"):
            described[name] = arguments_of(value)
    return described
