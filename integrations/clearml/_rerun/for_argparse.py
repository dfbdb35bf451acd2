"""argparse: the section `Args`, under each argument's `dest`."""

from __future__ import annotations

import argparse
import contextlib
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from runcast._errors import say_once
from runcast._hooks.patches import Call, Patches
from runcast._origin import command
from runcast._values.overrides import as_integer, cast_like, parse_literal
from runcast.integrations.clearml._rerun import edits, parsed

_LISTS = ("*", "+", argparse.REMAINDER)
_APPEND = type(argparse.ArgumentParser("").add_argument("-a", action="append"))


def watch(patches: Patches) -> None:
    patches.after_argparse(_edit_and_record)
    patches.around(argparse.ArgumentParser, "parse_known_args", _requiring_no_edited_argument)


def has_seen_all() -> bool:
    """Whether the script has parsed, and cannot have done so before it imported runcast."""
    return any(map(_is_plain, command.namespaces)) and not command.launcher()


def values_of(unordered: list[Any]) -> dict[str, Any]:
    """The last parse that was seen wins. Those of an unknown order count only where they agree."""
    found: defaultdict[str, list[Any]] = defaultdict(list)
    for namespace in filter(_is_plain, unordered):
        for name, value in _values(namespace).items():
            found[name].append(value)
    values = {name: each[0] for name, each in found.items() if len(set(map(repr, each))) == 1}
    for namespace in filter(_is_plain, list(command.namespaces)):
        values.update(_values(namespace))
    return values


@contextlib.contextmanager
def _requiring_no_edited_argument(call: Call) -> Iterator[None]:
    """A task from `clearml-task` has its arguments in `Args`, and none on the command line."""
    given = edits.current().of(edits.ARGUMENTS)
    supplied = [a for a in _actions(call.args[0], None) if a.required and a.dest in given]
    for action in supplied:
        action.required = False
    try:
        yield
    finally:
        for action in supplied:
            action.required = True


def _edit_and_record(parser: argparse.ArgumentParser, namespace: Any) -> None:
    current, applied = edits.current(), []
    if not (current.are_for_this_program and _is_plain(parser) and _is_plain(namespace)):
        return
    actions = {action.dest: action for action in _actions(parser, namespace)}
    for name, text, key in current.for_parsed(edits.ARGUMENTS, _values(namespace)):
        # Another subcommand would have other arguments.
        if (action := actions.get(name)) is None or action.nargs != argparse.PARSER:
            try:
                setattr(namespace, name, _convert(action, text, getattr(namespace, name), name))
            except (argparse.ArgumentTypeError, TypeError, ValueError) as error:
                parser.error(f"the task's {key}={text!r} cannot be used: {error}")
            applied.append(key)
    if current.files:
        for name, value in _values(namespace).items():
            setattr(namespace, name, current.edited_path(value))
    parsed.record(_values(namespace), applied)


def _is_plain(parser_or_namespace: object) -> bool:
    """jsonargparse and Hydra build on argparse, and have modules of their own here."""
    kinds = type(parser_or_namespace).__mro__
    is_hydras = "hydra_help" in getattr(parser_or_namespace, "__dict__", ())
    return not (is_hydras or any(kind.__module__.startswith("jsonargparse") for kind in kinds))


def _values(namespace: Any) -> dict[str, Any]:
    """Less the function that a subcommand sets as a default."""
    return {name: value for name, value in vars(namespace).items() if not callable(value)}


def _actions(parser: argparse.ArgumentParser, namespace: Any) -> Iterator[argparse.Action]:
    """The chosen subcommand's come last. argparse has no public list of them."""
    if not hasattr(parser, "_actions"):
        say_once("this argparse has no _actions, so an edit takes the type of the parsed value.")
    for action in getattr(parser, "_actions", ()):
        yield action
        if action.nargs == argparse.PARSER and isinstance(action.choices, dict):
            chosen = action.choices.get(getattr(namespace, action.dest, ""))
            for subparser in [chosen] if chosen else action.choices.values():
                yield from _actions(subparser, namespace)


def _convert(action: argparse.Action | None, text: str, value: Any, name: str) -> Any:
    literal = parse_literal(text)
    if not action or action.nargs == 0 or (isinstance(literal, dict) and action.type is not str):
        return cast_like(text, value, name)
    if literal is None and action.default is None and text.lower() not in (action.choices or ()):
        return None
    is_list = action.nargs in _LISTS or isinstance(action.nargs, int)
    if is_list or isinstance(action, _APPEND):
        items = literal if isinstance(literal, (list, tuple)) else shlex.split(text)
        sample = next(iter(value or ()), None)
        return [_convert_one(action, str(item), sample, name) for item in items]
    if isinstance(value, (list, tuple)) and isinstance(literal, (list, tuple)):
        return cast_like(text, value, name)  # Its `type` has made the list, from other text.
    return _convert_one(action, text, value, name)


def _convert_one(action: argparse.Action, text: str, value: Any, name: str) -> Any:
    converted: Any
    if action.type is bool:
        converted = cast_like(text, False, name)
    elif callable(action.type):
        converted = action.type(as_integer(text) if action.type is int else text)
    else:
        converted = text if value is None else cast_like(text, value, name)
    if action.choices is not None and converted not in action.choices:
        raise ValueError(f"choose from {', '.join(map(str, action.choices))}")
    return converted
