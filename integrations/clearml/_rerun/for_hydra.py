"""Hydra: the overrides in the section `Hydra`, and the whole config as the object `OmegaConf`."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runcast._hooks.patches import Call, Patches
from runcast._origin.hydra import job_config, key_of
from runcast._values.config_text import redact_config
from runcast._values.hparams import flatten
from runcast._values.overrides import as_integer, parse_literal
from runcast._values.secrets import REDACTED
from runcast.events import Arguments
from runcast.integrations.clearml._rerun import edits, parsed

_WHOLE = "OmegaConf"
_ALLOWS_WHOLE = "_allow_omegaconf_edit_"


def watch(patches: Patches) -> None:
    def wrap(module: Any) -> None:
        patches.around(module.Hydra, "run", _editing, family="hydra")

    # Hydra has no public hook between its command line and the config that it composes.
    patches.on_import("hydra._internal.hydra", wrap)


def find() -> Arguments | None:
    """Of the job that is running, since each job of a multirun has its own."""
    if (job := job_config()) is None:
        return None
    overrides = {key_of(word): word.partition("=")[2] for word in job.overrides.task}
    found = parsed.describe(edits.HYDRA, {**overrides, _ALLOWS_WHOLE: False})
    with contextlib.suppress(OSError, TypeError):  # With no `output_subdir` it is not saved.
        text = Path(job.runtime.output_dir, job.output_subdir, "config.yaml").read_text("utf-8")
        found = dataclasses.replace(found, configs={_WHOLE: redact_config(text)})
    return found


@contextlib.contextmanager
def _editing(call: Call) -> Iterator[None]:
    current = edits.current()
    if current.values and current.are_for_this_program:
        edited = current.of(edits.HYDRA)
        allows_whole = parse_literal(edited.pop(_ALLOWS_WHOLE, ""))
        text = current.values.get(f"{edits.CONFIGS}/{_WHOLE}")
        if allows_whole and text and REDACTED not in text:
            applied = _replace_config(call, text)
        else:
            applied = _add_overrides(call, edited)
        parsed.record({}, [*applied, f"{edits.HYDRA}/{_ALLOWS_WHOLE}"])
    yield


def _replace_config(call: Call, text: str) -> list[str]:
    main, create = call.named()["task_function"], sys.modules["omegaconf"].OmegaConf.create
    call.replace("task_function", lambda _: main(create(text)))
    return [f"{edits.CONFIGS}/{_WHOLE}"]


def _add_overrides(call: Call, edited: dict[str, str]) -> list[str]:
    """Each one that Hydra takes. It refuses a name that the config lacks, unless it has a `+`."""
    from hydra.errors import HydraException
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    given = call.named()

    def compose(overrides: list[str]) -> Any:
        return given["self"].compose_config(given["config_name"], overrides, RunMode.RUN)

    overrides: list[str] = list(given["overrides"])
    applied: list[str] = []
    config: Any = OmegaConf.to_container(compose(overrides))
    config.pop("hydra")
    values = {name.replace("/", "."): value for name, value in flatten(config).items()}
    own = dict.fromkeys(edited)
    for name, text, key in edits.current().for_parsed(edits.HYDRA, {**own, **values}):
        earlier = [word for word in overrides if key_of(word) == key_of(name)]
        target = earlier[-1].partition("=")[0] if earlier else name
        value = as_integer(text) if type(values.get(name)) is int else text or "null"
        word = target if target.startswith("~") else f"{target}={value}"
        tried = [*(word for word in overrides if word not in earlier), word]
        with contextlib.suppress(HydraException):
            compose(tried)
            overrides, applied = tried, [*applied, key]
    call.replace("overrides", overrides)
    return applied
