"""What a person or an optimizer has changed in the task that an agent runs."""

from __future__ import annotations

import functools
import json
import operator
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from runcast._values.overrides import as_recorded

VARIABLE = "RUNCAST_EDITS"
"""It carries them to the job's other processes, so that all ranks use the same values."""

ARGUMENTS, HYDRA, HPARAMS, CONFIGS = "Args", "Hydra", "General", "Configuration"


@dataclass(frozen=True)
class Edits:
    """They never change during a job."""

    task: str = ""
    is_ours: bool = False
    """Whether runcast recorded the task. The SDK applies the edits of one that it recorded."""
    programs: list[str] = field(default_factory=list)
    """The names of the task's script. Its helpers and launchers have arguments of their own."""
    values: dict[str, str] = field(default_factory=dict)
    """By `<section>/<name>`."""
    before: dict[str, str] = field(default_factory=dict)
    """What the original task had in their place."""
    files: dict[str, str] = field(default_factory=dict)
    """For the path of a configuration file, the file that has the task's text of it."""

    def export(self) -> None:
        os.environ[VARIABLE] = json.dumps(asdict(self))

    @property
    def are_for_this_program(self) -> bool:
        return not self.task or program_name(sys.argv[0]) in self.programs

    def of(self, section: str) -> dict[str, str]:
        prefix = f"{section}/"
        return {k.removeprefix(prefix): v for k, v in self.values.items() if k.startswith(prefix)}

    def for_parsed(self, section: str, parsed: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
        """The name, the new text and the edit's key, for each parsed value that is edited.

        A script often logs an argument as a hyperparameter too, and the user may edit either. The
        hyperparameter stands for the one argument that ends in its name and had its value.
        """
        own = {name: text for name, text in self.of(section).items() if name in parsed}
        yield from ((name, text, f"{section}/{name}") for name, text in own.items())
        for hparam, text in self.of(HPARAMS).items():
            key, path = f"{HPARAMS}/{hparam}", _parts(hparam)
            names = [name for name in parsed if _parts(name)[-len(path) :] == path]
            if key in self.before:
                names = [name for name in names if as_recorded(parsed[name]) == self.before[key]]
            if len(names) == 1 and names[0] not in own:
                yield names[0], text, key

    def edited_path(self, value: Any) -> Any:
        if type(value) is list:
            paths = list(map(self.edited_path, value))
            return value if all(map(operator.is_, paths, value)) else paths
        is_path = isinstance(value, (str, Path)) and str(value) in self.files
        return type(value)(self.files[str(value)]) if is_path else value

    def original_path(self, value: Any) -> Any:
        return next((path for path, file in self.files.items() if value == file), value)


def current() -> Edits:
    return _decoded(os.environ.get(VARIABLE, "{}"))


def program_name(script_or_module: str) -> str:
    path = Path(script_or_module)
    if path.suffix != ".py":
        return path.name.rpartition(".")[2]
    return path.parent.name if path.stem == "__main__" else path.stem


@functools.cache
def _decoded(text: str) -> Edits:
    return Edits(**json.loads(text))


def _parts(name: str) -> list[str]:
    return re.split(r"[./]", name)
