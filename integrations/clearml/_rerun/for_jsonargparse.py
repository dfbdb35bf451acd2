"""jsonargparse, and so LightningCLI: the section `Args`, with names such as `fit.model.lr`."""

from __future__ import annotations

import sys
from typing import Any

from runcast._hooks.patches import Call, Patches
from runcast._values.overrides import as_integer
from runcast.integrations.clearml._rerun import edits, parsed
from runcast.integrations.clearml._rerun.instances import instances_of

_CLIS = ("lightning.pytorch.cli", "pytorch_lightning.cli")
_FIXED = ("subcommand", "config")
"""These decide which other arguments there are."""


def watch(patches: Patches) -> None:
    def wrap(module: Any) -> None:
        patches.after(module.ArgumentParser, "parse_args", _edit, family="jsonargparse")

    patches.on_import("jsonargparse", wrap)


def find() -> dict[str, Any]:
    kinds = (getattr(sys.modules.get(module), "LightningCLI", None) for module in _CLIS)
    configs = [vars(cli).get("config") for kind in kinds for cli in instances_of(kind)]
    return _values(configs[-1]) if configs and configs[-1] else {}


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
