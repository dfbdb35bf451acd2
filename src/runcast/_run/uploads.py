"""Turns files on disk into an event, with a copy of their bytes where a tracker needs one."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import time
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from runcast._delivery.registry import recorded
from runcast._files import IS_WINDOWS, StrPath
from runcast._run.state import RunState, now
from runcast._store import late_copies, ranking, staging
from runcast._store.curves import value_at
from runcast._store.digests import unhashed
from runcast._store.hashing import Hashing
from runcast._values.hparams import to_hparams
from runcast._values.redaction import redact_url
from runcast._values.scalars import to_float
from runcast.events import Checkpoint, Goal, UploadFile

_NOT_COPIED = (
    "A checkpoint or artifact is not copied for upload, because {}. It is uploaded from your own "
    "files instead, which works only if they have not changed by then."
)

logged_files: dict[str, tuple[float, set[str]]] = {}
"""When this process last logged each file, and the outlets that it went to."""
sees_next_write = ContextVar("sees_next_write", default=False)
"""Whether the caller has `late_copies.wait_to_write` precede the next write of its files."""


def fields_of_upload(
    state: RunState,
    path_or_paths: StrPath | Iterable[StrPath],
    step: int | None,
    aliases: Iterable[str],
    metadata: Mapping[str, Any] | None,
    reference: bool,
    immutable: bool = False,
) -> dict[str, Any]:
    given = [path_or_paths] if isinstance(path_or_paths, (str, os.PathLike)) else path_or_paths
    locations = [os.fspath(path) for path in given]
    if not locations:
        raise ValueError("no path was given")
    is_remote = "://" in locations[0]
    paths = [Path(os.path.abspath(os.path.expanduser(location))) for location in locations]
    names = [aliases] if isinstance(aliases, str) else list(map(str, aliases))
    id = secrets.token_hex(8)
    files: list[UploadFile] = []
    upload = not (reference or is_remote)
    if upload:
        files = _secure(state, id, staging.list_files(paths), names, immutable)
        for link in staging.linked_folders(paths):
            state.errors.notice(
                f"{link} is a link to a folder, so it is left out of the upload. To include it, "
                "give its path too, in a list."
            )
        _finish_in_background(state, id, files)
    for source in (*map(str, paths), *(file["source"] for file in files)):
        logged_files[source] = (time.monotonic(), outlets_of(state))
    location = redact_url(locations[0]) if is_remote else str(paths[0])
    return {
        "time": now(),
        "step": (state.last_step or 0) if step is None else step,
        "id": id,
        "name": Path(location).name if paths[0].is_dir() else Path(location).stem,
        "location": location,
        "files": files,
        "aliases": list(dict.fromkeys(["latest", *names])),
        "metadata": to_hparams(metadata, state.errors.notice),
        "upload": upload,
    }


def scored(
    state: RunState, new: Checkpoint, monitor: str | None, score: object, goal: Goal | None
) -> Checkpoint:
    """With its score. Only a `monitor` that is given has a say in the aliases."""
    index, is_given = state.index(), monitor is not None
    value_of = functools.partial(value_at, index, state.journal)
    if monitor is None and "score" not in new.metadata:
        ranked = filter(index.definitions.goal_of, index.latest)
        keys = list(islice((key for key in ranked if value_of(key, new.step) is not None), 2))
        monitor = next(iter(keys), None)
        if keys[1:] and new.keep:
            state.errors.notice(
                f"Several metrics have a goal, and keep= spares the best checkpoint by {monitor!r} "
                "alone. To choose another, give monitor=."
            )
    if monitor is None:
        return new
    key, score_at = monitor, functools.partial(value_of, monitor)
    value = score_at(new.step) if score is None else to_float(score)
    shown = {} if value is None else {"monitor": key, "score": value}
    earlier = (c.goal for c in reversed(index.checkpoints) if c.monitor == key and c.goal)
    goal = goal or index.definitions.goal_of(key) or next(earlier, None)
    new = replace(new, metadata={**new.metadata, **shown}, goal=goal)
    if goal and is_given:
        rival = replace(new, metadata={"monitor": key, "score": value})
        return replace(new, aliases=ranking.true_aliases(rival, index.checkpoints, score_at))
    if is_given:
        state.errors.notice(
            f"{key!r} has no goal, so no checkpoint is ranked by it. Give goal='min' or 'max'."
        )
    return new


def outlets_of(state: RunState) -> set[str]:
    """Where a run's events end up. What two runs with an outlet in common log is there twice."""
    return {spec.name for spec in state.settings.backends} or {str(state.folder.path)}


