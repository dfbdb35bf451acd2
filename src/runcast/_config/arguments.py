"""Turns a mapping or a configuration file into a `Run`'s arguments.

The caller's mapping is left as it was, and no backend is loaded that it does not name.
"""

from __future__ import annotations

import inspect
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from runcast._config import formats
from runcast._values.checks import suggest

Config = Mapping[str, Any] | str | os.PathLike[str]
BackendFinder = Callable[[str], type]
_R = TypeVar("_R")

_TEXTS = ("project", "name", "id", "dir", "group", "fork_from", "mirror")
_CHOICES = ("delivery", "on_error")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_NUMBERS = {"close_timeout": float, "rank": int, "fork_step": int}


def build_run(
    kind: Callable[..., _R],
    config: Config,
    section: str | None,
    overrides: Mapping[str, Any],
    backend_class: BackendFinder,
) -> _R:
    known = inspect.signature(kind).parameters
    if not isinstance(config, (Mapping, str, os.PathLike)):
        raise TypeError(f"Give a mapping or the path of a file, not {type(config).__name__}.")
    is_mapping = isinstance(config, Mapping)
    try:
        if isinstance(config, Mapping):
            data = spelt = _plain(_section(config, section), 1, itertools.count(1))
        else:
            whole, whole_spelt = formats.read_config(Path(config).expanduser())
            data = _section(_plain(whole, 1, itertools.count(1)), section)
            spelt = _section(whole_spelt, section)
        given = {key: value for key, value in overrides.items() if value is not None}
        arguments = _arguments(data, spelt, known)
        if "backends" in arguments:
            arguments["backends"] = _backends(arguments["backends"], backend_class)
        return kind(**{**arguments, **_only(known, given)})
    except (ValueError, TypeError) as error:
        raise ValueError(f"{'The configuration' if is_mapping else config}: {error}") from error


def _section(data: Any, section: str | None) -> Mapping[Any, Any]:
    for name in section.split(".") if section else ():
        level = _respelt(_mapping(data).items(), [name])
        if name not in level:
            raise ValueError(f"There is no section {name!r}. {suggest(name, level)}")
        data = level[name]
    return _mapping(data)


def _mapping(data: Any) -> Mapping[Any, Any]:
    if not isinstance(data, Mapping):
        found = "nothing" if data is None else f"a {type(data).__name__}"
        raise ValueError(f"It holds {found}, where keys such as 'backends' and 'project' belong.")
    return data


def _plain(value: Any, depth: int, count: Iterator[int]) -> Any:
    """A copy in dicts and lists, also of OmegaConf's and yacs's containers."""
    if next(count) > formats.MAX_VALUES:
        raise ValueError(formats.TOO_MANY)
    if isinstance(value, (str, bytes)) or not isinstance(value, (Mapping, Sequence)):
        return value
    if depth > formats.MAX_DEPTH:
        raise ValueError(formats.TOO_DEEP)
    if isinstance(value, Mapping):
        return {key: _plain(value[key], depth + 1, count) for key in value}
    return [_plain(item, depth + 1, count) for item in value]


def _arguments(
    data: Mapping[Any, Any], spelt: Mapping[Any, Any], known: Collection[str]
) -> dict[str, Any]:
    typed = _only(known, _respelt(data.items(), known))
    texts = _respelt(spelt.items(), known)
    arguments = {key: value for key, value in typed.items() if value is not None}
    for key, value in arguments.items():
        if key in _TEXTS:
            arguments[key] = _text(key, texts[key])
        elif key in _CHOICES:
            arguments[key] = _text(key, texts[key]).strip().lower()
        elif key == "tags":
            tags = texts[key] if isinstance(value, list) else [texts[key]]
            arguments[key] = [_text("Each tag", tag) for tag in tags]
        elif key == "disabled" and isinstance(value, str):  # As templates give it.
            arguments[key] = _FLAGS.get(value.strip().lower(), value)
        elif key in _NUMBERS:
            arguments[key] = _number(key, value)
    return arguments


def _only(known: Collection[str], given: dict[str, Any]) -> dict[str, Any]:
    for key in given:
        if key not in known:
            raise ValueError(f"There is no key {key!r}. {suggest(key.lower(), known)}")
    return given


def _text(what: str, value: Any) -> str:
    if value is None or isinstance(value, (dict, list)):
        raise ValueError(f"{what} must be one piece of text. Put it in quotes.")
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _number(key: str, value: Any) -> Any:
    """Templates put numbers in quotes, and YAML reads 1e3 as text."""
    try:
        return _NUMBERS[key](str(value))
    except ValueError as error:
        raise ValueError(f"{key} must be a number, not {value!r}.") from error


def _backends(value: Any, backend_class: BackendFinder) -> Any:
    """A list may mix bare names with names that have options. `false` switches one off."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        entries = [item if isinstance(item, dict) else {item: None} for item in value]
    elif isinstance(value, dict):
        entries = [value]
    elif isinstance(value, (bool, int, float)):
        raise ValueError(f"backends must name trackers, not be {value}. Give [] for none.")
    else:
        return value
    pairs = [(str(name).lower(), options) for entry in entries for name, options in entry.items()]
    named = _respelt(pairs, ())
    wanted = {name: given for name, given in named.items() if given is not False}
    return {name: _options(name, backend_class(name), given) for name, given in wanted.items()}


def _options(backend: str, kind: type, given: Any) -> dict[str, Any]:
    known = inspect.signature(kind).parameters
    if given is None or given is True:
        return {}
    if not isinstance(given, dict):
        raise ValueError(f"Give {backend} a mapping of its options, or true or false.")
    return _respelt(given.items(), known)


def _respelt(pairs: Iterable[tuple[Any, Any]], known: Iterable[str]) -> dict[str, Any]:
    """A key that differs from a known one only by letter case or hyphens takes its spelling."""
    spellings = {_folded(name): name for name in known}
    return formats.without_repeats((spellings.get(_folded(str(k)), str(k)), v) for k, v in pairs)


def _folded(key: str) -> str:
    return key.strip().lower().replace("-", "_")
