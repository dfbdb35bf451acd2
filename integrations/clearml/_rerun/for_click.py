"""click: the section `Args`. In a group, each name begins with its command's."""

from __future__ import annotations

import sys
from typing import Any

from runcast._hooks.patches import Call, Patches
from runcast._values.overrides import as_integer, parse_literal
from runcast.integrations.clearml._rerun import edits, parsed


def watch(patches: Patches) -> None:
    patches.on_import("click", lambda click: patches.after(click.Command, "parse_args", _edit))


def values_of(contexts: list[Any]) -> dict[str, Any]:
    return {name: value for context in contexts for name, value in _values(context).items()}


def _edit(call: Call) -> None:
    import click

    context, current, applied = call.named()["ctx"], edits.current(), []
    if not current.are_for_this_program:
        return
    parameters = {_name(context, p.name): p for p in context.command.params}
    for name, text, key in current.for_parsed(edits.ARGUMENTS, _values(context)):
        parameter, literal = parameters[name], parse_literal(text)
        given = as_integer(text) if isinstance(parameter.type, click.types.IntParamType) else text
        if parameter.multiple or parameter.nargs != 1:
            given = literal if isinstance(literal, (list, tuple)) else text.split()  # type: ignore[assignment]
        try:
            value = parameter.process_value(context, given) if text else None
        except click.ClickException as error:
            sys.exit(f"Error: the task's {key}={text!r} cannot be used: {error.message}")
        context.params[parameter.name] = value
        applied.append(key)
    context.params.update({name: current.edited_path(v) for name, v in context.params.items()})
    parsed.record(_values(context), applied)


def _values(context: Any) -> dict[str, Any]:
    module = getattr(context.command.callback, "__module__", None) or ""
    if module.startswith("runcast."):
        return {}
    return {_name(context, name): value for name, value in context.params.items()}


def _name(context: Any, parameter: str) -> str:
    is_in_group = context.parent is not None or hasattr(context.command, "commands")
    return f"{context.command.name}/{parameter}" if is_in_group else parameter
