"""Turns a checkpoint on disk into an event, with a copy of its bytes where a tracker needs one."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from runcast._recorder import Recorder
from runcast._store import staging
from runcast._values.hparams import to_hparams
from runcast._values.secrets import redact_text
from runcast.events import Checkpoint, CheckpointFile

StrPath = str | os.PathLike[str]


def record_checkpoint(
    recorder: Recorder,
    path_or_paths: StrPath | Iterable[StrPath],
    step: int | None,
    aliases: Iterable[str],
    metadata: Mapping[str, Any] | None,
    reference: bool,
) -> None:
    given = [path_or_paths] if isinstance(path_or_paths, (str, os.PathLike)) else path_or_paths
    locations = [os.fspath(path) for path in given]
    if not locations:
        raise ValueError("no path was given")
    is_remote = "://" in locations[0]
    paths = [Path(os.path.abspath(os.path.expanduser(location))) for location in locations]
    id = secrets.token_hex(8)
    files: list[CheckpointFile] = []
    upload = not (reference or is_remote)
    if upload:
        files, upload = _secure(recorder, id, staging.list_files(paths))
    location = redact_text(locations[0]) if is_remote else str(paths[0])
    names = [aliases] if isinstance(aliases, str) else map(str, aliases)
    recorder.record(
        Checkpoint(
            time=time.time(),
            step=(recorder.last_step or 0) if step is None else step,
            id=id,
            name=Path(location).name if paths[0].is_dir() else Path(location).stem,
            location=location,
            files=files,
            aliases=list(dict.fromkeys(["latest", *names])),
            metadata=to_hparams(metadata, recorder.problems.notice),
            upload=upload,
        )
    )


def _secure(
    recorder: Recorder, id: str, files: Mapping[str, Path]
) -> tuple[list[CheckpointFile], bool]:
    """Describe the files, copying them if need be. Also says whether they can be uploaded."""
    settings = recorder.settings
    if not any(spec.build().uploads_checkpoints for spec in settings.backends):
        return staging.describe_files(files), True
    recorder.open()
    try:
        return staging.stage(recorder.folder, id, files, settings.staging_limit), True
    except OSError as error:
        recorder.problems.report(
            f"Only the location of a checkpoint is recorded, because {error}.", topic="staging"
        )
        return staging.describe_files(files), False
