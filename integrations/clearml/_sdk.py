"""The names that runcast uses and the SDK does not document. Any release may drop one.

Each is looked up here, and the loss of one costs only the feature that is named beside it.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from runcast._hooks.patches import Patches

_ABSENT = object()
_parsing: dict[int, threading.Lock] = {}
"""The SDK parses its configuration at the first use, and two threads that do so garble it."""


@dataclass(frozen=True)
class PrivateName:
    """One such name. It keeps nothing, so any thread may use it."""

    module: str
    path: str
    loss: str

    def find(self, default: object = None) -> Any:
        try:
            return attrgetter(self.path)(importlib.import_module(self.module))
        except (ImportError, AttributeError):
            return default

    def replace(self, patches: Patches, new: object) -> None:
        """It does nothing where the SDK lacks the name."""
        if self.find() is not None:
            *owners, name = self.path.split(".")
            patches.replace(functools.reduce(getattr, owners, sys.modules[self.module]), name, new)


MAIN_TASK = PrivateName(
    "clearml", "Task._Task__main_task", "a task of your own `Task.init` is not adopted"
)
PROGRESS = PrivateName(
    "clearml.storage.callbacks", "UploadProgressReport._report", "uploads print their progress"
)
STORAGE = PrivateName(
    "clearml.storage.helper", "StorageHelper", "keep= leaves the files of old checkpoints"
)
SETTINGS = PrivateName(
    "clearml.config", "config_obj", "an offline session ignores the settings of clearml.conf"
)
EDIT_LOCK = PrivateName(
    "clearml", "Task._edit_lock", "your own edits of the task may undo a hyperparameter"
)
_EDITS_TOO = "under an agent the SDK may overwrite the script's arguments"
PARSE = PrivateName("clearml.binding.args", "PatchArgumentParser._patched_parse_args", _EDITS_TOO)
IS_REMOTE = [
    PrivateName(f"clearml.binding.{parser}_bind", "running_remotely", _EDITS_TOO)
    for parser in ("click", "hydra", "jsonargs")
]
PRIVATE_NAMES = (MAIN_TASK, PROGRESS, STORAGE, SETTINGS, EDIT_LOCK, PARSE, *IS_REMOTE)


def losses() -> Iterator[str]:
    """A message for each name that the installed SDK lacks."""
    for name in PRIVATE_NAMES:
        if name.find(_ABSENT) is _ABSENT:
            yield f"this version of the SDK has no {name.module}.{name.path}, so {name.loss}."


def setting(name: str, default: object = None) -> Any:
    """A value of clearml.conf, where there is no session to ask."""
    settings = SETTINGS.find()
    # One for each process, since a fork may copy a lock that is held.
    with _parsing.setdefault(os.getpid(), threading.Lock()):
        return default if settings is None else settings.get(name, default)


def parse_settings() -> None:
    """Call it before any other use of the SDK."""
    setting("api")
