"""Checkpoints named `step-N`, in the layout that Parakeet reads and writes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import paddle

from runcast import RuncastError
from runcast.backend import replacing
from runcast.callbacks.paddle._store import Record, prefix_of, record_of, records_in, save_whole

Parts = Mapping[str, Any]
"""What has a `state_dict`, or None, by the suffix of its file."""

_INDEX = "checkpoint"
_NAME = re.compile(r"step-(\d+)")


def latest_in(folder: Path) -> Path | None:
    """The prefix of the checkpoint that was saved last."""
    if records := records_in(folder):
        return folder / records[-1].name
    names = [path.stem for path in folder.glob("*.pdparams") if _NAME.fullmatch(path.stem)]
    # Parakeet writes in place and its index last, so a higher step may be half written.
    if (index := folder / _INDEX).is_file():
        named = _NAME.search(index.read_text(errors="replace"))
        if named and named[0] in names:
            return folder / named[0]
    return folder / max(names, key=_step_in) if names else None


def find(path: str | os.PathLike[str]) -> Path:
    """The prefix that a user means by a prefix, a file, or a folder of checkpoints."""
    prefix = prefix_of(path).absolute()
    if os.path.isfile(f"{prefix}.pdparams"):
        return prefix
    if found := latest_in(prefix) or latest_in(prefix / "checkpoints"):
        return found
    raise RuncastError(
        f"There is no checkpoint at {path}. Give a prefix such as output/checkpoints/step-1000, "
        "or the folder that holds it."
    )


def describe(prefix: Path) -> Record:
    """Parakeet's checkpoints have no record, and tell only their step."""
    return record_of(prefix) or Record(prefix.name, _step_in(prefix.name), 0, None, None)


def load(prefix: Path, parts: Parts) -> list[str]:
    """Returns the suffixes of the parts that the checkpoint lacks."""
    missing = []
    for suffix, part in parts.items():
        if part is not None and os.path.exists(path := f"{prefix}{suffix}"):
            # A `GradScaler` has only the second.
            restore = getattr(part, "set_state_dict", None) or part.load_state_dict
            restore(paddle.load(path, return_numpy=suffix == ".pdscaler"))
        elif part is not None:
            missing.append(suffix)
    return missing


def save(folder: Path, record: Record, parts: Parts) -> None:
    def write(prefix: str) -> None:
        for suffix, part in parts.items():
            if part is not None:
                paddle.save(part.state_dict(), prefix + suffix)

    save_whole(folder, record, write)
    with replacing(folder / _INDEX) as index:
        index.write(f"model_checkpoint_path: {record.name}".encode())


def _step_in(name: str) -> int:
    """0 for weights under any other name, which are a starting point rather than a resume."""
    return int(found[1]) if (found := _NAME.fullmatch(name)) else 0
