"""Events for model files that autolog saw being saved or loaded, rather than was told to log."""

from __future__ import annotations

import dataclasses
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from runcast._run.run import Run
from runcast._run.uploads import fields_of_upload, logged_files, outlets_of, scored
from runcast._store import staging
from runcast.events import Checkpoint, InputModel


def was_logged(run: Run, files: Sequence[Path], since: float) -> bool:
    """Whether one of the run's trackers was given one of the files after that monotonic time."""
    entries = filter(None, (logged_files.get(str(file)) for file in files))
    return any(at >= since and outlets & outlets_of(run._state) for at, outlets in entries)


def log_saved(
    run: Run,
    name: str,
    files: Sequence[Path],
    step: int,
    aliases: list[str],
    metadata: Mapping[str, object],
    *,
    reference: bool,
    keep: int | None,
) -> None:
    """Unlike `log_checkpoint`, it gives "latest" only if `aliases` has it: saves may come late."""
    fields = fields_of_upload(run._state, files, step, aliases, metadata, reference)
    saved = Checkpoint(**{**fields, "name": name, "aliases": aliases}, keep=keep)
    run._state.record(scored(run._state, saved, None, None, None))


def describe_loaded(name: str, files: Sequence[Path], step: int) -> InputModel:
    described = staging.describe_files({file.name: file for file in files})
    id = secrets.token_hex(8)
    return InputModel(time.time(), step, id, name, str(files[0]), described, [], {}, upload=False)


def log_loaded(run: Run, parts: Sequence[InputModel]) -> None:
    """Log the loads of one model's files as one."""
    if run.is_primary:
        files = {file["name"]: file for part in parts for file in part.files}
        run._state.record(dataclasses.replace(parts[0], files=list(files.values())))
