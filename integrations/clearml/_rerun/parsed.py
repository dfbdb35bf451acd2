"""What this process has parsed so far. Each run that shows arguments takes it from here."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runcast._errors import say_once, warn
from runcast._values.config_text import redact_config
from runcast._values.hparams import to_hparams
from runcast._values.overrides import set_in_place
from runcast.events import Arguments
from runcast.integrations.clearml._rerun import edits

MAX_CONFIG_BYTES = 500_000

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_OUTPUT_NAME = re.compile(r"(?<![a-z])(out|output|outfile|results?|save)(?![a-z])[^./]*$", re.I)
_CONFIG_NAME = re.compile(
    r"(^|[._/-])(c|conf|config(uration)?|cfg|gin|hyp|hparams|opt|recipe|settings)s?"
    r"([_-]?(file|path|name|ya?ml|json|toml)s?)?$",
    re.I,
)
_MOST_CONFIGS = 10
_MOST_PARSES = 100

history: list[Arguments] = []
"""It is only appended to, so any thread may read it."""


def record(values: Mapping[str, Any], applied: Iterable[str] = ()) -> None:
    """`values` are a parser's, and `applied` are the keys of the edits that it has taken."""
    # A library may parse something at each step.
    if (values or applied) and len(history) < _MOST_PARSES:
        history.append(describe(edits.ARGUMENTS, values, applied))


def describe(section: str, values: Mapping[str, Any], applied: Iterable[str] = ()) -> Arguments:
    plain = to_hparams(values, warn)
    current = edits.current()
    original = current.original_path
    shown = {
        f"{section}/{name}": list(map(original, value)) if type(value) is list else original(value)
        for name, value in plain.items()
    }
    words = set(_words_in(plain.values()))
    files = (f"{edits.CONFIGS}/{path}" for path, file in current.files.items() if file in words)
    return Arguments(time.time(), shown, {}, [*applied, *files])


def config_paths(values: Mapping[str, Any], globs: Sequence[str]) -> list[str]:
    """The configuration files that these arguments name.

    Data has the same suffixes, so the argument's name or one of the user's globs must say so.
    """
    paths = (
        path
        for name, value in values.items()
        for path in _words_in([value])
        if (_CONFIG_NAME.search(name) and not _OUTPUT_NAME.search(name))
        or any(Path(path).match(glob) for glob in globs if glob)
    )
    return [
        p for p in dict.fromkeys(paths) if p.lower().endswith(CONFIG_SUFFIXES) and os.path.isfile(p)
    ]


def config_files(arguments: Arguments, globs: Sequence[str]) -> Arguments:
    """The configuration files that these name, less those that the task has supplied."""
    texts: dict[str, str] = {}
    for path in config_paths(arguments.values, globs):
        if f"{edits.CONFIGS}/{path}" not in arguments.applied:
            with contextlib.suppress(OSError, ValueError):
                is_small = os.path.getsize(path) <= MAX_CONFIG_BYTES
                if is_small and len(texts) < _MOST_CONFIGS:
                    texts[path] = redact_config(Path(path).read_text("utf-8-sig"))
    if texts:
        say_once(f"recorded as configuration: {', '.join(texts)}")
    return Arguments(time.time(), {}, texts, [])


def _words_in(values: Iterable[Any]) -> Iterator[str]:
    words = (word for value in values for word in (value if isinstance(value, list) else [value]))
    return (word for word in words if isinstance(word, str))


def edit_config(config: Any, defaults: Mapping[str, Any] | None = None) -> None:
    """Put the edited hyperparameters into a config that is about to be logged as they were.

    `defaults` are the values that it may leave out.
    """
    edited = edits.current().of(edits.HPARAMS)
    for name in edited.keys() & (defaults or {}).keys():
        config.setdefault(name, (defaults or {})[name])
    note_connected([name for name, text in edited.items() if set_in_place(config, name, text)])


def note_connected(hparams: Iterable[str]) -> None:
    """These hyperparameters have got the task's values."""
    known = {key for arguments in history for key in arguments.applied}
    keys = (f"{edits.HPARAMS}/{name}" for name in hparams) if edits.current().task else ()
    record({}, [key for key in keys if key not in known])
