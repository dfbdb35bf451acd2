"""What an agent needs to run a task again, and what the task's Info tab says of its job."""

from __future__ import annotations

import datetime
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from runcast.backend import Origin
from runcast.events import Source
from runcast.integrations.clearml._sdk import setting

_PATH_SYNTAX = re.compile(r"\$|/(?=/|\.{1,2}/|\.{0,2}$)")
_LONGEST_FILE_NAME = 255


def script_of(source: Source, origin: Origin) -> dict[str, Any]:
    entry_point, working_dir = source.entry_point or "", source.working_dir
    # An agent can fetch nothing from a repository with no remote.
    is_alone = bool(source.script) or not source.commit
    if is_alone:
        entry_point, working_dir = entry_point.rpartition("/")[2], "."
    is_module = origin.module and (source.launcher[-1:] in ([], ["--"])) and not is_alone
    start = [*source.launcher, *(["-m", str(origin.module)] if is_module else [entry_point])]
    command = _command(start, origin.arguments if source.arguments is None else source.arguments)
    if is_alone and command.startswith("-m "):
        working_dir = f".:{entry_point}"  # The name under which the agent saves the script.
    is_frozen = setting("sdk.development.detect_with_pip_freeze") or not source.needed
    packages = source.packages if is_frozen else source.needed
    return {
        "binary": f"python{origin.python.rpartition('.')[0]}",
        "repository": source.repository or "",
        "branch": "" if is_alone else source.branch or "",
        "version_num": "" if is_alone else source.commit,
        "working_dir": working_dir,
        "entry_point": command if entry_point else "",
        "diff": source.script or source.diff,
        "requirements": {"pip": "\n".join([f"# Python {origin.python}", *packages, ""])},
    }


def _command(start: list[str], arguments: Sequence[str]) -> str:
    """An agent treats the whole of it as a path before it splits it into words.

    It would expand `$HOME` and make `s3:/bucket` of a URL, which an empty pair of quotes prevents.
    And unless it starts a module, it fails on a command that is too long for a file's name.
    """
    command = _PATH_SYNTAX.sub(r"\g<0>''", shlex.join([*start, *arguments]))
    is_too_long = start[0] != "-m" and len(os.fsencode(command)) > _LONGEST_FILE_NAME
    return f"-m runcast rerun -- {command}" if is_too_long else command


def runtime_of(origin: Origin) -> dict[str, str]:
    """Under the names that the SDK gives these."""
    return {
        "hostname": origin.host,
        "OS": origin.system,
        "python_version": origin.python,
        "python_exec": origin.executable,
        "CLI": shlex.join([origin.program or "", *origin.arguments]),
    }


def times_of(began: float, ended: float) -> dict[str, str]:
    """The server takes a task's own times from its clock, so a late `sync` has only these."""

    def spelled(seconds: float) -> str:
        moment = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)
        return moment.isoformat(timespec="seconds")

    run_time = datetime.timedelta(seconds=round(ended - began))
    return {
        "job_started": spelled(began),
        "job_ended": spelled(ended),
        "job_run_time": str(run_time),
    }
