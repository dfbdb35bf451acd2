"""Automatic capture: switches it on and off, and carries it into child processes."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from runcast._autolog import arguments, paddle_calls, subprocesses, suites, writers
from runcast._autolog.capture import Capture
from runcast._delivery.registry import Backends
from runcast._errors import warn
from runcast._hooks.exits import call_at_fork
from runcast._hooks.patches import Call
from runcast._run.run import Run
from runcast.adapter import Adapter, LogModel

_capture: Capture | None = None
_request: object = None
_is_inherited = False


def current() -> Capture | None:
    return _capture if _capture and _capture.patches.is_on else None


def start(
    backends: Backends,
    run: Run | None,
    log_model: LogModel,
    keep: int | None,
    options: dict[str, Any],
    script: str | None = None,
) -> Capture:
    """`script` names the run, unless `options` does or a suite has a better name."""
    global _request
    earlier, request = current(), (backends, run, log_model, keep, options)
    # A spawned child runs the top of the script again, and must stay in its parent's run.
    if earlier and (_is_inherited or request == _request):
        return earlier
    if is_unnamed := run is None and not options.get("name"):
        options = {**options, "name": script or _script_name()}
    adapter = Adapter(backends, run=run, log_model=log_model, keep=keep, **options)
    held = earlier.take_held() if earlier else []
    if earlier:
        earlier.stop()
    capture = _switch_on(Capture(adapter, log_model, keep))
    capture.may_rename, _request = is_unnamed, request
    for log in held:
        capture.hold(log)
    arguments.watch(capture)
    return capture


def join_parent() -> None:
    """In a subprocess of a captured program, unless it has started a capture of its own."""
    if _capture is None and subprocesses.VARIABLE in os.environ:
        arguments.watch(_switch_on(subprocesses.inherited_capture()))


def _script_name() -> str | None:
    if not (file := getattr(sys.modules.get("__main__"), "__file__", None)):
        return None
    script = Path(file)
    return script.parent.name if script.stem == "__main__" else script.stem


def _switch_on(capture: Capture) -> Capture:
    global _capture
    _capture = capture
    patches = capture.patches
    if capture.state.settings.is_disabled:
        return capture
    patches.on_import("visualdl", lambda module: writers.watch_visualdl(capture, module))
    patches.on_import("tensorboardX", lambda module: writers.watch_tensorboardx(capture, module))
    patches.on_import("paddle", lambda module: paddle_calls.watch(capture, module))
    suites.watch(capture)
    subprocesses.watch(capture)

    def pass_to_child(call: Call) -> None:
        call.result["runcast"] = _ChildCapture(capture)

    spawn = importlib.import_module("multiprocessing.spawn")
    patches.after(spawn, "get_preparation_data", pass_to_child)
    return capture


class _ChildCapture:
    """Unpickled in a spawned child before anything else, it switches capture on there."""

    def __init__(self, capture: Capture) -> None:
        # Pickled now, so that a failure is ours and not that of starting the process.
        self._content = pickle.dumps((capture.run, capture.log_model, capture.keep))

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._content,)


def _inherit(content: bytes) -> None:
    global _is_inherited
    try:
        run, log_model, keep = pickle.loads(content)
        _switch_on(Capture(Adapter(run=run, log_model=log_model, keep=keep), log_model, keep))
        _is_inherited = True
    except Exception as error:  # A backend's class may not be importable this early.
        warn(f"autolog is off in the child process {os.getpid()}: {error}")


def _after_fork() -> None:
    if capture := current():
        capture.reset()


call_at_fork(_after_fork)
