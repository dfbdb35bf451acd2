"""`wandb.run`: the user's own run, unless one of ours has been lent to it."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from runcast.integrations.wandb import _private
from runcast.integrations.wandb._keys import STEP_KEY

_lent: weakref.WeakSet[Any] = weakref.WeakSet()


def users_run() -> Any:
    run = getattr(sys.modules.get("wandb"), "run", None)
    return None if run is None or run in _lent else run


def lend(run: Any) -> None:
    import wandb

    if wandb.run is not run and users_run() is None:
        _lent.add(run)
        # In public only `wandb.init` sets it, and then it would end or return any other open run.
        _private.call(_private.SET_GLOBAL, None, run)


def is_finished(run: Any) -> bool:
    """Nothing public tells it of a run other than `wandb.run`, except by raising."""
    import wandb

    if (known := _private.find(_private.IS_FINISHED, run)) is not None:
        return bool(known)
    try:
        run.define_metric(STEP_KEY, hidden=True)
    except wandb.errors.UsageError:
        return True
    return False
