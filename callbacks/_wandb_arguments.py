"""The arguments of `wandb.init`, which both frameworks' own W&B loggers pass on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from runcast import Run
from runcast.adapter import Adapter
from runcast.callbacks._helpers import check_choice, to_hparams, warn


class _Lent:
    """Keeps the user's W&B run out of pickles, which the SDK cannot load in the same process."""

    def __init__(self, run: Any) -> None:
        self.__wrapped__ = run

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, (True,)


def run_from_wandb_arguments(
    *,
    offline: bool | None = None,
    mode: str | None = None,
    entity: str | None = None,
    job_type: str | None = None,
    notes: str | None = None,
    config: Any = None,
    settings: Any = None,
    save_code: bool | None = None,
    experiment: Any = None,
    checkpoint_name: str | None = None,
    config_exclude_keys: list[str] | None = None,
    config_include_keys: list[str] | None = None,
    sync_tensorboard: bool | None = None,
    tensorboard: bool | None = None,
    monitor_gym: bool | None = None,
    resume: bool | str | None = None,
    reinit: bool | str | None = None,
    anonymous: bool | str | None = None,
    allow_val_change: bool | None = None,
    force: bool | None = None,
    set_global: bool = True,
    default_project: str | None = None,
    other_backends: Iterable[str] = (),
    **options: Any,
) -> Run:
    """`resume` to `force` are unused: an id always resumes, and nothing merges or prompts."""
    mode = "offline" if mode == "dryrun" else mode
    check_choice("mode", mode, (None, "online", "offline", "disabled"))
    if hasattr(settings, "model_dump"):
        settings = {name: getattr(settings, name) for name in settings.model_fields_set}
    if default_project:
        settings = {"project": default_project, **(settings or {})}
    own = {
        # As in Lightning, False leaves it to WANDB_MODE.
        "offline": (offline or None) if mode is None else mode == "offline",
        "entity": entity,
        "job_type": job_type,
        "notes": notes,
        "settings": {**(settings or {}), **({} if save_code is None else {"save_code": save_code})},
        "artifact_name": checkpoint_name,
        "set_global": set_global,
        "adopt": True if experiment is None else _Lent(experiment),
    }
    backends = {} if mode == "disabled" else {"wandb": own}
    run = Run({**backends, **{name: {} for name in other_backends}}, **options)
    if config is not None:
        values = to_hparams(config, warn)
        wanted = set(config_include_keys or values) - set(config_exclude_keys or ())
        Adapter(run=run).hold_hparams(
            {key: value for key, value in values.items() if key in wanted}
        )
    if sync_tensorboard or tensorboard or monitor_gym:
        warn("sync_tensorboard= and monitor_gym= do nothing. Use SummaryWriter and log_video.")
    return run
