"""What a job asks of the mirror itself: a run's history, and the failures of other nodes.

A child process asks. So the wait has an end, training loads no store's library, and it works in an
exit hook, where that library could start no thread.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runcast._delivery.process import DeliveryPopen, Surroundings, can_start_python
from runcast._errors import ErrorReporter, RuncastError, RunInUseError, say
from runcast._mirror import copies
from runcast._mirror.place import is_local_to_process
from runcast._store.folder import RunFolder
from runcast._store.lock import is_locked
from runcast._values.redaction import redact_text

ANSWER_SECONDS = 90.0
RESTORE_SECONDS = 1200.0
"""Below the half hour for which the other ranks wait by default."""

_START = """
import importlib, json, sys
(module, function, arguments), sys.path[:] = json.load(sys.stdin)
try:
    answer = {"result": getattr(importlib.import_module(module), function)(*arguments)}
except Exception as error:
    answer = {"error": str(error) or type(error).__name__}
print("\\n" + json.dumps(answer))
"""


class LiveRunError(RunInUseError):
    """A job on another disk is writing the run at `url`."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.url = url

    def __str__(self) -> str:
        return (
            f"Another job is writing the run in {redact_text(self.url)}. Stop that job, or give "
            "this run another id. To branch off it, give its URL as fork_from."
        )


def ask_mirror(function: Callable[..., Any], url: str, *arguments: Any, seconds: float) -> Any:
    """Call a function of a URL and other JSON data. Raises OSError or RuncastError if it fails."""
    if is_local_to_process(url) or not can_start_python():
        return function(url, *arguments)
    around, pipe = Surroundings.now(), subprocess.PIPE
    call = (function.__module__, function.__name__, (url, *arguments))
    command = [sys.executable, "-c", _START]
    with DeliveryPopen(command, stdin=pipe, stdout=pipe, env=around.environ) as process:
        try:
            output = process.communicate(json.dumps([call, around.import_path]).encode(), seconds)[
                0
            ]
            answer = json.loads(output.splitlines()[-1])
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"no answer in {seconds:.0f} s") from None
        except (ValueError, IndexError):
            raise OSError(f"the process that asks it ended with {process.returncode}") from None
        finally:
            process.kill()
    if "error" in answer:
        raise OSError(answer["error"])
    return answer["result"]


def take_history(project: str, folder: RunFolder, uid: str | None, errors: ErrorReporter) -> bool:
    """Make the folder hold the run as the mirror has it, if that has more. Says whether it did."""
    if is_locked(folder.lock):
        return False
    where = (str(folder.path), folder.id)
    try:
        found = ask_mirror(copies.find_later_history, project, *where, uid, seconds=ANSWER_SECONDS)
        if found and not found[1]:
            say(redact_text(f"taking the history of run {folder.id} from {found[0]}."))
            ask_mirror(copies.restore, found[0], *where, seconds=RESTORE_SECONDS)
    except (OSError, RuncastError) as error:
        errors.report_later(
            redact_text(
                f"Cannot read run {folder.id} from {project} ({error}). Training goes on "
                "with what this disk has. Whatever the mirror has stays as it is."
            ),
            cause=error,
        )
        return False
    if found and found[1]:
        raise LiveRunError(found[0])
    return bool(found)


class Histories:
    """Remembers which runs one `Run` has asked the mirror for, under the run's lock."""

    def __init__(self, project: str, errors: ErrorReporter) -> None:
        self._project, self._errors = project, errors
        self._refusals: dict[Path, LiveRunError | None] = {}

    def take_once(self, folder: RunFolder, uid: str | None) -> bool:
        """As `take_history`. A run that was live is refused again, without another wait."""
        if refusal := self._refusals.get(folder.path):
            raise refusal
        if folder.path in self._refusals:
            return False
        self._refusals[folder.path] = None
        try:
            return take_history(self._project, folder, uid, self._errors)
        except LiveRunError as error:
            self._refusals[folder.path] = error
            raise
