"""Which of the files that Paddle writes make one model."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from runcast._files import Mark, mark_of

# PaddleNLP's trainer gives each checkpoint a folder, in which the files have these names.
_TRAINER_FILE = re.compile(
    r"model_state.*\.pdparams|optimizer.*\.pdopt|(scheduler|scaler)\.pdparams"
    r"|training_args\.bin|rng_state.*\.pth"
)
# A folder with such a name is one save, if its files do not name a save themselves.
_SAVE_FOLDER = re.compile(
    r"(hf_)?(checkpoint|ckpt|iter|epoch|step|model)[-_]?\d+"
    r"|(ema_)?best(_model)?|model_best|latest|last|final"
)
_GENERIC_STEMS = ("model", "ema_model", "optimizer", "inference")
# The suites write one of these beside an export, and inference needs it.
_EXPORT_CONFIGS = ("inference.yml", "infer_cfg.yml", "deploy.yaml")
_SHARD_SUFFIXES = (".distcp", ".metadata")
_TRAINING_SUFFIXES = (".pdparams", ".pdopt", ".pdscaler")
_WEIGHTS_SUFFIXES = (".pdparams", ".pdiparams", ".safetensors")
_EXPORT_SUFFIX = re.compile(r"(\.[A-Za-z_]\w*)?\.(json|pdmodel|pdiparams|pdiparams\.info)")


def to_path(target: object) -> Path | None:
    """None for a buffer in memory."""
    return Path(os.path.abspath(target)) if isinstance(target, (str, os.PathLike)) else None


def prefix_of(file: Path) -> Path:
    """What the files of one model share. Its last part is the model's name."""
    # Sharded weights lie one folder further down.
    for folder in file.parents[: 2 if file.suffix in _SHARD_SUFFIXES else 1]:
        if re.fullmatch(r"checkpoint-\d+", folder.name):
            return folder
    if _TRAINER_FILE.fullmatch(file.name) or file.suffix in _SHARD_SUFFIXES:
        return file.parent
    return folder_or(file.with_suffix("") if file.suffix.startswith(".pd") else file)


def folder_or(prefix: Path) -> Path:
    """The folder of a prefix such as `iter_100/model`, and else the prefix."""
    is_part = prefix.name in _GENERIC_STEMS and _SAVE_FOLDER.fullmatch(prefix.parent.name)
    return prefix.parent if is_part else prefix


def name_of(prefix: Path) -> str:
    """With its folder's, if that is what tells one save from the next, as in `3/rec`."""
    folder, name = prefix.parent.name, prefix.name
    is_in_save = _names_a_save(folder) and not Path.cwd().is_relative_to(prefix.parent)
    return f"{folder}-{name}" if is_in_save and not _names_a_save(name) else name


def _names_a_save(name: str) -> bool:
    return bool(name.isdigit() or name.startswith("best") or _SAVE_FOLDER.fullmatch(name))


def contents(prefix: Path, written: Iterable[Path]) -> tuple[str, list[Path]]:
    """A model's name and its files, with those that were not written through Paddle."""
    files = list(written)
    if all(prefix in file.parents for file in files) and _holds_one_save(prefix):
        return prefix.name, [prefix]
    # PaddleOCR pickles the epoch and the best score beside the weights itself.
    others = [file for file in [Path(f"{prefix}.states")] if file.is_file()]
    name = name_of(prefix)
    if prefix.name in _GENERIC_STEMS and any(file.suffix == ".pdiparams" for file in files):
        others = [file for end in _EXPORT_CONFIGS if (file := prefix.with_name(end)).is_file()]
        name = prefix.parent.name if others else name
    found = dict.fromkeys([*files, *others])
    return name, sorted(found, key=lambda file: file.suffix not in _WEIGHTS_SUFFIXES)


def training_files(prefix: Path) -> list[Path]:
    return [file for suffix in _TRAINING_SUFFIXES if (file := Path(f"{prefix}{suffix}")).is_file()]


def static_files(prefix: Path) -> list[Path]:
    """What `paddle.static.save` writes: those of a training, and the program."""
    return [*training_files(prefix), *exported_files(prefix)]


def exported_files(prefix: Path) -> list[Path]:
    """What `paddle.jit.save` writes: a program and its weights, for each exported method."""
    found = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}.*"))
    return [file for file in found if _EXPORT_SUFFIX.fullmatch(file.name[len(prefix.name) :])]


def _holds_one_save(folder: Path) -> bool:
    """A project's or an experiment's folder may have such a name too, and holds much else."""
    holds_more = Path.cwd().is_relative_to(folder) or any(folder.glob("*/*.pdparams"))
    return bool(_SAVE_FOLDER.fullmatch(folder.name)) and not holds_more


def follow(file: Path, mark: Mark) -> Path | None:
    """Where a file is now, unchanged. To save atomically, scripts rename it or its folder."""
    if mark_of(file) == mark:
        return file
    above, name = file.parent.parent, glob.escape(file.name)
    nearby = itertools.chain(file.parent.glob("*"), above.glob(name), above.glob(f"*/{name}"))
    return next((other for other in nearby if mark_of(other) == mark), None)
