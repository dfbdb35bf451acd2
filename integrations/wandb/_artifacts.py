"""Checkpoints as versions of one W&B model artifact per run."""

from __future__ import annotations

import json
import re
from typing import Any

from runcast.backend import Context
from runcast.events import Checkpoint
from runcast.integrations._common import is_refusal, record_of


def log_checkpoint(context: Context, run: Any, checkpoint: Checkpoint) -> None:
    import wandb

    metadata = {"step": checkpoint.step, "location": checkpoint.location, **checkpoint.metadata}
    artifact = wandb.Artifact(_safe(f"model-{run.id}"), type="model", metadata=metadata)
    if files := context.checkpoint_files(checkpoint):
        for name, path in files.items():
            artifact.add_file(str(path), name=name, skip_cache=True)
    else:
        with artifact.new_file("reference.json") as file:
            json.dump(record_of(checkpoint), file, indent=2)
    run.log_artifact(artifact, aliases=[_safe(alias) for alias in checkpoint.aliases])
    if run.offline:
        return
    try:
        artifact.wait()
    except (ValueError, wandb.Error) as error:
        if not is_refusal(str(error)):
            raise ConnectionError(f"a checkpoint's upload failed: {error}") from error
        context.refused("a checkpoint", str(error))


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII) or "_"
