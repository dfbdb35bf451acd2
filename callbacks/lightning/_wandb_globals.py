"""Has `wandb.run`, `wandb.log` and the like reach a logger's run, with no wait for W&B to start.

They are taken out of the module, whose `__getattr__` then answers for them. `wandb.init` puts its
own in their place, so a run of the user's always wins. Nothing plainer does the job: a value in the
module would keep the run from being collected, and the SDK would take it for a run of its own.
"""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from types import ModuleType
from typing import Any

from runcast.callbacks._helpers import Hook, Patches

_METHODS = (
    *("alert", "define_metric", "finish", "link_model", "log", "log_artifact", "log_model"),
    *("mark_preempting", "save", "unwatch", "use_artifact", "use_model", "watch"),
)
_NAMES = ("run", "config", "summary", *_METHODS)

_hook = Hook(lambda patches: patches.on_import("wandb", functools.partial(_take_names, patches)))


def serve(experiment: Any) -> None:
    """Until it is withdrawn or collected, or one of another run is served."""
    # This waits for an import under way.
    wandb = importlib.import_module("wandb") if "wandb" in sys.modules else None
    _hook.hold(experiment)
    for earlier in (holder for holder in _hook.holders if not _are_of_one_run(holder, experiment)):
        _hook.release(earlier)
    if wandb and (patches := _hook.patches):  # A run of the user's leaves names behind.
        _take_names(patches, wandb)


def withdraw(experiment: Any) -> None:
    for holder in (holder for holder in _hook.holders if _are_of_one_run(holder, experiment)):
        _hook.release(holder)


def _are_of_one_run(one: Any, other: Any) -> bool:
    """As those of a logger and its copies are."""
    first, second = one._adapter.run, other._adapter.run
    return (first._original or first) is (second._original or second)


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

    def put_back(self) -> None:
        """Those that `wandb.init` has set since stay."""
        for name, value in self.originals.items():
            self._names.setdefault(name, value)

    def _experiment(self) -> Any:
        experiment = next(reversed(_hook.holders), None)
        is_delivering = threading.current_thread().name.startswith("runcast-")
        if experiment is None or is_delivering or "run" in self._names:
            return None
        # After a failed fit, the user's handler may still have something to log.
        is_over = experiment._adapter.has_ended and experiment._adapter.last_status == "finished"
        return None if is_over else experiment


def _take_names(patches: Patches, wandb: ModuleType) -> None:
    names = vars(wandb)
    if names.get("run") is not None:
        return
    if not isinstance(lookup := names.get("__getattr__"), _Lookup):
        patches.replace(wandb, "__getattr__", lookup := _Lookup(wandb))
        patches.undoing.append(lookup.put_back)
    for name in (name for name in _NAMES if name in names):
        lookup.originals[name] = names[name]  # First, as another thread may look meanwhile.
        del names[name]
