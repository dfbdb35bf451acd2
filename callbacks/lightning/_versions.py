"""Lightning's `save_dir/name/version_N` folders, as the folders and ids of runs."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runcast.callbacks._helpers import StrPath, default_dir

DEFAULT_NAME = "lightning_logs"

_MOST_ID_CHARACTERS = 100
_REMOTE = "remote-"
_NUMBERED = re.compile(r"version_(\d+)(\..*)?")


class Layout(NamedTuple):
    """The `Run` that a `TensorBoardLogger` starts from. It never changes."""

    backends: dict[str, dict[str, str]]
    run_options: dict[str, Any]
    is_lightnings: bool
    """Whether the folders are Lightning's, rather than `<dir>/<project>/<id>`."""
    is_remote: bool = False

    @classmethod
    def of(
        cls,
        save_dir: StrPath | None,
        name: str | None,
        version: int | str | None,
        sub_dir: StrPath | None,
        options: Mapping[str, Any],
    ) -> Layout:
        place = {"dir": save_dir, "id": id_of(version, sub_dir)}
        if save_dir is None or options.keys() & {"project", "id", "dir"}:
            given = None if name == DEFAULT_NAME else name
            if options.get("project"):
                return cls({"tensorboard": {}}, {**place, "name": given}, False)
            project = given or (None if save_dir is None else DEFAULT_NAME)
            return cls({"tensorboard": {}}, {**place, "project": project}, False)
        place["project"] = name or DEFAULT_NAME
        if "://" not in os.fspath(save_dir):
            return cls({"tensorboard": {"log_dir": "."}}, place, True)
        root, below = os.path.join(save_dir, name or ""), os.fspath(sub_dir or "")
        url = os.path.join(root, "{id}" if version is None else folder_name(version), below)
        digest = hashlib.sha256(f"{root}\n{below}".encode()).hexdigest()[:8]
        place.update(dir=Path(default_dir(), f"{_REMOTE}{digest}"), id=id_of(version))
        return cls({"tensorboard": {"log_dir": expanded(url).rstrip("/")}}, place, True, True)


def folder_name(version: int | str) -> str:
    return version if isinstance(version, str) else f"version_{version}"


def version_of(name: str) -> int | str:
    found = _NUMBERED.fullmatch(name)
    return int(found[1]) if found and name == folder_name(int(found[1])) else name


def may_be_anothers(point: Mapping[str, Any], folder: Path) -> bool:
    """Every `save_dir` has its own `version_0`. A URL's is the same on every machine."""
    saved = Path(point.get("dir", "")).parts[-3:-1]
    is_of_url = saved == folder.parts[-3:-1] and saved[0].startswith(_REMOTE)
    return _NUMBERED.fullmatch(point["id"]) is not None and not is_of_url


def id_of(version: int | str | None, sub_dir: StrPath | None = None) -> str | None:
    if version is None or version == "":
        return None
    name = f"{folder_name(version)}.{sub_dir}" if sub_dir else folder_name(version)
    id = re.sub(r"[^\w.=+-]", "_", name, flags=re.ASCII)[:_MOST_ID_CHARACTERS]
    return re.sub(r"^\W|\.$", "_", id)


def expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def reserve(parent: Path, first: int, holder: object) -> int:
    """Make the first free version's folder, which only one of several jobs can do.

    If it is still empty when `holder` is gone, it goes too.
    """
    for version in itertools.count(first):
        folder = Path(os.path.abspath(parent / folder_name(version)))
        with contextlib.suppress(OSError):  # Opening the run reports it.
            parent.mkdir(parents=True, exist_ok=True)
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            weakref.finalize(holder, release, folder)
        break
    return version


def release(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