def _secure(
    state: RunState, id: str, files: Mapping[str, Path], aliases: list[str], immutable: bool
) -> list[UploadFile]:
    """Describe the files, copying them if need be."""
    settings = state.settings
    # On Windows the job could not replace a file that is open here, under any of its names.
    may_defer = state.open() is not None and not IS_WINDOWS
    may_link = immutable and not IS_WINDOWS
    state.restore_folder()
    specs = recorded(state.index().backends) if settings.attached_to else settings.backends
    if not any(spec.build().uploads_checkpoints for spec in specs):
        return staging.describe_files(files, may_defer=may_defer)
    late_copies.wait_for(lambda copies: copies.folder == state.folder)  # The limit counts them.
    may_wait = may_defer and sees_next_write.get()
    try:
        _make_room(state, staging.size_of(files.values()), {"latest", *aliases})
        limit = settings.staging_limit
        return staging.stage(state.folder, id, files, limit, may_link=may_link, may_wait=may_wait)
    except OSError as error:
        state.errors.report(_NOT_COPIED.format(error), topic=_topic(state), cause=error)
        return staging.describe_files(files, may_defer=may_defer)


def _topic(state: RunState) -> str:
    """The warning of a full disk says what becomes of checkpoints too."""
    return "disk" if state.errors.has_told("disk") else "staging"


def _finish_in_background(state: RunState, id: str, files: list[UploadFile]) -> None:
    """If the disk fails meanwhile, whoever needs the hashes works them out."""
    if not (unhashed(files) and (session := state.open())):
        return
    hashing, errors = Hashing(state.folder, id, files), state.errors
    copies = late_copies.LateCopies(state.folder, id, files)

    def save() -> None:
        try:
            copies.make()
        except OSError as error:
            errors.report_later(_NOT_COPIED.format(error), topic=_topic(state), cause=error)
        hashing.use_copies()
        with contextlib.suppress(OSError):
            if not all(hashing.save().values()):
                errors.notice(
                    "A checkpoint or artifact was overwritten just after it was logged, so its "
                    "hash is not known, and only its location is recorded. Save each one under a "
                    "new name."
                )

    with contextlib.suppress(OSError):
        hashing.claim()  # The workers wait for its lock, and so for the copies too.
        session.start_task("hash", save)
        copies.announce()
        return
    copies.make()


def _make_room(state: RunState, size: int, taken_over: set[str]) -> None:
    """During a long outage, the best and the latest checkpoint matter more than the oldest."""
    folder, limit = state.folder, state.settings.staging_limit
    if size > limit or state.settings.attached_to or staging.waiting_bytes(folder) + size <= limit:
        return
    checkpoints = state.index().checkpoints
    left = [replace(c, aliases=[a for a in c.aliases if a not in taken_over]) for c in checkpoints]
    spare = staging.staged_ids(folder) - ranking.needed([c for c in left if c.upload])
    for checkpoint in checkpoints:
        if checkpoint.id in spare and staging.waiting_bytes(folder) + size > limit:
            staging.discard(folder, checkpoint.id)
            state.errors.notice(
                f"Copies waiting for upload have reached {limit} bytes, so the oldest copies "
                "without an alias are deleted. Your own files are not touched. To keep all copies, "
                f"raise {staging.LIMIT_VARIABLE}."
            )
