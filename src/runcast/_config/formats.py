"""Reads YAML, JSON and TOML into plain data, within limits and without running any of it."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

MAX_BYTES = 256 << 10
MAX_DEPTH = 20
MAX_VALUES = 10_000

TOO_DEEP = f"It is nested over {MAX_DEPTH} levels deep, or contains itself. Flatten it."
TOO_MANY = (
    f"It has over {MAX_VALUES} values, with each alias counted in full. "
    "Give the run's settings a file of their own."
)

_YAML_TAG = "tag:yaml.org,2002:"
# TOML's parser takes time and memory by the square of a dotted key's length.
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){64}""")


def read_config(path: Path) -> tuple[Any, Any]:
    """A file's data, and the same with numbers as they are spelt, so that 1.10 can be a name."""
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ValueError(f"Its name must end in one of {', '.join(_PARSERS)}, to tell its format.")
    text = _read_text(path)
    if not text.strip():  # Valid TOML, but more likely a failed save than a wish for the defaults.
        raise ValueError("It is empty. Give it keys such as 'backends' and 'project'.")
    try:
        return parse(text)
    except RecursionError as error:
        raise ValueError(TOO_DEEP) from error


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(
            f"It is over {MAX_BYTES >> 10} KiB. Give the run's settings a file of their own."
        )
    # It tells UTF-8, -16 and -32 apart, with or without a byte order mark, in any text.
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"Line {line} is not {encoding.upper()}. Save it as UTF-8.") from error


def _parse_json(text: str) -> tuple[Any, Any]:
    try:
        data = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not valid JSON: {error}.") from error
    return data, json.loads(text, parse_int=str, parse_float=str)


def _parse_toml(text: str) -> tuple[Any, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if _LONG_DOTTED_KEY.search(text):
        raise ValueError(TOO_DEEP)
    try:
        return tomllib.loads(text), tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"It is not valid TOML: {error}.") from error


def _parse_yaml(text: str) -> tuple[Any, Any]:
    import yaml

    try:
        _check_yaml_size(yaml.parse(text, yaml.SafeLoader))
        root = yaml.compose(text, yaml.SafeLoader)
        if root is None:
            return None, None
        _check_yaml_keys(root)
        typed, spelt = yaml.SafeLoader(""), yaml.SafeLoader("")
        kinds = ("bool", "int", "float", "timestamp")
        as_text = {_YAML_TAG + kind: yaml.SafeLoader.construct_yaml_str for kind in kinds}
        spelt.yaml_constructors = {**spelt.yaml_constructors, **as_text}
        return typed.construct_document(root), spelt.construct_document(root)
    except yaml.MarkedYAMLError as error:
        # It is not chained, since its message quotes the line, which may hold a credential.
        problem = ", ".join(filter(None, (error.context, error.problem)))
        line = error.problem_mark.line + 1
        raise ValueError(f"It is not valid YAML: {problem} (line {line}).") from None
    except yaml.YAMLError as error:
        raise ValueError(f"It is not valid YAML: {str(error).splitlines()[0]}.") from error


def _check_yaml_size(events: Iterable[Any]) -> None:
    """Count before anything is built, since a few aliases can stand for millions of values."""
    import yaml

    count = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = count - before
        is_alias = isinstance(event, yaml.AliasEvent)
        if isinstance(event, yaml.NodeEvent):
            count += sizes.get(event.anchor, 1) if is_alias else 1
        if len(unclosed) > MAX_DEPTH or (is_alias and event.anchor in dict(unclosed)):
            raise ValueError(TOO_DEEP)
        if count > MAX_VALUES:
            raise ValueError(TOO_MANY)


def _check_yaml_keys(node: Any) -> None:
    if node.id == "mapping":
        without_repeats((key.value, None) for key, _ in node.value if key.id == "scalar")
        for _, value in node.value:
            _check_yaml_keys(value)
    elif node.id == "sequence":
        for item in node.value:
            _check_yaml_keys(item)


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Left alone, the parsers keep the last of two equal keys in silence."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"The key {key!r} is given twice. Remove one.")
        found[key] = value
    return found


_PARSERS: dict[str, Callable[[str], tuple[Any, Any]]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".json": _parse_json,
    ".toml": _parse_toml,
}
