"""All the parsers at once: wraps them, and gives a run what they have parsed."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Sequence
from typing import Any

from runcast._hooks.patches import Patches
from runcast._origin.packages import is_users_file
from runcast.events import Arguments
from runcast.integrations.clearml._rerun import (
    edits,
    for_argparse,
    for_click,
    for_hydra,
    for_jsonargparse,
    parsed,
)


@functools.cache
def watch() -> None:
    """For the rest of the process."""
    patches = Patches("runcast")
    for parser in (for_argparse, for_click, for_hydra, for_jsonargparse):
        parser.watch(patches)


class ArgumentFeed:
    """Owns one session's place in what the process has parsed. Use it under the run's lock."""

    def __init__(self, config_globs: Sequence[str] | None) -> None:
        """With None, no file is recorded."""
        self._taken, self._globs = 0, config_globs

    def first(self) -> list[Arguments]:
        """As the run opens. Most scripts have parsed by then, with nothing watching."""
        found = self.new()
        if of_hydra := for_hydra.find():
            return [*found, of_hydra]
        # A notebook's kernel, pytest and the like have arguments of their own.
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        if is_users_file(script) and not any(arguments.values for arguments in found):
            found += self._with_configs(parsed.describe(edits.ARGUMENTS, _parsed_unwatched()))
        return found

    def new(self) -> list[Arguments]:
        taken, self._taken = self._taken, len(parsed.history)
        unseen = parsed.history[taken : self._taken]
        return [one for new in unseen for one in self._with_configs(new)]

    def _with_configs(self, arguments: Arguments) -> list[Arguments]:
        files = [] if self._globs is None else [parsed.config_files(arguments, self._globs)]
        return [one for one in (arguments, *files) if one.values or one.configs or one.applied]


def _parsed_unwatched() -> dict[str, Any]:
    clis, legacy_clis, contexts, namespaces = _instances_of(
        "lightning.pytorch.cli:LightningCLI",
        "pytorch_lightning.cli:LightningCLI",
        "click:Context",
        "" if for_argparse.has_seen_all() else "argparse:Namespace",
    )
    of_cli = for_jsonargparse.values_of(clis + legacy_clis)
    return of_cli or {**for_argparse.values_of(namespaces), **for_click.values_of(contexts)}


def _instances_of(*names: str) -> list[list[Any]]:
    """Of each `module:class` that is loaded, in one pass of the collector, which changes nothing.

    No parser keeps its result where it could be asked for, and click does only for one thread.
    Reading the frames' variables instead would keep all of them alive, the model included.
    """
    paths = (name.partition(":") for name in names)
    wanted: list[Any] = [getattr(sys.modules.get(module), name, ()) for module, _, name in paths]
    kinds = [kind for kind in wanted if kind]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    found = gc.get_referrers(*kinds) if kinds else []
    return [[one for one in found if issubclass(type(one), kind)] for kind in wanted]
