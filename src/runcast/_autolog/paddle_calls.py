"""Watches Paddle's saves, loads and fits. It is handed the module, and never imports it."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from runcast._autolog import model_files
from runcast._autolog.capture import Capture
from runcast._files import marks_of
from runcast._hooks.patches import Around, Call
from runcast._values import arrays

_FIT_HOOK = "runcast.callbacks.paddle._fit.autolog"

Finder = Callable[[Call, Path], list[Path]]


def watch(capture: Capture, paddle: ModuleType) -> None:
    patches = capture.patches
    for name in ("fit", "evaluate"):
        patches.around(paddle.Model, name, functools.partial(_fitting, capture), family="Model")
    if not capture.log_model:
        return
    # `Model` has ways of its own to its files, besides `paddle.save` and `paddle.load`.
    for owner, ending, find in (
        (paddle, "", _one_file),
        (paddle.jit, "", _exported),
        (paddle.Model, "", _of_model),
        (paddle.static, "", _of_program),
        (paddle.static, "_inference_model", _exported),
    ):
        saving = functools.partial(_saving, capture, find)
        loaded = functools.partial(_loaded, capture, find)
        patches.around(owner, f"save{ending}", saving, family="models")
        patches.after(owner, f"load{ending}", loaded, family="models")


def _fitting(capture: Capture, call: Call) -> contextlib.AbstractContextManager[object]:
    # By name and late: the callbacks lie above this layer, and importing them may import Paddle.
    fitting: Around = functools.partial(importlib.import_module(_FIT_HOOK).fitting, capture)
    return fitting(call)


@contextlib.contextmanager
def _saving(capture: Capture, find: Finder, call: Call) -> Iterator[None]:
    given = call.named()
    path = _path_of(call)
    is_ignored = capture.ignores_saves or arrays.is_array(given.get("obj"))
    if path is None or is_ignored or not capture.run.is_primary:
        yield
        return
    if capture.leaves_to_suite(path):
        capture.unfinished_save = path
        yield
        capture.unfinished_save = None
        return
    prefix = model_files.prefix_of(path) if find is _one_file else model_files.folder_or(path)
    with capture.saves.saving(prefix, capture.begin) as files:
        # An export's pattern can also fit files of the user's, which it leaves as they are.
        before = marks_of(find(call, path)) if find in (_exported, _of_program) else {}
        yield
        found = marks_of(find(call, path))
        files += [file for file, mark in found.items() if before.get(file) != mark]


def _loaded(capture: Capture, find: Finder, call: Call) -> None:
    path = _path_of(call)
    if path is None or arrays.is_array(call.result) or not capture.run.is_primary:
        return
    if find in (_of_model, _of_program) and path.suffix.startswith(".pd"):
        path = path.with_suffix("")
    prefix = model_files.prefix_of(path) if find is _one_file else model_files.folder_or(path)
    if files := find(call, path):
        capture.loads.note(prefix, files, capture.run.last_step or 0)
        capture.begin_if_placed()


def _path_of(call: Call) -> Path | None:
    given = call.named()
    return model_files.to_path(given.get("path", given.get("model_path", given.get("path_prefix"))))


def _one_file(call: Call, path: Path) -> list[Path]:
    """`paddle.load` also takes the prefix of an exported model."""
    return [path] if path.is_file() else model_files.exported_files(path)


def _exported(call: Call, path: Path) -> list[Path]:
    return model_files.exported_files(path)


def _of_program(call: Call, path: Path) -> list[Path]:
    return model_files.static_files(path)


def _of_model(call: Call, path: Path) -> list[Path]:
    given = call.named()
    if not given.get("training", True):
        return model_files.exported_files(path)
    files = model_files.training_files(path)
    return [
        file for file in files if not (given.get("reset_optimizer") and file.suffix == ".pdopt")
    ]
