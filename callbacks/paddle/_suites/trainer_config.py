"""PaddleFormers and PaddleNLP: the parser, which may be used before the trainer is imported."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import ModuleType

from runcast.callbacks.paddle._suites.base import Call, Suite, edit_config


def watch(suite: Suite, module: ModuleType) -> None:
    @contextlib.contextmanager
    def parsing(call: Call) -> Iterator[None]:
        config, parser = call.named()["args"], call.args[0]
        edit_config(config, {action.dest: action.default for action in parser._actions})
        suite.configure(config, config.get("run_name"))
        yield

    # The command lines give it their YAML file, with the overrides. The rest goes through argparse.
    suite.patches.around(module.PdArgumentParser, "parse_dict", parsing)
