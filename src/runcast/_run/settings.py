"""A run's arguments: checked, completed from the environment, and then fixed."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from runcast._config import environment
from runcast._config.environment import default_dir, default_project
from runcast._delivery import notifying
from runcast._delivery.registry import Backends, BackendSpec, join_trials, resolve
from runcast._errors import OnError, RuncastError
from runcast._files import IS_WINDOWS
from runcast._hooks.imports import is_installed
from runcast._mirror.copies import cached_run
from runcast._mirror.place import is_url
from runcast._origin import hydra, ray
from runcast._ranks.rank import is_primary, requested_rank
from runcast._run.alerts import shortest_silence
from runcast._run.forks import check_fork, find_run
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.forking import Cut
from runcast._store.staging import staging_limit
from runcast._store.summary import summarize
from runcast._values.checks import check_choice
from runcast._values.scalars import to_step
from runcast.backend import Backend, Trial

Delivery = Literal["auto", "thread", "process", "later"]


_ID = re.compile(r"\w(?:[\w.=+-]{0,98}[\w=+-])?", re.ASCII)
_UNSAFE_IN_FOLDER = re.compile(r'[\x00-\x1f%/\\:*?"<>|]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(?i)(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?")
_MAX_FOLDER_BYTES = 200
# W&B's files have the id three times in their path, which Windows limits to 260 characters.
_MAX_SLUG = 12 if IS_WINDOWS else 32


@dataclass(frozen=True)
class Settings:
    """A run's arguments. They never change, so every thread and copy of the run shares them.

    A new field needs a default, which an earlier release's pickle then has.
    """

    backends: tuple[BackendSpec, ...]
    project: str
    name: str | None
    id: str | None
    """The id that the user or a sweep's agent asked for, if any."""
    project_dir: Path
    tags: tuple[str, ...]
    group: str | None
    delivery: Delivery
    close_timeout: float
    on_error: OnError
    rank: int | None
    staging_limit: int
    is_disabled: bool = False
    switched_off: tuple[str, ...] = ()
    """The backends that the user named, and that their SDK's own switch leaves out."""
    allows_stop: bool = False
    """Whether the user allows it, and there is a tracker in which a person can stop the run."""
    is_rerun_by_agents: bool = False
    trial_suffix: str | None = None
    fork: Cut | None = None
    given_capture: frozenset[str] | None = None
    config_files: tuple[str, ...] = ()
    attached_to: RunFolder | None = None
    has_given_dir: bool = True
    mirror: str | None = None
    key_in_ray: str = ""

    @property
    def capture(self) -> frozenset[str]:
        """The variables count as they are when the run opens."""
        chosen = environment.captured(self.given_capture)
        return chosen & {"signals", "failures"} if self.attached_to else chosen

    @property
    def project_url(self) -> str:
        """In the mirror."""
        return posixpath.join(self.mirror or "", self.project_dir.name)

    def is_other_trials(self, folder: RunFolder) -> bool:
        """Whether an agent runs this job, and the folder has a run that must not get its points."""
        if self.trial_suffix is None or not folder.exists():
            return False
        recorded = summarize(folder).backends
        return any(
            recorded.get(spec.name, {}).get("trial") != spec.options.get("trial")
            for spec in self.backends
            if spec.options.get("trial")
        )

    def new_info(self, id: str) -> RunInfo:
        return RunInfo(id, self.project, self.name, self.tags, self.group, secrets.token_hex(8))

    def folder_of(self, id: str) -> RunFolder:
        return self.attached_to or RunFolder(self.project_dir / id)


