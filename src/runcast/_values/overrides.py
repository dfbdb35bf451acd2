"""Puts a sweep's values into a copy of a config, each in the type of the value that it replaces."""

from __future__ import annotations

import ast
import contextlib
import copy
import enum
import functools
import json
import operator
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from runcast._values.arrays import is_a
from runcast._values.fields import fields_of, with_field
from runcast._values.hparams import to_hparams
from runcast._values.secrets import REDACTED

Path = tuple[Any, ...]

_WORDS: dict[str, bool | None] = {"true": True, "yes": True, "false": False, "no": False}
_WORDS |= dict.fromkeys(("none", "null", ""))


class Overridden(NamedTuple):
    """A config with a sweep's values, and the names that it has no place for."""

    config: Any
    changes: dict[str, Any]
    """The values that were set, nested as in the config."""
    unknown: list[str]


def apply_overrides(
    config: Any, overrides: Mapping[str, Any], are_all_chosen: bool = False
) -> Overridden:
    """A name may spell its path with dots or slashes. The config itself is left as it is.

    Unless `are_all_chosen`, a value that only repeats how its default was recorded is no override.
    """
    original = config
    changes: dict[str, Any] = {}
    unknown = []
    for name, given in _leaves(original, overrides, ""):
        # In the original, so that a value derived from a swept one is not taken for swept itself.
        if (found := _find(original, name)) is None:
            unknown.append(name)
            continue
        path, default = found
        if isinstance(given, str) and REDACTED in given:
            continue
        if not (isinstance(given, str) and given == as_recorded(default)):
            config = _replaced(config, path, value := cast_like(given, default, name))
        elif are_all_chosen:
            value = default
        else:
            continue
        level = changes
        for key in path[:-1]:
            level = level.setdefault(str(key), {})
        level[str(path[-1])] = value
    return Overridden(config, changes, unknown)


def set_in_place(config: Any, name: str, text: str) -> bool:
    """For a config of nested dicts. False if it has no plain value there, or the text fits none."""
    try:
        if (found := _find(config, name)) is None:
            return False
        path, default = found
        json.dumps(default)  # Text cannot stand for a list of objects.
        section = functools.reduce(operator.getitem, path[:-1], config)
        section[path[-1]] = cast_like(text, default, name)
    except (TypeError, ValueError):
        return False
    return True


def as_integer(text: str) -> str:
    """An optimizer's range of numbers gives 32.0 where a parser wants 32."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _leaves(config: Any, values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = f"{prefix}{key}"
        takes_it_whole = (found := _find(config, name)) is not None and found[1] is None
        if isinstance(value, Mapping) and value and not takes_it_whole:
            yield from _leaves(config, value, f"{name}/")
        else:
            yield name, value


def _find(config: Any, name: str) -> tuple[Path, Any] | None:
    fields = fields_of(config, any_object=False) or {}
    for key in sorted(fields.keys(), key=lambda key: -len(str(key))):
        if name == str(key):
            return (key,), _value(fields, key)
        rest = re.fullmatch(rf"{re.escape(str(key))}[./](.+)", name, re.DOTALL)
        if rest and (found := _find(_value(fields, key), rest[1])):
            return (key, *found[0]), found[1]
    return None


def _value(fields: Mapping[Any, Any], key: Any) -> Any:
    try:
        return fields[key]
    except Exception:  # OmegaConf raises for a value that is left to be filled in.
        return None


def as_recorded(default: Any) -> str:
    plain = to_hparams({"value": default}, lambda message: None)["value"]
    if isinstance(plain, (list, dict)):
        return json.dumps(plain, ensure_ascii=False)
    return "" if plain is None else str(plain)


def cast_like(given: Any, default: Any, name: str) -> Any:
    if given is None:
        return None
    if isinstance(default, enum.Enum) and str(given) in type(default).__members__:
        return type(default)[str(given)]
    if isinstance(default, (str, PurePath)) and not isinstance(default, enum.Enum):
        return type(default)(str(given))
    value = parse_literal(given) if isinstance(given, str) else given
    try:
        return _like(default, value)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The sweep gives {name}={given!r}, which is not of type {type(default).__name__} like "
            f"its default, {default!r}. Fix the sweep's values or the default."
        ) from error


def _like(default: Any, value: Any) -> Any:
    if default is None or value is None:
        return value
    if isinstance(default, enum.Enum):
        return type(default)(value)
    if isinstance(default, bool):
        return bool([False, True].index(value))
    if isinstance(default, (int, float)):
        number = value if isinstance(default, int) and isinstance(value, int) else float(value)
        return int(number) if isinstance(default, int) and number % 1 == 0 else number
    if isinstance(default, (list, tuple)) and not isinstance(value, (list, tuple)):
        raise TypeError
    return type(default)(value) if type(default) in (list, tuple, set) else value


def parse_literal(text: str) -> Any:
    if text.strip().lower() in _WORDS:
        return _WORDS[text.strip().lower()]
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _replaced(config: Any, path: Path, value: Any) -> Any:
    if is_a(config, "omegaconf", "DictConfig"):
        config = copy.deepcopy(config)  # Its parts find their interpolations through it.
        section = functools.reduce(operator.getitem, path[:-1], config)
        with sys.modules["omegaconf"].read_write(section):
            section[path[-1]] = value
        return config
    if path[1:]:
        value = _replaced((fields_of(config, any_object=False) or {})[path[0]], path[1:], value)
    return with_field(config, path[0], value)
