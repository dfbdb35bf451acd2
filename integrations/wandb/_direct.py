"""What the user gives an offline run of the SDK's directly, which `runcast sync` cannot send."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runcast.backend import Context
from runcast.events import Event

_LIST = "only-in-sdk.txt"
_STORING = ("log", "log_artifact", "log_code", "log_model", "save", "watch")
_ADVICE = (
    "what you gave W&B's SDK directly is only in its offline run. Upload that as a run of its own, "
    "with `wandb sync --id NEW_ID`"
)


class Call(Event):
    """Stands for those calls among the items that a server lacks. It never changes."""


def watch_calls(context: Context, run: Any) -> None:
    """The first such call lists the session's file, from the user's thread."""

    @functools.cache
    def note() -> None:
        context.notice(f"{_ADVICE}: {run.settings.sync_dir}")
        with contextlib.suppress(OSError, ValueError):
            context.folder.mkdir(exist_ok=True)
            with (context.folder / _LIST).open("a", encoding="utf-8") as file:
                print(os.path.relpath(run.settings.sync_file, context.folder), file=file)

    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            if not threading.current_thread().name.startswith("runcast-"):
                note()
            return method(*arguments, **options)

        return call

    for name in set(_STORING) - vars(run).keys():
        setattr(run, name, noting(getattr(run, name)))


def record_lack(context: Context) -> None:
    """At a server. The lack counts until `wandb sync` has marked those files, or they are gone."""
    if not (listed := context.folder / _LIST).is_file():
        return
    lines = listed.read_text(encoding="utf-8", errors="replace").splitlines()
    files = (context.folder / line for line in lines)
    left = [f.parent for f in files if os.path.isfile(f) and not Path(f"{f}.synced").exists()]
    first = next(context.events(0))
    calls = Call(first.time, position=first.position)
    if left:
        context.give_up(calls, f"{_ADVICE}, and run `runcast sync --retry`: {left[0]}")
    else:
        context.mark_stored(calls)