def make_settings(
    backends: Backends,
    *,
    project: str | None,
    name: str | None,
    id: str | None,
    dir: str | os.PathLike[str] | None,
    tags: Iterable[str],
    group: str | None,
    delivery: str | None,
    close_timeout: float,
    on_error: OnError,
    rank: int | None,
    disabled: bool | None,
    allow_stop: bool | None,
    fork_from: str | os.PathLike[str] | None,
    fork_step: int | None,
    capture: Iterable[str] | None,
    config_files: Iterable[str | os.PathLike[str]] | None,
    attach: bool,
    mirror: str | None,
) -> Settings:
    project = str(project or default_project())
    job = hydra.current_job()
    task = ray.current_task()
    of_ray = (
        task.next_defaults(project, None if name is None else str(name))
        if task
        else ray.RayDefaults()
    )
    rank = of_ray.rank if rank is None else rank
    root = _absolute(Path(of_ray.folder, job.folder, os.path.expanduser(dir or default_dir())))
    if is_url(given := str(dir or default_dir())):
        source = "dir=" if dir else "RUNCAST_DIR="
        raise ValueError(
            f"{source}{given!r} is a URL. A run's folder must be on a mounted disk. To keep a copy "
            "of it there, give the URL as mirror= or RUNCAST_MIRROR."
        )
    if not isinstance(close_timeout, (int, float)) or not close_timeout >= 0:
        raise ValueError(f"close_timeout={close_timeout!r} must be a number of seconds, 0 or more.")
    if rank is not None and (not isinstance(rank, int) or rank < 0):
        raise ValueError(f"rank={rank!r} must be a whole number. Only rank 0 logs.")
    requested_rank(os.environ)
    delivery = delivery or os.environ.get("RUNCAST_DELIVERY", "").strip().lower() or "auto"
    check_choice("delivery", delivery, get_args(Delivery))
    check_choice("on_error", on_error, get_args(OnError))
    notifying.check_variables()
    shortest_silence()
    check_choice("attach", attach, (True, False))
    if attach and (id is None or fork_from is not None):
        raise ValueError("attach=True needs id=, the run to add to, and takes no fork_from.")
    host = find_run(id, root / _folder_name(project)) if attach and id else None
    id = host.id if host else None if id is None else check_id(id)
    check_choice("disabled", disabled, (None, True, False))
    check_choice("allow_stop", allow_stop, (None, True, False))
    allow_stop = environment.allows_stop() if allow_stop is None else allow_stop
    is_disabled = environment.is_disabled() if disabled is None else bool(disabled)
    # An attached process's points go to the run's own trackers.
    named = () if is_disabled or (host and backends is None) else resolve(backends)
    off = tuple(spec.name for spec in named if spec.build().is_switched_off())
    wanted = tuple(spec for spec in named if spec.name not in off)
    specs, trial = (wanted, Trial()) if host else join_trials(wanted)
    groups = (group, trial.group, job.group, of_ray.group, os.environ.get("RUNCAST_GROUP"))
    group = next(filter(None, groups), None)
    settings = Settings(
        backends=specs,
        project=project,
        name=(job.name or of_ray.name) if name is None else str(name),
        id=id or (trial.id and check_id(trial.id)) or of_ray.id,
        project_dir=root / _folder_name(project),
        tags=(tags,) if isinstance(tags, str) else tuple(map(str, tags or ())),
        group=None if group is None else str(group),
        delivery=delivery,  # type: ignore[arg-type]
        close_timeout=close_timeout,
        on_error=on_error,
        rank=rank,
        staging_limit=staging_limit(),
        is_disabled=is_disabled,
        switched_off=off,
        allows_stop=bool(allow_stop) and delivery != "later" and any(map(_has_stop_probe, specs)),
        is_rerun_by_agents=any(spec.build().reruns_jobs for spec in specs),
        trial_suffix=trial.suffix,
        given_capture=None if capture is None else environment.captured(capture),
        config_files=_globs(config_files),
        has_given_dir=bool(dir or os.environ.get("RUNCAST_DIR")),
        mirror=None if is_disabled or host else _checked_mirror(mirror),
        key_in_ray=of_ray.key,
    )
    if host:
        if not (host.exists() or is_disabled) and is_primary(rank):
            raise ValueError(
                f"There is no run to attach to in {host.path}. As id=, give a run's folder, or an "
                "id that `runcast ls` lists. A new run exists once it has logged something."
            )
        return replace(settings, attached_to=host, name=None, allows_stop=False)
    if IS_WINDOWS and id:
        known = (settings.project_dir / id).resolve().name
        if known != id and known.lower() == id.lower():
            raise ValueError(f"Windows cannot tell id={id!r} from {known!r}. Choose another id.")
    if settings.id and settings.is_other_trials(settings.folder_of(settings.id)):
        settings = replace(settings, id=f"{settings.id[:90]}-{trial.suffix}")
    if fork_from is None:
        if fork_step is not None:
            raise ValueError("fork_step needs fork_from, the run whose history this one takes.")
        if of_ray.parent and settings.id == of_ray.id:
            with contextlib.suppress(ValueError, RuncastError):  # That run is on another node.
                return _as_fork(settings, *of_ray.parent)
        return settings
    return _as_fork(settings, fork_from, None if fork_step is None else to_step(fork_step))


