"""Watches Paddle's saves, loads and fits. It is handed the module, and never imports it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from runcast._process import frameworks
from runcast.callbacks._autolog import model_files
from runcast.callbacks._autolog.patches import Call
from runcast.callbacks._autolog.session import Session

Finder = Callable[[Call, Path], list[Path]]


def watch(session: Session, paddle: ModuleType) -> None:
    patches = session.patches
    patches.around(paddle.Model, "fit", functools.partial(_fitting, session))
    if not session.log_model:
        return
    # `Model` has ways of its own to its files, besides `paddle.save` and `paddle.load`.
    for owner, find in ((paddle, _one_file), (paddle.jit, _exported), (paddle.Model, _of_model)):
        saving = functools.partial(_saving, session, find)
        patches.around(owner, "save", saving, family="models")
        patches.after(owner, "load", functools.partial(_loaded, session, find), family="models")


def _fitting(session: Session, call: Call) -> contextlib.AbstractContextManager[None]:
    # Late, because importing our Paddle callbacks may be what imports Paddle.
    from runcast.callbacks._autolog.fit import fitting

    return fitting(session, call)


@contextlib.contextmanager
def _saving(session: Session, find: Finder, call: Call) -> Iterator[None]:
    given = call.named()
    path = model_files.to_path(given["path"])
    is_ignored = session.ignores_saves or frameworks.is_array(given.get("obj"))
    if path is None or is_ignored or not session.run.is_primary:
        yield
        return
    prefix = model_files.prefix_of(path) if find is _one_file else path
    with session.saves.saving(prefix, session.begin) as files:
        # An export's pattern can also fit files of the user's, which it leaves as they are.
        before = model_files.marks_of(find(call, path)) if find is _exported else {}
        yield
        found = model_files.marks_of(find(call, path))
        files += [file for file, mark in found.items() if before.get(file) != mark]


def _loaded(session: Session, find: Finder, call: Call) -> None:
    path = model_files.to_path(call.named()["path"])
    if path is None or frameworks.is_array(call.result) or not session.run.is_primary:
        return
    if find is _of_model and path.suffix.startswith(".pd"):
        path = path.with_suffix("")
    prefix = model_files.prefix_of(path) if find is _one_file else path
    if files := find(call, path):
        session.loads.note(prefix, files, session.run.last_step or 0)
        session.begin_if_placed()


def _one_file(call: Call, path: Path) -> list[Path]:
    """`paddle.load` also takes the prefix of an exported model."""
    return [path] if path.is_file() else model_files.exported_files(path)


def _exported(call: Call, path: Path) -> list[Path]:
    return model_files.exported_files(path)


def _of_model(call: Call, path: Path) -> list[Path]:
    given = call.named()
    if not given.get("training", True):
        return model_files.exported_files(path)
    files = model_files.training_files(path)
    return [
        file for file in files if not (given.get("reset_optimizer") and file.suffix == ".pdopt")
    ]
