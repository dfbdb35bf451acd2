"""One save of a `ModelCheckpoint`, and what its file says of it."""

from __future__ import annotations

import itertools
import pickletools
import re
import zipfile
from dataclasses import dataclass
from typing import IO, Any, Literal

import fsspec

from runcast.adapter import Adapter
from runcast.callbacks.lightning._bases import is_model_checkpoint

Progress = Literal["written", "unwritten", "unknown"]

_ZIP_MAGIC = b"PK\x03\x04"
# Lightning puts the step second, after the epoch.
_MOST_OPCODES = 64


@dataclass(frozen=True)
class Save:
    """What a `ModelCheckpoint` has announced. The file may come later, or be replaced."""

    path: str
    step: int | None
    aliases: list[str]
    metadata: dict[str, Any]
    is_held: bool
    """Whether it waits for the end of the fit, and counts only if it is still kept then."""

    def progress(self) -> Progress:
        """Only a file of `torch.save` tells. A folder or another format is "unknown"."""
        filesystem, path = fsspec.core.url_to_fs(self.path)
        if filesystem.isdir(path):
            return "unknown"
        try:
            with filesystem.open(path, "rb") as file:
                if not _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC))):
                    return "unknown"
                step = _step_in(file)
        except (FileNotFoundError, zipfile.BadZipFile):  # An archive's index is written last.
            return "unwritten"
        return "unknown" if step is None else "written" if step == self.step else "unwritten"


def give_fork_its_folders(trainer: Any, adapter: Adapter) -> list[Any]:
    """Call it on every rank. Returns the `ModelCheckpoint` callbacks that it has moved."""
    callbacks = [c for c in trainer.callbacks if is_model_checkpoint(c) and c.dirpath]
    folders = [adapter.folder_for_saves(c.dirpath, f"*{c.FILE_EXTENSION}") for c in callbacks]
    moved = []
    for callback, folder in zip(callbacks, trainer.strategy.broadcast(folders), strict=True):
        if folder != str(callback.dirpath):
            callback.dirpath = folder
            moved.append(callback)
    return moved


def blank_state(callback: Any) -> dict[str, Any]:
    """With its parent's list of the best, a fork's callback would delete or upload those files."""
    paths = dict.fromkeys(("best_model_path", "kth_best_model_path", "last_model_path"), "")
    return {"dirpath": callback.dirpath, "best_model_score": None, "best_k_models": {}, **paths}


def exists(path: str) -> bool:
    filesystem, inner = fsspec.core.url_to_fs(path)
    return bool(filesystem.exists(inner))


def step_of(path: str) -> int | None:
    """The step of an earlier job's checkpoint, by its content or else by its name."""
    try:
        with fsspec.open(path, "rb") as file:
            step = _step_in(file)
    except (OSError, zipfile.BadZipFile):
        step = None
    named = re.findall(r"step=(\d+)", re.split(r"[/\\]", path)[-1])
    return int(named[0]) if step is None and named else step


def _step_in(file: IO[bytes]) -> int | None:
    """It reads the pickle's first instructions, and runs none of them."""
    with zipfile.ZipFile(file) as archive:
        for name in (name for name in archive.namelist() if name.endswith("/data.pkl")):
            with archive.open(name) as pickled:
                opcodes = itertools.islice(pickletools.genops(pickled), _MOST_OPCODES)
                values = [v for code, v, _ in opcodes if v is not None and "PUT" not in code.name]
            for key, value in itertools.pairwise(values):
                if key == "global_step" and isinstance(value, int):
                    return value
    return None
