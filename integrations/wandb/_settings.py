"""The SDK's settings with a run's options on top, and which of those options name a place."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import netrc
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runcast.backend import OFFLINE, Context, UnavailableError
from runcast.integrations.wandb import _private, _service

SET_UP = "Run `wandb login`, set WANDB_API_KEY, or work offline with WANDB_MODE=offline"

_OLDEST = (0, 19, 11)
# The SDK looks for the key of its default server under that server's earlier name too.
_EARLIER_HOSTS = {"api.forge.coreweave.com": "api.wandb.ai", "forge.coreweave.com": "api.wandb.ai"}
_SERVERS = ("base_url", "http_proxy", "https_proxy")
# These name no host, file or program. Any other setting may, including those of later releases.
_HARMLESS = (
    *("allow_val_change", "anonymous", "console", "console_*", "disable_*", "docker", "email"),
    *("entity", "finish_timeout*", "force", "git_commit", "git_remote", "git_remote_url"),
    *("heartbeat_seconds", "host", "ignore_globs", "init_timeout", "job_name", "label_disable"),
    *("login_timeout", "max_end_of_run_*", "mode", "project", "quiet", "reinit", "resume"),
    *("run_group", "run_job_type", "run_name", "run_notes", "run_tags", "sagemaker_disable"),
    *("save_code", "show_*", "silent", "start_method", "strict", "summary_*", "symlink"),
    *("table_raise_on_max_row_limit_exceeded", "username", "x_disable_*", "x_file_stream_*"),
    *("x_file_transfer_*", "x_graphql_*", "x_label", "x_log_level", "x_primary"),
    *("x_save_requirements", "x_service_wait", "x_stats_*_count", "x_stats_gpu_*"),
    *("x_stats_sampling_interval", "x_stats_track_process_tree", "x_update_finish_state"),
    "x_transaction_log_flush_interval",
)
_ROUTING_HEADERS = ("*host*", "*forward*", "*url*", "*upstream*", "*destination*")


@dataclass(frozen=True)
class RunOptions:
    """The backend's options. They never change."""

    entity: str | None
    offline: bool | None
    job_type: str | None
    notes: str | None
    settings: dict[str, Any]
    artifact_name: str | None
    trial: Mapping[str, Any]
    job: Mapping[str, Any]

    @property
    def swept(self) -> dict[str, Any]:
        return dict(self.trial.get("config", {}))


def settings_of(options: RunOptions) -> Any:
    """The SDK's settings, from its files and variables, with our options on top."""
    import wandb

    settings = _own_settings()
    try:
        settings.update_from_dict(options.settings)
    except (ValueError, wandb.errors.UsageError) as error:
        raise UnavailableError(
            f"the option settings= is wrong. Open the run again, by its id and with that option "
            f"fixed, to deliver it ({error})"
        ) from error
    if options.offline is not None:
        settings.mode = "offline" if options.offline else "online"
    return settings


def destination_of(options: RunOptions, adopted: Any) -> str:
    _check_version()
    settings = adopted.settings if adopted is not None else settings_of(options)
    if settings.mode == "disabled":
        raise UnavailableError("W&B is switched off. Unset WANDB_MODE or run `wandb enabled`")
    return OFFLINE if is_offline(settings) else str(settings.base_url)


def is_offline(settings: Any) -> bool:
    return settings.mode in ("offline", "dryrun")


def sends_console(context: Context, options: RunOptions, settings: Any) -> bool:
    """Ours begins earlier than the SDK's, and is redacted. The user's own setting wins."""
    import wandb

    chosen = options.settings.get("console") or options.job.get("console")
    is_left_to_sdk = bool(chosen) and context.origin.is_this_process
    is_off = "off" in (chosen, settings.console)
    is_able = hasattr(getattr(wandb, "Run", None), "write_logs")
    return is_able and not (is_off or is_left_to_sdk)


def check_credentials(settings: Any) -> None:
    # `wandb.login(prompt=False)` is the public way to ask, but it rewrites the user's settings.
    if not (key_of(settings) or settings.identity_token_file):
        raise UnavailableError(f"there are no credentials. {SET_UP}")


def key_of(settings: Any) -> str | None:
    logins = _logins()
    found = (logins[host] for host in (*_hosts(settings.base_url), "default") if host in logins)
    return settings.api_key or os.environ.get("WANDB_API_KEY") or next(found, None)


def places_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """The setting that names each place."""
    places = {}
    for name, value in settings.items():
        if name == "x_extra_http_headers" and isinstance(value, Mapping):
            value = {k: v for k, v in value.items() if _matches(k.lower(), _ROUTING_HEADERS)}
        if value and not _matches(name, _HARMLESS):
            places[_place(name, value)] = name
    return places


def is_own_place(settings: Mapping[str, Any], place: str) -> bool:
    name = places_of(settings).get(place, "")
    if place == _place(name, getattr(_own_settings(), name, None)):
        return True
    if name == "base_url":
        # A login names a host, and must not be talked out of its encryption.
        is_private = place.startswith("https://") or urlsplit(place).port is not None
        return is_private and any(host in _logins() for host in _hosts(place))
    return name in _SERVERS and place in (os.environ.get(name), os.environ.get(name.upper()))


def _place(name: str, value: object) -> str:
    if name in _SERVERS:
        return str(value).rstrip("/")
    return f"{name}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _own_settings() -> Any:
    _check_version()
    settings = _service.own_settings()
    file = Path(settings.settings_workspace)
    # The SDK reads this file below the working directory, which may be someone else's run.
    if (file.parent.parent / "journal.bin").exists() and file.is_file() and file.stat().st_size:
        raise UnavailableError(
            f"the SDK would take its settings from {file}, which is inside a run's folder, so "
            "nothing was sent. Work from another directory, or delete that file"
        )
    return settings


def _check_version() -> None:
    import wandb

    if _private.version() < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise UnavailableError(
            f"W&B {wandb.__version__} is too old. Run: pip install 'wandb>={oldest}', and then "
            "`runcast sync`, which may also be in another environment"
        )


def _hosts(url: str) -> tuple[str, ...]:
    host = urlsplit(url).netloc
    return (host, _EARLIER_HOSTS.get(host, host))


def _logins() -> dict[str, str]:
    """The keys that `wandb login` has saved, by host."""
    for path in filter(None, (os.environ.get("NETRC"), "~/.netrc", "~/_netrc")):
        with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
            hosts = netrc.netrc(Path(path).expanduser()).hosts
            return {host: password for host, (_, _, password) in hosts.items() if password}
    return {}
