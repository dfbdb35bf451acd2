"""What a session starts from: the run's settings, its labels, and its trackers' options."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable

from runcast._delivery.cursor import MIRROR
from runcast._delivery.registry import BackendSpec
from runcast._delivery.trust import remember_places
from runcast._errors import ErrorReporter
from runcast._run.forks import SUFFIX
from runcast._run.settings import Settings
from runcast._store.appender import PendingRecords
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.index import JournalIndex


@dataclasses.dataclass
class SessionInputs:
    """What a `RunState` lends to each of its sessions in turn, and goes on using itself."""

    settings: Settings
    folder: RunFolder
    errors: ErrorReporter
    lock: threading.RLock
    """The run's lock, which log calls need. It guards the journal and the next two fields."""
    pending: PendingRecords
    index: JournalIndex
    report_folders: Callable[[], list[str]]
    on_silence: Callable[[float], None]


def specs_of_job(inputs: SessionInputs) -> tuple[BackendSpec, ...]:
    """The job decides where its run belongs, whichever process delivers it."""
    specs, settings = [], inputs.settings
    mirror = BackendSpec(MIRROR, {"url": settings.mirror, "project": settings.project_dir.name})
    for spec in (*settings.backends, *([mirror] if settings.mirror else [])):
        with inputs.errors.surviving(f"read the settings of {spec.name}"):
            spec = spec.for_job()
            remember_places(spec.build())
        specs.append(spec)
    return tuple(specs)


def read_or_make_info(inputs: SessionInputs) -> RunInfo:
    settings, folder = inputs.settings, inputs.folder
    if not folder.exists():
        return settings.new_info(folder.id)
    info = folder.read_info()
    if settings.name not in (None, info.name, (info.name or "").removesuffix(SUFFIX)):
        inputs.errors.notice(
            f"This continues run {info.id}, which is not renamed from {info.name!r} to "
            f"{settings.name!r}. To rename it, call rename(). To start a new run, give another id."
        )
    return info
