"""What the built-in backends share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from runcast.backend import Context, flatten, replacing
from runcast.events import Checkpoint, Event, Fork, Upload

TO_UPLOAD = " (`runcast sync` uploads it)"

_E = TypeVar("_E", bound=Event)


def check_flag(backend: str, option: str, value: object) -> None:
    """The text "false" is true, so it must not pass for a flag."""
    if value is not None and not isinstance(value, bool):
        raise ValueError(f"{backend}: {option}={value!r} must be True or False.")


def only(kind: type[_E], events: Iterable[Event]) -> list[_E]:
    return [event for event in events if isinstance(event, kind)]


def table_of(hparams: Mapping[str, Any]) -> dict[str, bool | int | float | str]:
    """Hyperparameters for a view whose cells are numbers or text."""
    return {
        name: value if isinstance(value, (int, float, str)) else as_text(value)
        for name, value in flatten(hparams).items()
    }


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else str(value)


def have_changed(context: Context, upload: Upload, files: Mapping[str, Path]) -> bool:
    """Ask after reading them. Where there is no copy, training may have written into them."""
    are_copies = all(map(context.is_unchanging, files.values()))
    return not are_copies and context.upload_files(upload) != files


def record_of(upload: Upload) -> dict[str, Any]:
    """All that is known of a checkpoint or an artifact, for where its bytes do not go."""
    return {
        "name": upload.name,
        "location": upload.location,
        "step": upload.step,
        "aliases": upload.aliases,
        "metadata": upload.metadata,
        "files": [
            {"name": file["name"], "size": file["size"], "sha256": file["sha256"]}
            for file in upload.files
        ],
    }


def recalled(
    id: str, order: int, step: int, aliases: list[str], metadata: Mapping[str, Any]
) -> Checkpoint:
    """For `Context.recall`."""
    return Checkpoint(0, step, id, id, "", [], aliases, metadata, True, position=order)


def write_json(path: Path, data: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=1).encode())


def parent_of(fork: Fork, backend: str) -> dict[str, Any]:
    """What a tracker shows of the run that this one is a fork of."""
    link = {"parent_url": fork.urls[backend]} if backend in fork.urls else {}
    return {"parent": fork.id, "parent_step": fork.step, **link}
