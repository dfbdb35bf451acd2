"""As runcast is imported: prepares a job that a ClearML agent runs now, or may run again."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from runcast._arguments import edits, for_argparse, parsers
from runcast._errors import say
from runcast._process.imports import is_installed
from runcast._process.origin import import_path
from runcast._values.secrets import REDACTED

_TASK_VARIABLES = ("CLEARML_TASK_ID", "TRAINS_TASK_ID")
_READ = (
    "import sys; task, *sys.path[:] = sys.argv[1:]; "
    "from runcast.integrations.clearml._edits import print_for_job; print_for_job(task)"
)
_READ_SECONDS = 120
_SDK_BINDINGS = ("args", "click_bind", "hydra_bind", "jsonargs_bind")


def prepare() -> None:
    task = next(filter(None, map(os.environ.get, _TASK_VARIABLES)), None)
    if task is None:
        if is_installed("clearml"):
            for_argparse.keep_namespaces()
        return
    # With this variable, a `Task.init` has taken the task.
    is_free = "CLEARML_PROC_MASTER_ID" not in os.environ and is_installed("clearml")
    if is_free and edits.current().task != task:
        _take(task, _read(task)).export()
    if edits.current().is_ours:
        parsers.watch()
        _keep_sdk_from_editing()
        os.environ.setdefault("RUNCAST_BACKENDS", "clearml")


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
    if not found.get("is_ours"):
        return edits.Edits(task)
    script, *arguments = found["command"]
    if len(sys.argv) == 1:  # The optimizer's `start_locally` leaves the arguments out.
        sys.argv += arguments
    values, files = found["values"], {}
    for path, text in found["files"].items():
        is_edited = values.pop(f"{edits.CONFIGS}/{path}", None) is not None
        if (is_edited or not os.path.exists(path)) and REDACTED not in text:
            files[path] = _write_config(Path(path), text, task)
    sys.argv[1:] = (_with_edited_path(word, files) for word in sys.argv[1:])
    names = {edits.program_name(word) for word in (script, sys.argv[0])} - {"runcast"}
    return edits.Edits(task, True, sorted(names), values, found["before"], files)


def _write_config(path: Path, text: str, task: str) -> str:
    """It never replaces a file. A copy lies beside the original, so that its includes work."""
    if path.exists():
        path = path.with_stem(f"{path.stem}-{task[:8]}")
    elif not path.resolve().is_relative_to(Path.cwd().resolve()):
        path = Path(tempfile.mkdtemp(), path.name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except PermissionError:
        (path := Path(tempfile.mkdtemp(), path.name)).write_text(text, "utf-8")
    atexit.register(_delete, path.absolute(), os.getpid())
    return str(path)


def _delete(path: Path, pid: int) -> None:
    if os.getpid() == pid:  # A forked worker leaves it to its parent.
        path.unlink(missing_ok=True)


def _with_edited_path(word: str, files: dict[str, str]) -> str:
    flag, equals, value = word.rpartition("=")
    return f"{flag}{equals}{files.get(value, value)}"


def _keep_sdk_from_editing() -> None:
    """It would put every recorded value in, redacted ones too, and None for click's others."""

    def as_if_local(binding: ModuleType) -> None:
        vars(binding)["running_remotely"] = lambda: False
        if patch := getattr(binding, "PatchArgumentParser", None):
            patch._patched_parse_args = staticmethod(_parse_unpatched)

    for name in _SDK_BINDINGS:
        wrapt.register_post_import_hook(as_if_local, f"clearml.binding.{name}")


def _parse_unpatched(parse: Any, parser: Any, args: Any = None, namespace: Any = None) -> Any:
    return parse(parser, args=args, namespace=namespace)
