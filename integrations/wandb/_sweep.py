"""The trial that a W&B agent is running, from the variables and the file that it leaves."""

from __future__ import annotations

import os
from pathlib import Path

from runcast.backend import Trial

_claimed: set[str] = set()


def claim_trial() -> Trial | None:
    """The first run of a trial is the sweep's. Later ones, such as folds, only share its values."""
    sweep, run_id = os.environ.get("WANDB_SWEEP_ID"), os.environ.get("WANDB_RUN_ID")
    if not (sweep and run_id):
        return None
    import yaml

    is_main = run_id not in _claimed
    _claimed.add(run_id)
    path = os.environ.get("WANDB_SWEEP_PARAM_PATH")
    entries = yaml.safe_load(Path(path).read_bytes()) if path else {}
    described = {
        "config": {key: e["value"] for key, e in entries.items() if key != "wandb_version"},
        "entity": os.environ.get("WANDB_ENTITY"),
        "project": os.environ.get("WANDB_PROJECT"),
        **({"sweep_id": sweep, "id": run_id} if is_main else {}),
    }
    # Under an agent the SDK gives every run the trial's id, and is torn down between trials.
    return Trial(run_id if is_main else None, sweep, {"trial": described}, needs_own_process=True)
