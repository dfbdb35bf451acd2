"""Starts a W&B run that merges with no other, never prompts and captures no credentials."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from runcast.backend import DEFAULT_PROJECT, Context, RunInfo, UnavailableError
from runcast.events import Source
from runcast.integrations.wandb import _job, _limits, _private, _service
from runcast.integrations.wandb._settings import SET_UP, RunOptions, is_offline, sends_console

_SOURCE_WITHIN_BYTES = 4 << 20
_SWITCHES = (("system", "x_disable_stats"), ("source", "disable_git"))
_INIT_SECONDS = 30.0
_REFUSED = re.compile(r"(?:error|status|HTTP|Response)[ :\[]*40[13]\b", re.IGNORECASE)
_DELETED = "previously created and deleted"
# The SDK would retry one upload for a quarter of an hour, and hold up the rows meanwhile.
_RETRIES = {
    "x_file_stream_retry_wait_max_seconds": 15,
    "x_graphql_retry_max": 6,
    "x_graphql_retry_wait_max_seconds": 15,
    "x_file_transfer_retry_max": 4,
    "x_file_transfer_retry_wait_min_seconds": 1,
    "x_file_transfer_retry_wait_max_seconds": 8,
}
_NEWER_SETTINGS = {"x_transaction_log_flush_interval": (0, 32)}


class IdTakenError(ConnectionError):
    """The server will not start a run with this id. The backend's thread picks another."""


class RefusedError(UnavailableError):
    """The server refused the credentials, on the backend's thread."""


def identity_of(info: RunInfo, options: RunOptions, settings: Any) -> dict[str, Any]:
    trial, job, given = options.trial, options.job, options.settings
    named = None if info.project == DEFAULT_PROJECT else info.project
    project = named or given.get("project") or job.get("project") or settings.project
    id = job["id"] if job.get("id") and _job.own_id(job["id"]) == info.id else info.id
    return {
        "entity": trial.get("entity") or options.entity or given.get("entity") or job.get("entity"),
        "project": _limits.project(trial.get("project") or project or info.project),
        "id": trial.get("id") or _limits.run_id(id),
    }


def start_run(
    context: Context, options: RunOptions, settings: Any, is_users: bool, may_end: bool
) -> Any:
    """Starts or resumes the run that `state` names, or else the one that the options do."""
    import wandb

    own = identity_of(context.run, options, settings)
    identity = {name: (context.state.get("run") or own).get(name) or None for name in own}
    id = str(identity["id"])
    if re.search(r"[/\\]", id):  # It becomes part of a path.
        raise UnavailableError(f"the run's folder names the id {id!r}, which W&B does not take")
    sdk = _service.set_up()
    if sdk.settings.sweep_id and sdk.settings.run_id != id:
        raise UnavailableError(
            "under a sweep's agent the SDK would put it into another trial's run"
        )
    is_ours = id in (own["id"], context.run.id, context.state.get("new_id")) and not is_users
    must_be_new = options.job.get("resume") == "never" and not context.state.get("run")
    root = os.path.abspath(os.environ.get("WANDB_DIR") or context.run_dir)
    # The SDK would write there instead, and only `wandb/` is checked for links.
    if os.path.lexists(hidden := context.run_dir / ".wandb") and "WANDB_DIR" not in os.environ:
        raise UnavailableError(f"{hidden} is no part of a run, so nothing was sent. Delete it")
    _wait_for_a_free_folder(root, id)
    labels = _labels(context, options, settings) if is_ours else {}
    if not is_offline(settings):
        _service.prepare_login(settings)
    try:
        run = wandb.init(
            **identity,
            **labels,
            dir=root,
            mode="offline" if is_offline(settings) else "online",
            resume=None if is_offline(settings) else "never" if must_be_new else "allow",
            reinit="create_new",
            settings=wandb.Settings(**_run_settings(context, options, settings, id, may_end)),
        )
    except Exception as error:
        _service.note_failed_start(id, "is in use" in str(error))
        if isinstance(error, wandb.errors.AuthenticationError) or _REFUSED.search(str(error)):
            raise RefusedError(f"the credentials were refused ({error}). {SET_UP}") from error
        if _DELETED in str(error) or _DELETED in _last_log(root, id):
            raise IdTakenError(f"the run {id} was deleted") from error
        if must_be_new and re.search("'never'|does not allow resuming", str(error)):
            raise IdTakenError(f"the run {id} exists, and WANDB_RESUME is never") from error
        if isinstance(error, wandb.errors.CommError) or not _service.is_alive(_service.token()):
            raise ConnectionError(str(error)) from error
        raise
    if labels and not (labels["name"] or run.resumed):
        run.name = context.run.id
    if not (hasattr(run.settings, "stop_fn") or run.offline):  # See `_run_settings`.
        _private.call(_private.END_WATCH, run)
    _private.find(_private.CANCEL_EXIT, sdk)  # At exit it is too late for a notice.
    return run


