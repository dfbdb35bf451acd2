"""`runcast exec`, and `runcast rerun`, by which an agent starts a script that parses early."""

from __future__ import annotations

import builtins
import functools
import json
import os
import re
import runpy
import sys
import sysconfig
import types
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import click

from runcast._autolog.capture import Capture
from runcast._autolog.subprocesses import with_startup
from runcast._autolog.switch import current, start
from runcast._cli.options import dir_option, one_run, project_option, tags_option, trackers_option
from runcast._delivery.registry import is_backend
from runcast._hooks.patches import Patches
from runcast._origin import command as rerun_command
from runcast._status import status_after
from runcast.adapter import LogModel

_LAUNCHERS = ("paddle.distributed.launch", "paddle.distributed.fleet.launch")
_LOG_MODEL: dict[str, LogModel] = {
    "all": "all",
    "end": True,
    "reference": "reference",
    "none": False,
}
_OWN_SCRIPT = str(Path(__file__).parents[1] / "__main__.py")
_LAUNCHER_VARIABLE = "RUNCAST_LAUNCHER"
"""It tells the ranks how Paddle's launcher was started, so that an agent can start it alike."""


@click.command("exec", context_settings={"allow_interspersed_args": False})
@trackers_option
@project_option
@click.option("--name", help="The run's name. By default the config's, or else the script's.")
@click.option("--id", help="The run's id. One that exists is continued.")
@click.option(
    "--attach",
    metavar="RUN",
    help="Add to this run, live or ended, and leave its status and hyperparameters as they are.",
)
@dir_option
@tags_option
@click.option(
    "--log-model",
    type=click.Choice(list(_LOG_MODEL)),
    default="all",
    show_default=True,
    help="Upload saves as they come or at the end, record only where they are, or ignore models.",
)
@click.option("--keep", type=click.IntRange(1), help="Have the trackers keep only this many saves.")
@click.argument("command", metavar="-- SCRIPT [ARGS]...", nargs=-1, required=True)
def execute(command: tuple[str, ...], names: list[str], **options: Any) -> None:
    """Run a Python script unchanged, and report it to trackers.

    The run records what the script logs, saves and loads. In place of SCRIPT you can give an
    installed Python command, or -m MODULE, such as -m paddle.distributed.launch.
    """
    if "--" in command[1:] and is_backend(command[0]) and not os.path.isfile(command[0]):
        raise click.UsageError(f"Give each tracker a --to of its own, as in --to {command[0]}.")
    words, is_module = _program_of(command)
    if is_module and words[0] in _LAUNCHERS:
        words = _for_each_rank(words, names, options)
    else:
        script = words[0] if is_module else Path(words[0]).stem
        of_run = {k: v for k, v in options.items() if k not in ("log_model", "keep")}
        log_model = _LOG_MODEL[options["log_model"]]
        if host := of_run.pop("attach"):
            if options["id"]:
                raise click.UsageError("Give --attach or --id, since each names the run.")
            # With --dir or --project, those say where to look.
            is_placed = options["dir"] or options["project"]
            of_run.update(attach=True, id=host if is_placed else one_run(Path(host))[0].path)
        try:
            capture = start(names, None, log_model, options["keep"], of_run, script)
        except ValueError as error:
            raise click.UsageError(str(error)) from error
        _prepare_for_agents(capture, options)
        capture.expect_scalars()
    raise Handover(functools.partial(_run_captured, words, is_module))


@click.command(hidden=True, context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- SCRIPT [ARGS]...", nargs=-1, required=True)
def rerun(command: tuple[str, ...]) -> None:
    """Run a script with runcast imported first, so that a ClearML task's edits reach its parser."""
    rerun_command.set_launcher(rerun_command.RERUN)
    raise Handover(functools.partial(_run_program, *_program_of(command)))


def _flags(names: list[str] | None, options: dict[str, Any]) -> list[str]:
    flags = [f"--to={name}" for name in names or ()] + [f"--tag={tag}" for tag in options["tags"]]
    given = {name: value for name, value in options.items() if value and name != "tags"}
    return flags + [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def _for_each_rank(words: list[str], names: list[str], options: dict[str, Any]) -> list[str]:
    """The launcher trains nothing. It is told to start this command around the script."""
    at = next((index for index, word in enumerate(words) if word.endswith(".py")), None)
    if at is None:
        raise click.UsageError(f"Give {words[0]} a script whose name ends in .py.")
    os.environ[_LAUNCHER_VARIABLE] = json.dumps(["-m", *words[:at]])
    return [*words[:at], _OWN_SCRIPT, "exec", *_flags(names, options), "--", *words[at:]]


def _prepare_for_agents(capture: Capture, options: dict[str, Any]) -> None:
    """A clone gets the trackers and the project that the variables chose here, and a new id."""
    settings = capture.state.settings
    names = [spec.name for spec in settings.backends]
    flags = _flags(names, {**options, "project": settings.project, "id": None})
    launcher = json.loads(os.environ.pop(_LAUNCHER_VARIABLE, "[]"))
    rerun_command.set_launcher(["-m", "runcast", "exec", *flags, "--", *launcher])
    if settings.is_rerun_by_agents:
        rerun_command.agents().watch()


def _run_captured(words: list[str], is_module: bool) -> None:
    try:
        _run_program(words, is_module)
    except SystemExit as ending:
        # No exit hook is told the code.
        if capture := current():
            capture.adapter.expect(status_after(ending))
        raise
    if capture := current():
        capture.has_run_script = True


class Handover(BaseException):
    """Leaves click, with the program that is to run outside it."""

    def __init__(self, program: Callable[[], object]) -> None:
        self.program = program


def _program_of(command: Sequence[str]) -> tuple[list[str], bool]:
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


def _run_program(words: list[str], is_module: bool) -> None:
    """In this process, as Python would, so that signals and its exit code are its own."""
    sys.argv[:] = words
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0]))
    if (edits := rerun_command.agents().current_edits()).values or edits.files:
        # Lightning starts the other ranks as plain scripts, which may parse before they import us.
        os.environ["PYTHONPATH"] = with_startup(os.environ.get("PYTHONPATH", ""))
    try:
        if is_module:
            # The interpreter itself calls this name for `-m`. `run_module` takes `__main__` away.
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
    Patches().replace(sys, "excepthook", lambda t, e, _: show(t, e.with_traceback(frames), frames))
