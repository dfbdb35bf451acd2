"""Has `wandb.run`, `wandb.log` and the like reach a logger's run, with no wait for W&B to start.

They are taken out of the module, whose `__getattr__` then answers for them. `wandb.init` puts its
own in their place, so a run of the user's always wins.
"""

from __future__ import annotations

import importlib
import sys
import threading
import weakref
from types import ModuleType
from typing import Any

import wrapt

_METHODS = (
    *("alert", "define_metric", "finish", "link_model", "log", "log_artifact", "log_model"),
    *("mark_preempting", "save", "unwatch", "use_artifact", "use_model", "watch"),
)
_NAMES = ("run", "config", "summary", *_METHODS)

_served: weakref.ref[Any] | None = None
_is_awaiting_import = False


def serve(experiment: Any) -> None:
    """The experiment is held weakly, so that its run still ends once nothing refers to it."""
    global _served, _is_awaiting_import
    _served = weakref.ref(experiment)
    if "wandb" in sys.modules:
        _take_names(importlib.import_module("wandb"))  # This waits for an import under way.
    elif not _is_awaiting_import:
        _is_awaiting_import = True
        wrapt.register_post_import_hook(_take_names, "wandb")


def withdraw(experiment: Any) -> None:
    global _served
    if _served and _served() is experiment:
        _served = None


def users_run() -> Any:
    return vars(wandb).get("run") if (wandb := sys.modules.get("wandb")) else None


class _Lookup:
    """The module's `__getattr__`. It owns the SDK's own values, and any thread may call it."""

    def __init__(self, wandb: ModuleType) -> None:
        self.originals: dict[str, Any] = {}
        self._names = vars(wandb)
        self._fallback = self._names.get("__getattr__")

    def __call__(self, name: str) -> Any:
        if name not in self.originals:
            if self._fallback is None:
                raise AttributeError(f"module 'wandb' has no attribute {name!r}")
            return self._fallback(name)
        experiment = self._experiment()
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if experiment is None or caller.startswith("runcast.integrations."):
            return self.originals[name]
        if caller.startswith("wandb.") and not caller.startswith("wandb.integration."):
            # The SDK itself must meet only a real run, and never cause one to open.
            return experiment._fetched if name == "run" else self.originals[name]
        if name in _METHODS:  # Only a call opens the run, and not a look.
            return lambda *args, **kwargs: getattr(experiment, name)(*args, **kwargs)
        return experiment if name == "run" else getattr(experiment, name)

    def _experiment(self) -> Any:
        experiment = _served() if _served else None
        is_delivering = threading.current_thread().name.startswith("runcast-")
        if experiment is None or is_delivering or "run" in self._names:
            return None
        # After a failed fit, the user's handler may still have something to log.
        is_over = experiment._adapter.has_ended and experiment._adapter.last_status == "finished"
        return None if is_over else experiment


def _take_names(wandb: ModuleType) -> None:
    names = vars(wandb)
    if names.get("run") is not None:
        return
    if not isinstance(lookup := names.get("__getattr__"), _Lookup):
        lookup = names["__getattr__"] = _Lookup(wandb)
    for name in (name for name in _NAMES if name in names):
        lookup.originals[name] = names[name]  # First, as another thread may look meanwhile.
        del names[name]
