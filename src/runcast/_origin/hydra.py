"""What a Hydra job says of the runs that are built in it. It never imports Hydra."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, NamedTuple

from runcast._errors import log
from runcast._values.redaction import redact_text

_MOST_CHARACTERS = 120


class HydraJob(NamedTuple):
    """The defaults that a Hydra job gives a run."""

    folder: str = ""
    """Where the program started, since a job may work in a folder of its own."""
    name: str | None = None
    group: str | None = None


def job_config() -> Any:
    """Hydra's own config of the job that is running, if one is."""
    holder = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
    return holder.get() if holder and holder.initialized() else None


def current_job() -> HydraJob:
    if (config := job_config()) is None:
        return HydraJob()
    if getattr(config.mode, "name", None) != "MULTIRUN":
        return HydraJob(config.runtime.cwd)
    # The sweep's own folder is named by a time that each job would work out anew.
    job_folder = Path(config.runtime.output_dir)
    sweep = job_folder.parents[len(Path(str(config.sweep.subdir)).parts) - 1]
    group = "-".join([config.job.name, *sweep.parts[-2:]])
    return HydraJob(config.runtime.cwd, _name_of(config, sweep), group)


def arguments_of_job(arguments: list[str]) -> list[str]:
    """A multirun's command line, narrowed to the job that is running."""
    if (job := job_config()) is None or job.mode.name != "MULTIRUN":
        return arguments
    swept = {key_of(word) for word in job.overrides.task} | {"-m", "--multirun", "hydra.mode"}
    kept = [word for word in arguments if key_of(word) not in swept]
    return [*kept, *job.overrides.task, "hydra.mode=RUN"]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _name_of(config: Any, sweep: Path) -> str | None:
    """The job's overrides, less those that every job of the sweep has."""
    own = list(config.overrides.task)
    try:
        parser = sys.modules["hydra.core.override_parser.overrides_parser"].OverridesParser.create()
        swept = parser.parse_overrides(_overrides_of_sweep(config, sweep))
        is_swept = {override.get_key_element(): override.is_sweep_override() for override in swept}
        keys = [override.get_key_element() for override in parser.parse_overrides(own)]
        varying = [text for key, text in zip(keys, own, strict=True) if is_swept.get(key, True)]
    except Exception:  # A sweeper may have a syntax of its own.
        log.debug("cannot tell what varies in the sweep", exc_info=True)
        varying = own
    name, ending = redact_text(" ".join(varying)), f"... #{config.job.num}"
    if len(name) > _MOST_CHARACTERS:
        return name[: _MOST_CHARACTERS - len(ending)] + ending
    return name or None


def _overrides_of_sweep(config: Any, sweep: Path) -> list[str]:
    """Those of the sweeper's config, and then those of the command line, which win."""
    import yaml

    params = getattr(config.sweeper, "params", None) or {}
    try:
        given = yaml.safe_load((sweep / "multirun.yaml").read_bytes())["hydra"]["overrides"]["task"]
    except FileNotFoundError:  # Not every sweeper writes it.
        given = [word for word in sys.argv[1:] if "=" in word and not word.startswith("-")]
    return [*(f"{key}={value}" for key, value in params.items()), *given]
