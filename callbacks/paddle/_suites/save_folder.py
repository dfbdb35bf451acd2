"""Finds the saves in the output folder of PaddleOCR, PaddleDetection, PaddleSeg or PaddleClas.

A save is either files that share a name, such as `latest.pdparams` and `latest.pdopt`, or a folder.
"""

from __future__ import annotations

import os
from pathlib import Path

from runcast.callbacks._helpers import StrPath, marks_of
from runcast.callbacks._training import Save as Save
from runcast.callbacks.paddle._store import SUFFIXES, prefix_of

_ENDINGS = (*SUFFIXES, ".pdema", ".pdstates", ".states", "_student.pdparams")
_WEIGHTS_IN_FOLDER = ("model", "model_state", "ema_model")
_ALIASES = {"best_accuracy": ("best",), "best_model": ("best",), "ema_best_model": ("best-ema",)}


def save_at(path: StrPath) -> Save | None:
    """The save that a prefix, one of its files or a folder stands for."""
    prefix = Path(os.path.abspath(prefix_of(path)))
    inside = (prefix / f"{name}.pdparams" for name in (prefix.name, *_WEIGHTS_IN_FOLDER))
    if (weights := Path(f"{prefix}.pdparams")).is_file():
        paths = [file for ending in _ENDINGS if (file := Path(f"{prefix}{ending}")).is_file()]
    elif found := next(filter(Path.is_file, inside), None):
        weights, paths = found, [prefix]
    else:
        return None
    return Save(paths, [weights, weights.with_suffix(".pdopt")], _ALIASES.get(prefix.name, ()))


class SaveFolder:
    """Remembers how each save in one folder last looked. The thread that trains uses it."""

    def __init__(self, folder: StrPath) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(folder)))
        self._seen: dict[Path, object] = {}

    def changed(self) -> list[Save]:
        """The saves that have been written since the last look. At first, that is all of them."""
        entries = self.path.iterdir() if self.path.is_dir() else ()
        names = {e.name.removesuffix(".pdparams") for e in entries if _may_be_a_save(e)}
        if (self.path / "best_accuracy.pdparams").is_file():
            names.discard("best_model")  # PaddleOCR's second copy of the same weights.
        saves = (save_at(self.path / name) for name in sorted(names))
        return [save for save in saves if save and self.has_changed(save)]

    def has_changed(self, save: Save) -> bool:
        """Whether it has been written since the last look at it."""
        before = self._seen.get(save.paths[0])
        self._seen[save.paths[0]] = marks = marks_of(save.key_files)
        return marks != before


def _may_be_a_save(entry: Path) -> bool:
    is_companion = entry.name.endswith("_student.pdparams")
    return (entry.suffix == ".pdparams" and not is_companion) or entry.is_dir()
