"""jsonargparse, and so LightningCLI: the section `Args`, with names such as `fit.model.lr`."""

from __future__ import annotations

import sys
from typing import Any

from runcast._hooks.patches import Call, Patches
from runcast._values.overrides import as_integer
from runcast.integrations.clearml._rerun import edits, parsed

_FIXED = ("subcommand", "config")
"""These decide which other arguments there are."""


def watch(patches: Patches) -> None:
    def wrap(module: Any) -> None:
        patches.after(module.ArgumentParser, "parse_args", _edit, family="jsonargparse")

    patches.on_import("jsonargparse", wrap)


def values_of(lightning_clis: list[Any]) -> dict[str, Any]:
    config = vars(lightning_clis[-1]).get("config") if lightning_clis else None
    return _values(config) if config else {}


def _edit(call: Call) -> None:
    """It parses again with more flags, so that types are checked and linked arguments follow."""
    current, flags, applied = edits.current(), [], []
    if not current.are_for_this_program:
        return
    values = _values(call.result)
    prefix = f"{values['subcommand']}." if values.get("subcommand") else ""
    for name, text, key in current.for_parsed(edits.ARGUMENTS, values):
        if name.startswith(prefix) and (flag := name.removeprefix(prefix)) not in _FIXED:
            given = as_integer(text) if type(values[name]) is int else text
            flags.append(f"--{flag}={given or 'null'}")
            applied.append(key)
    if flags:
        # Its signature may be a wrapper's, with `*args`.
        arguments = call.args[1] if len(call.args) > 1 else call.kwargs.get("args")
        call.replace("args", [*(sys.argv[1:] if arguments is None else arguments), *flags])
        try:
            call.result = call.function(*call.args, **call.kwargs)
        except Exception as error:  # With `exit_on_error` it has exited by itself.
            sys.exit(f"error: the task's {', '.join(applied)} cannot be used: {error}")
    parsed.record(_values(call.result), applied)


def _values(config: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        return getattr(value, "relative", value)  # A path, as the user wrote it.

    return {name: plain(value) for name, value in config.items() if "__" not in name}
