"""Automatic capture: switches it on and off, and carries it into child processes."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from runcast import Run
from runcast._delivery.registry import Backends
from runcast._fronts import ownership
from runcast._fronts.log_model import LogModel, check_uploading
from runcast._problems import warn
from runcast.callbacks._autolog import arguments, paddle_calls, writers
from runcast.callbacks._autolog.patches import Call
from runcast.callbacks._autolog.session import Session

_session: Session | None = None
_request: object = None
_is_inherited = False


def current() -> Session | None:
    return _session if _session and _session.patches.is_on else None


def start(
    backends: Backends,
    run: Run | None,
    log_model: LogModel,
    keep: int | None,
    options: dict[str, Any],
) -> Session:
    global _request
    earlier, request = current(), (backends, run, log_model, keep, options)
    # A spawned child runs the top of the script again, and must stay in its parent's run.
    if earlier and (_is_inherited or request == _request):
        return earlier
    check_uploading(log_model, keep)
    if run is None and not options.get("name"):
        options = {**options, "name": _script_name()}
    target = ownership.run_for(backends, run, **options)
    held = earlier.take_held() if earlier else []
    if earlier:
        earlier.stop()
    session = _switch_on(Session(target, run is None, log_model, keep))
    _request = request
    for log in held:
        session.hold(log)
    arguments.watch(session)
    return session


def _script_name() -> str | None:
    if not (file := getattr(sys.modules.get("__main__"), "__file__", None)):
        return None
    script = Path(file)
    return script.parent.name if script.stem == "__main__" else script.stem


def _switch_on(session: Session) -> Session:
    global _session
    _session = session
    patches = session.patches
    patches.on_import("visualdl", lambda module: writers.watch_visualdl(session, module))
    patches.on_import("tensorboardX", lambda module: writers.watch_tensorboardx(session, module))
    patches.on_import("paddle", lambda module: paddle_calls.watch(session, module))

    def bequeath(call: Call) -> None:
        call.result["runcast"] = _Legacy(session)

    spawn = importlib.import_module("multiprocessing.spawn")
    patches.after(spawn, "get_preparation_data", bequeath)
    return session


class _Legacy:
    """Unpickled in a spawned child before anything else, it switches capture on there."""

    def __init__(self, session: Session) -> None:
        # Pickled now, so that a failure is ours and not that of starting the process.
        self._content = pickle.dumps((session.run, session.log_model, session.keep))

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self._content,)


def _inherit(content: bytes) -> None:
    global _is_inherited
    try:
        run, log_model, keep = pickle.loads(content)
        _switch_on(Session(run, False, log_model, keep))
        _is_inherited = True
    except Exception as error:  # A backend's class may not be importable this early.
        warn(f"autolog is off in the child process {os.getpid()}: {error}")


def _after_fork() -> None:
    if session := current():
        session.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
