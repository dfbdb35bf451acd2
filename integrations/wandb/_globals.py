"""`wandb.run`: the user's own run, unless one of ours has been lent to it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

_lent: weakref.WeakSet[Any] = weakref.WeakSet()


def users_run() -> Any:
    run = getattr(sys.modules.get("wandb"), "run", None)
    return None if run is None or run in _lent else run


def lend(run: Any) -> None:
    import wandb

    if wandb.run is not run and users_run() is None:
        _lent.add(run)
        # In public only `wandb.init` sets it, and then it would end or return any other open run.
        wandb.sdk.wandb_init._set_global_run(run)


def before_finish(run: Any, action: Callable[[], None]) -> None:
    """However the user or an agent finishes their run. The SDK has only a private hook for that."""
    from wandb.sdk.wandb_run import TeardownHook, TeardownStage

    run._teardown_hooks.append(TeardownHook(action, TeardownStage.EARLY))
