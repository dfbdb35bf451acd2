"""Brings a checkpoint back, from wherever its bytes still are."""

from __future__ import annotations

import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from runcast._config.environment import default_project
from runcast._delivery.cursor import Cursor
from runcast._delivery.registry import Backends, BackendSpec, recorded, resolve
from runcast._delivery.trust import check_location, check_places
from runcast._errors import RuncastError, describe, log
from runcast._files import StrPath, delete
from runcast._run.run import Run
from runcast._store import staging
from runcast._store.folder import RunFolder, RunInfo
from runcast._store.hashing import hashed
from runcast._store.index import JournalIndex
from runcast._values.redaction import redact_text
from runcast.backend import NotUploadedError
from runcast.events import Checkpoint


def download_checkpoint(
    run: Run | StrPath,
    alias: str = "latest",
    *,
    source: Backends = None,
    project: str | None = None,
    to: StrPath | None = None,
) -> Path:
    """Copy a checkpoint into a folder. Returns its file, or the folder if it has several.

    Args:
        run: A `Run` or a run's folder. With `source`, it may be just the run's id.
        alias: Such as "latest" or "best".
        source: A tracker, named as for `Run`. By default this disk, and then the run's trackers.
        project: The run's project, if `run` is an id. By default `RUNCAST_PROJECT`, else "default".
        to: The folder to copy into. By default `downloads/<id>/<alias>`, which then holds nothing
            else.

    Example::

        path = download_checkpoint("runs/digits/my-id", "best")
        path = download_checkpoint("my-id", "best", source="wandb", project="digits")
    """
    folder = RunFolder(run.dir if isinstance(run, Run) else Path(run).expanduser())
    wanted = None
    if folder.exists() or source is None:
        info, index = folder.read_info(), JournalIndex().catch_up(folder.journal)
        wanted = hashed(folder, _with_alias(index.checkpoints, alias))
        _check_not_replaced(wanted, index.checkpoints)
        specs = recorded(index.backends) if source is None else resolve(source)
    else:
        project = project or default_project()
        info, specs = RunInfo(folder.path.name, project, None, (), None, ""), resolve(source)
    sources: dict[str, Callable[[Path], None]] = {}
    if source is None and wanted:
        sources["this disk"] = partial(_from_disk, folder, wanted)
    for spec in (spec for spec in specs if spec.build().uploads_checkpoints):
        sources[spec.name] = partial(_from_tracker, spec, folder, info, alias, source is None)
    parts = (re.sub(r"[^\w=+-]", "_", part) or "_" for part in (info.id, alias))
    target = Path(to or Path("downloads", *parts)).expanduser()
    target.mkdir(parents=True, exist_ok=True)
    reasons, cause, tried = [], None, set()
    for name, fetch in sources.items():
        with tempfile.TemporaryDirectory(dir=target) as made:
            scratch = target / Path(made).name
            try:
                try:
                    fetch(scratch)
                except NotUploadedError as error:
                    if "://" not in error.location or error.location in tried:
                        raise
                    tried.add(error.location)
                    _read_url(error, scratch, is_from_folder=source is None)
                return _put_in_place(scratch, target, wanted, is_ours=to is None)
            except Exception as error:  # Each SDK has errors of its own.
                log.debug("cannot download from %s", name, exc_info=True)
                cause = error
                is_plain = type(error) in (LookupError, NotUploadedError)
                reasons.append(f"{name}: {error if is_plain else describe(error)}")
    causes = "; ".join(reasons) or "only wandb and clearml store checkpoints"
    message = f"Cannot get checkpoint {alias!r} of {info.id} ({causes})."
    raise RuncastError(redact_text(message)) from cause


def _with_alias(checkpoints: list[Checkpoint], alias: str) -> Checkpoint:
    for checkpoint in reversed(checkpoints):
        if alias in checkpoint.aliases:
            return checkpoint
    known = ", ".join(sorted({name for checkpoint in checkpoints for name in checkpoint.aliases}))
    raise RuncastError(f"The run has no checkpoint {alias!r}. It has: {known or 'none'}.")


def _check_not_replaced(wanted: Checkpoint, checkpoints: list[Checkpoint]) -> None:
    """No hash tells it of a checkpoint that is only a location."""
    last = next(c for c in reversed(checkpoints) if c.location == wanted.location)
    if not wanted.files and last.step != wanted.step:
        raise RuncastError(
            f"The checkpoint of step {wanted.step} is gone: only its location was recorded, and "
            f"the save of step {last.step} has replaced it in {wanted.location}."
        )


def _read_url(reference: NotUploadedError, scratch: Path, is_from_folder: bool) -> None:
    try:
        if is_from_folder:
            check_location(reference.location)
        import fsspec

        filesystem, top = fsspec.core.url_to_fs(reference.location)
        if filesystem.isfile(top):
            files = {PurePosixPath(top).name: top}
        else:
            files = {posixpath.relpath(path, top): path for path in filesystem.find(top)}
        if not files:
            raise FileNotFoundError("nothing is there")
        for name, path in files.items():
            if ".." in Path(name).parts:  # An object store takes any key.
                raise ValueError(f"it holds a file named {name!r}")
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            filesystem.get_file(path, str(scratch / name))
    except Exception as error:  # Each file system has errors of its own.
        raise LookupError(f"{reference}, and it cannot be read: {error}") from error


def _from_disk(folder: RunFolder, checkpoint: Checkpoint, scratch: Path) -> None:
    if not checkpoint.files:
        raise NotUploadedError(checkpoint.location)
    if (files := staging.locate(folder, checkpoint)) is None:
        raise LookupError(f"{checkpoint.location} has changed or gone")
    for name, path in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, scratch / name)


def _from_tracker(
    spec: BackendSpec, folder: RunFolder, info: RunInfo, alias: str, is_from_folder: bool, to: Path
) -> None:
    backend = spec.build()
    if is_from_folder:
        check_places(backend)
    state = Cursor.load(folder, spec.name, redact_text(backend.destination())).state
    backend.download(info, state, alias, to)


def _put_in_place(scratch: Path, target: Path, wanted: Checkpoint | None, is_ours: bool) -> Path:
    files = staging.list_files([scratch])
    if wanted is not None and wanted.files:
        if len(files) == len(wanted.files) == 1 and "/" not in wanted.files[0]["name"]:
            # W&B stores equal bytes once, under one name.
            files = {Path(wanted.files[0]["name"]).name: path for path in files.values()}
        found = {(file["name"], file["sha256"]) for file in staging.describe_files(files)}
        if found != {(file["name"], file["sha256"]) for file in wanted.files}:
            raise LookupError("it has other bytes under that alias; deliver the run first")
    for old in [path for path in target.iterdir() if path != scratch and is_ours]:
        delete(old)  # An earlier download's.
    for name, path in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        path.replace(target / name)
    return target / next(iter(files)) if len(files) == 1 else target
