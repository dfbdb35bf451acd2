"""Runs a script in this process, as Python would, so that signals and its exit code are its own."""

from __future__ import annotations

import builtins
import os
import re
import runpy
import sys
import sysconfig
import types
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path

import click

from runcast._autolog.subprocesses import with_startup
from runcast._origin.command import agents


class Handover(BaseException):
    """Leaves click, with the program that is to run outside it."""

    def __init__(self, program: Callable[[], object]) -> None:
        self.program = program


def program_of(command: Sequence[str]) -> tuple[list[str], bool]:
    """The script or module with its arguments, and whether it is a module."""
    words = list(command)
    if re.fullmatch(r"python[\d.]*", os.path.basename(words[0])):
        del words[0]
    is_module = words[:1] == ["-m"]
    words = words[is_module:]
    if words and not is_module and not os.path.isfile(words[0]):
        words[0] = _installed_command(words[0]) or words[0]
    if not words or not (is_module or os.path.isfile(words[0])):
        raise click.UsageError(
            f"{' '.join(words[:1]) or 'That'} is no script. Give a Python file, or -m MODULE."
        )
    return words, is_module


def run_program(words: list[str], is_module: bool) -> None:
    sys.argv[:] = words
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0]))
    if (edits := agents().current_edits()).values or edits.files:
        # Lightning starts the other ranks as plain scripts, which may parse before they import us.
        os.environ["PYTHONPATH"] = with_startup(os.environ.get("PYTHONPATH", ""))
    try:
        if is_module:
            # This is what `python -m` calls. The public `run_module` takes `__main__` away again.
            _new_main()
            runpy._run_module_as_main(words[0])  # type: ignore[attr-defined]
        else:
            path = os.path.abspath(words[0])
            main = _new_main(__file__=path, __loader__=SourceFileLoader("__main__", path))
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        _show_only(error.__traceback__ and error.__traceback__.tb_next)
        raise


def _installed_command(name: str) -> str | None:
    """The script that pip has made for a command of this environment, such as paddleformers-cli."""
    path = Path(sysconfig.get_path("scripts"), name)
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(256)
    return str(path) if head.startswith(b"#!") and b"python" in head else None


def _new_main(**attributes: object) -> types.ModuleType:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(attributes, __builtins__=builtins, __cached__=None, __annotations__={})
    return main


def _show_only(frames: types.TracebackType | None) -> None:
    """Leave this command's own frames out of the traceback that Python is about to print."""
    show = sys.excepthook
    sys.excepthook = lambda kind, error, _: show(kind, error.with_traceback(frames), frames)