def _wait_for_a_free_folder(root: str, id: str) -> None:
    """Earlier SDKs name a session's folder by the second, and write over one of that name."""
    pattern = f"*wandb/*run-{time.strftime('%Y%m%d_%H%M%S')}-{glob.escape(id)}"
    if _private.version() < (0, 32) and any(Path(root).glob(pattern)):
        time.sleep(1)


def _last_log(root: str, id: str) -> str:
    """The SDK retries a conflict until `init` times out, and only its log has the reason."""
    logs = Path(root).glob("*wandb/run-*/logs/debug-internal.log")
    with contextlib.suppress(OSError, ValueError):
        ours = (log for log in logs if f"-{id}" in log.parent.parent.name)
        return max(ours, key=os.path.getmtime).read_text(errors="replace")
    return ""


def _labels(context: Context, options: RunOptions, settings: Any) -> dict[str, Any]:
    """The variables of the shell that runs `sync` say nothing of this run."""
    info = context.run

    def chosen(name: str) -> Any:
        of_process = getattr(settings, f"run_{name}") if context.origin.is_this_job else None
        return options.settings.get(f"run_{name}") or options.job.get(name) or of_process

    more_tags = chosen("tags") or ()
    tags = (*info.tags, *(more_tags.split(",") if isinstance(more_tags, str) else more_tags))
    return {
        # A run that is resumed without its folder has a name already.
        "name": info.name or chosen("name") or (info.id if is_offline(settings) else None),
        "tags": _limits.tags(tags),
        "group": _limits.shortened(info.group or chosen("group") or "", _limits.GROUP_LENGTH),
        "job_type": _limits.shortened(
            options.job_type or chosen("job_type") or "", _limits.JOB_TYPE_LENGTH
        ),
        "notes": options.notes or chosen("notes") or "",
    }


def _run_settings(
    context: Context, options: RunOptions, settings: Any, id: str, may_end: bool
) -> dict[str, Any]:
    arguments_differ = list(context.origin.arguments) != sys.argv[1:]
    # The SDK's watch for Stop interrupts whichever process delivers, on one rank. The user's own
    # `stop_fn` stays, and so does the interrupt for a fatal error.
    watches = getattr(settings, "stop_on_fatal_error", False) or getattr(settings, "stop_fn", 1)
    ours = {
        "silent": True,
        "base_url": settings.base_url,  # Another run may be starting, on another server.
        "init_timeout": _INIT_SECONDS,
        # The SDK records the command line as it is, and the origin has it without credentials.
        "x_disable_meta": getattr(settings, "x_disable_meta", False) or arguments_differ,
        "x_transaction_log_flush_interval": 2,
        **{name: getattr(settings, name, None) or value for name, value in _RETRIES.items()},
        **({"console": "off"} if sends_console(context, options, settings) else {}),
        "sweep_id": options.trial.get("sweep_id"),
        "x_update_finish_state": may_end,
        **({} if watches else {"stop_fn": lambda: _service.told_to_stop.add(id)}),
        **_settings_of_origin(context),
        **{name: True for part, name in _SWITCHES if part in context.uncaptured},
    }
    for name in ours.keys() - type(settings).model_fields.keys():
        del ours[name]
        cost = f"the SDK's default applies in place of {name}"
        _private.note_lost(_private.Name(f"Settings.{name}", cost, _NEWER_SETTINGS.get(name, ())))
    # It would upload whichever file the run's folder names as the program.
    forced = {} if context.origin.is_this_job else {"save_code": False}
    return {**ours, **options.settings, **forced}


def _settings_of_origin(context: Context) -> dict[str, Any]:
    """The SDK describes the process that it runs in, which may not be the one that trains."""
    origin = context.origin
    if origin.is_this_process:
        return {}
    named = {"host": origin.host, "program": origin.program, "username": origin.user}
    settings = {**named, "console": "off", "save_code": False}
    if origin.is_parent_process:
        return {**settings, "x_executable": origin.executable, "x_stats_pid": origin.pid}
    sources = (e for e in context.events(0, _SOURCE_WITHIN_BYTES) if isinstance(e, Source))
    if source := next(sources, None):
        settings.update(git_commit=source.commit, git_remote_url=source.repository)
    unknown = {"x_disable_meta": True, "x_disable_stats": True, "x_save_requirements": False}
    return {**settings, **unknown, "disable_git": source is None or source.commit is None}
