"""The `Source` event: the job's code, and what an agent needs to run it again."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Collection, Sequence

from runcast._delivery.process import can_start_python
from runcast._machine.gpus import visible_gpus
from runcast._machine.load import Caller, describe_hardware
from runcast._origin import command
from runcast._origin.packages import needed, users_modules
from runcast._origin.process import Origin, describe_source, import_path
from runcast.backend import Backend
from runcast.events import Source


def source_of(
    origin: Origin, backends: Sequence[Backend], capture: Collection[str], call: Caller
) -> Callable[[], Source]:
    """What may change is noted now. The function does the slow part, in the background."""
    is_rerun = any(backend.reruns_jobs for backend in backends)
    arguments = command.arguments() if "arguments" in capture else []
    start = {"launcher": command.launcher(), "arguments": arguments}
    sdks = tuple(module for backend in backends for module in backend.requires)
    loaded = tuple(sys.modules.copy()) if is_rerun else ()
    files = [str(module.__file__) for module in users_modules()] if is_rerun else []

    def describe() -> Source:
        fields = {**call(describe_source, origin.program, origin.folder), **start}
        if is_rerun:
            find = functools.partial(needed, can_start_python=can_start_python())
            fields["needed"] = call(find, import_path(), files, loaded, sdks)
        if is_rerun and "system" in capture:
            fields["hardware"] = call(describe_hardware, visible_gpus())
        return Source(time.time(), **fields)

    return describe
