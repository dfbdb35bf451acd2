"""As runcast is imported: prepares a job that a ClearML agent runs."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from runcast._errors import say
from runcast._hooks.imports import is_installed
from runcast._hooks.patches import Patches
from runcast._origin.command import keep_namespaces
from runcast._origin.process import import_path
from runcast._values.secrets import REDACTED
from runcast.integrations.clearml import _sdk
from runcast.integrations.clearml._rerun import edits, parsed, parsers

_TASK_VARIABLES = ("CLEARML_TASK_ID", "TRAINS_TASK_ID")
_READ = (
    "import sys; task, *sys.path[:] = sys.argv[1:]; "
    "from runcast.integrations.clearml._edits import print_for_job; print_for_job(task)"
)
_READ_SECONDS = 120


def prepare(task: str) -> None:
    # With this variable, a `Task.init` has taken the task.
    is_free = "CLEARML_PROC_MASTER_ID" not in os.environ and is_installed("clearml")
    if is_free and edits.current().task != task:
        _take(task, _read(task)).export()
    if edits.current().is_ours:
        parsers.watch()
        _keep_sdk_from_editing()
        os.environ.setdefault("RUNCAST_BACKENDS", "clearml")
    elif edits.current().task and edits.current().are_for_this_program:
        # As from `clearml-task --args`. The SDK's import has it edit the parsers, with no init.
        importlib.import_module("clearml")
        keep_namespaces()


def _read(task: str) -> dict[str, Any]:
    """In another process, since under an agent the SDK's import patches the parsers."""
    environ = {name: value for name, value in os.environ.items() if name not in _TASK_VARIABLES}
    command = [sys.executable, "-c", _READ, task, *import_path()]
    try:
        done = subprocess.run(
            command, env=environ, capture_output=True, text=True, timeout=_READ_SECONDS, check=True
        )
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except subprocess.TimeoutExpired:
        reason = f"no answer in {_READ_SECONDS} s"
    except (OSError, subprocess.SubprocessError) as error:
        reason = str(getattr(error, "stderr", None) or error).strip().rpartition("\n")[2]
    say(f"cannot read the ClearML task {task} ({reason}), so its edits are not applied.")
    return {}


def _take(task: str, found: dict[str, Any]) -> edits.Edits:
    if not found:
        return edits.Edits(task)
    script, *arguments = found["command"]
    names = sorted({edits.program_name(word) for word in (script, sys.argv[0])} - {"runcast"})
    if not found["is_ours"]:
        has_arguments = any(key.startswith(("Args/", "Hydra/")) for key in found["values"])
        return edits.Edits(task, programs=names if has_arguments else [])
    if len(sys.argv) == 1:  # The optimizer's `start_locally` leaves the arguments out.
        sys.argv += arguments
    values, files = found["values"], {}
    for path, text in found["files"].items():
        if not path.lower().endswith(parsed.CONFIG_SUFFIXES):
            continue
        is_edited = values.pop(f"{edits.CONFIGS}/{path}", None) is not None
        if REDACTED in text:
            continue
        if is_edited:
            files[path] = _write_config(Path(path), text, task)
        elif not os.path.exists(path) and _is_in_working_folder(Path(path)):
            with contextlib.suppress(OSError):
                files[path] = _write(Path(path), text)
                say(f"{path} is not among the task's code, so it is written from the task's copy.")
    sys.argv[1:] = (_with_edited_path(word, files) for word in sys.argv[1:])
    return edits.Edits(task, True, names, values, found["before"], files)


def _write_config(path: Path, text: str, task: str) -> str:
    """It never replaces a file. A copy lies beside the original, so that its includes work."""
    is_there = path.exists()
    if is_there:
        path = path.with_stem(f"{path.stem}-{task[:8]}")
    if is_there or _is_in_working_folder(path):
        with contextlib.suppress(OSError):
            return _write(path, text)
    return _write(Path(tempfile.mkdtemp(), path.name), text)


def _is_in_working_folder(path: Path) -> bool:
    return path.resolve().is_relative_to(Path.cwd().resolve())


def _write(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content := text.encode())
    atexit.register(_delete, path.absolute(), content, os.getpid())
    return str(path)


def _delete(path: Path, content: bytes, pid: int) -> None:
    """A forked worker leaves it to its parent, and what the script has written over it stays."""
    with contextlib.suppress(OSError):
        if os.getpid() == pid and path.read_bytes() == content:
            path.unlink()


def _with_edited_path(word: str, files: dict[str, str]) -> str:
    flag, equals, value = word.rpartition("=")
    return f"{flag}{equals}{files.get(value, value)}"


def _keep_sdk_from_editing() -> None:
    """It would put every recorded value in, redacted ones too, and None for click's others."""
    patches = Patches("runcast")

    def replace_on_import(name: _sdk.PrivateName, new: object) -> None:
        patches.on_import(name.module, lambda _: name.replace(patches, new))

    replace_on_import(_sdk.PARSE, staticmethod(_parse_unpatched))
    for name in _sdk.IS_REMOTE:
        replace_on_import(name, lambda: False)


def _parse_unpatched(parse: Any, parser: Any, args: Any = None, namespace: Any = None) -> Any:
    return parse(parser, args=args, namespace=namespace)
