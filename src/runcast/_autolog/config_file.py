"""The config that a script has read from a file, with the changes that it has made since.

Projects parse, copy and override their configs in many ways. So no parser is followed: the config
is whichever mapping in the main script's variables has the file's keys.
"""

from __future__ import annotations

import re
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runcast._errors import warn
from runcast._values.hparams import flatten, to_hparams
from runcast._values.overrides import parse_literal

NOTE = "config_note"

_MOST_KEYS = 10_000


def as_used(path: str, written: Mapping[str, Any], words: Sequence[str]) -> dict[str, Any]:
    """The hyperparameters for the file that holds `written`. `words` are the script's arguments."""
    in_file = _dotted(to_hparams(written, warn))
    held = [config for config in _mappings_of_script() if _stands_for(config, in_file)]
    configs = [to_hparams(config, warn) for config in held]
    changed = [config for config in configs if _dotted(config) != in_file]
    # Beside the config as it was read, a script may keep the one with the overrides.
    is_known = bool(configs) and all(config == changed[0] for config in changed)
    used = (changed or configs)[0] if is_known else to_hparams(written, warn)
    values, doubted = _dotted(used), []
    for name, text in _overrides(words):
        # A short name, as in `--lr`, stands for a key only if no other key ends with it.
        keys = [name] if name in values else [key for key in values if key.endswith(f".{name}")]
        if len(keys) == 1 and values[keys[0]] not in (text, parse_literal(text)):
            doubted += keys
    others = [word for word in words if not word.endswith(path)]
    if doubted:
        used = _without(used, doubted)
        used[NOTE] = f"Left out, since the command may have changed them: {', '.join(doubted)}"
    elif not is_known and (others[1:] or changed):
        used[NOTE] = f"The values are those in {path}. The script may have changed them."
    return used


def _mappings_of_script() -> Iterator[dict[Any, Any]]:
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    main = vars(sys.modules["__main__"])
    for scope in (*(frame.f_locals for frame, _ in frames if frame.f_globals is main), main):
        yield from (value for value in list(scope.values()) if issubclass(type(value), dict))


def _stands_for(mapping: dict[Any, Any], in_file: Mapping[str, Any]) -> bool:
    """Whether it has most of the file's keys. Only the first level is read, as it may be data."""
    keys = set(map(str, mapping)) if len(mapping) <= _MOST_KEYS else set()
    has = [key for key in in_file if key in keys or key.partition(".")[0] in keys]
    return 2 * len(has) > len(in_file)


def _overrides(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each `name=value`, `--name=value` and `--name value`."""
    for word, following in zip(words, [*words[1:], "--"], strict=True):
        if found := re.fullmatch(r"-*([\w.-]+)=(.*)", word, re.DOTALL):
            yield found[1].replace("-", "_"), found[2]
        elif word.startswith("--"):
            yield word[2:].replace("-", "_"), "true" if following.startswith("--") else following


def _dotted(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("/", "."): value for key, value in flatten(config).items()}


def _without(config: Mapping[str, Any], keys: Sequence[str], above: str = "") -> dict[str, Any]:
    return {
        key: _without(value, keys, f"{above}{key}.") if isinstance(value, dict) else value
        for key, value in config.items()
        if f"{above}{key}" not in keys
    }