def _as_fork(settings: Settings, given: str | os.PathLike[str], step: int | None) -> Settings:
    parent = find_run(given, settings.project_dir)
    if not settings.is_disabled and is_primary(settings.rank):  # Another node may not see it.
        own = settings.folder_of(settings.id) if settings.id else None
        if is_url(given):
            parent = cached_run(str(given))
        elif settings.mirror and not (parent.exists() or (own and own.exists())):
            parent = cached_run(posixpath.join(settings.project_url, parent.id))
        check_fork(Cut(parent, step), own)
    return replace(settings, fork=Cut(parent, step))


def check_id(id: object) -> str:
    if not _ID.fullmatch(str(id)):
        raise ValueError(
            f"id={id!r} cannot name a folder and a run in every tracker. Use up to 100 ASCII "
            "letters, digits and _ . = + -, and put free text in name=."
        )
    if _is_device(str(id)):
        raise ValueError(f"id={id!r} names a device on Windows, and no folder. Choose another id.")
    return str(id)


def new_id(name: str | None) -> str:
    """The time in UTC, the name, and a random part that leaves the seeded generators alone."""
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", name or "")[:_MAX_SLUG].strip("-")
    parts = (time.strftime("%Y%m%d-%H%M%S", time.gmtime()), slug, secrets.token_hex(4))
    return "-".join(filter(None, parts))


def _checked_mirror(given: str | None) -> str | None:
    url = (os.environ.get("RUNCAST_MIRROR", "") if given is None else os.fspath(given)).strip()
    if url and not is_url(url):
        raise ValueError(
            f"The mirror {url!r} is no URL. Give one such as s3://bucket/runs, or for a shared "
            "disk file:///mnt/runs."
        )
    if url and not is_installed("fsspec"):
        raise ModuleNotFoundError(
            "A mirror needs fsspec, and its store's own package. For S3, run: pip install s3fs"
        )
    return url or None


def _globs(given: Iterable[str | os.PathLike[str]] | None) -> tuple[str, ...]:
    if given is None:
        given = os.environ.get("RUNCAST_CONFIG_FILES", "").split(os.pathsep)
    return tuple(map(str, [given] if isinstance(given, (str, os.PathLike)) else given))


def _has_stop_probe(spec: BackendSpec) -> bool:
    return type(spec.build()).stop_probe is not Backend.stop_probe


def _absolute(root: Path) -> Path:
    """Hydra and others change the working directory later."""
    try:
        return Path(os.path.abspath(root))
    except FileNotFoundError as error:
        raise ValueError(
            f"The working directory has been deleted, so the folder {root} cannot be created. Give "
            "an absolute dir=, or change to a directory that exists."
        ) from error


def _folder_name(project: str) -> str:
    name = _UNSAFE_IN_FOLDER.sub(lambda found: f"%{ord(found[0]):02X}", project)
    if _is_device(name):
        name = f"%{ord(name[0]):02X}{name[1:]}"
    if len(name.encode()) > _MAX_FOLDER_BYTES:
        raise ValueError(f"project is over {_MAX_FOLDER_BYTES} bytes long. Choose a shorter name.")
    return name


def _is_device(name: str) -> bool:
    return IS_WINDOWS and bool(_DEVICE.fullmatch(name))
