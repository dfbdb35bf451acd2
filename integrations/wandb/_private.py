"""Every private name of the SDK's that the backend uses, and what it costs to be without it.

A name that is missing, or that no longer takes our arguments, costs that and one notice.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from runcast.backend import Context


class Name(NamedTuple):
    """A path from an object or, before a colon, from a module. Any thread may read it.

    Paths that differ by release are joined by `|`.
    """

    path: str
    cost: str
    since: tuple[int, ...] = ()
    """The first release that is known to have it. An earlier one gets no warning."""


_SLOWER = "rows go to its service one by one, which costs training more time"
_NO_FLUSH = "the end of your own `with wandb.init()` block does not wait for what was logged"
_UNCONFIRMED = "media files are neither confirmed nor sent again"
_ASYNC = (0, 23)

INTERFACE = Name("_interface|_backend.interface", _SLOWER)
PUBLISH = Name("_publish", _SLOWER)
ASSIGN = Name("_assign", _SLOWER)
RUN_IN_LOOP = Name("_asyncer.run", _SLOWER, _ASYNC)
CLIENT = Name("_client.publish", _SLOWER, _ASYNC)
REQUEST = Name("wandb.proto.wandb_server_pb2:ServerRequest", _SLOWER)
RECORD = Name("wandb.proto.wandb_internal_pb2:Record", "a late sync lacks the machine's load")
IS_FINISHED = Name("_is_finished", "each batch takes one more call")
HOOK = Name("_finish", _NO_FLUSH)  # Every way of finishing a run goes through it.
USED_STEP = Name("_telemetry_obj.feature.set_step_log", "nothing warns of your own `step=`")
SET_GLOBAL = Name("wandb.sdk.wandb_init:_set_global_run", "`wandb.log` does not reach the run")
TO_JSON = Name("wandb.sdk.data_types.utils:val_to_json", "a table is a file, with no artifact")
ARTIFACT = Name("_artifact_target.artifact", "the pictures in a table are not confirmed")
BIND = Name("wandb:Image.bind_to_run", _UNCONFIRMED)
DESCRIBE = Name("wandb:Image.to_json", _UNCONFIRMED)
HEADERS = Name("x_extra_http_headers", "runcast's own requests carry no extra headers")
CANCEL_EXIT = Name("_connection._cleanup", "the SDK may hold the process at exit in an outage")
END_WATCH = Name("_run_status_checker.stop", "Stop interrupts rank zero, even with allow_stop off")
FREE_ID = Name("_connection.inform_finish", "a failed start restarts the SDK's service")

_lost: dict[str, str] = {}


def find(name: Name, root: Any = None) -> Any:
    """The object, or None if this release of the SDK has none."""
    module, _, paths = name.path.rpartition(":")
    for path in paths.split("|"):
        with contextlib.suppress(AttributeError, ImportError):
            return _follow(importlib.import_module(module) if module else root, path)
    note_lost(name)
    return None


def call(name: Name, root: Any, *arguments: Any) -> bool:
    """Whether it could be called."""
    with guarding(name):
        if function := find(name, root):
            function(*arguments)
            return True
    return False


@contextlib.contextmanager
def guarding(name: Name) -> Iterator[None]:
    """Leaves the block if what was found does not work as it did."""
    try:
        yield
    except (AttributeError, TypeError, ValueError):
        note_lost(name)


def note_lost(name: Name) -> None:
    if version() >= name.since:
        _lost[name.path] = name.cost


def warn_of_lost(context: Context) -> None:
    import wandb

    for path, cost in list(_lost.items()):
        lacks = f"W&B {wandb.__version__} has no `{path.partition('|')[0]}`"
        context.notice(f"{lacks}, so {cost}. Delivery goes on.", topic=cost)


def version() -> tuple[int, ...]:
    import wandb

    return tuple(map(int, re.findall(r"\d+", wandb.__version__)[:3]))


def _follow(root: Any, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), root)
