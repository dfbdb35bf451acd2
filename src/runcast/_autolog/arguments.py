"""Records what argparse parses as hyperparameters, with the config file that it names."""

from __future__ import annotations

import argparse
import contextlib
import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runcast._autolog import config_file
from runcast._autolog.capture import Capture
from runcast._config.formats import read_config
from runcast._errors import warn
from runcast._origin.command import agents
from runcast._run.run import Run
from runcast._values.hparams import to_hparams


def watch(capture: Capture) -> None:
    settings, seen = capture.state.settings, set[str]()
    if "arguments" not in settings.capture:
        return

    def log_config(path: str, written: Mapping[str, Any], words: list[str], run: Run) -> None:
        if not capture.has_suite:
            with capture.patches.guarding(f"the config in {path}"):
                run.log_hparams(config_file.as_used(path, written, words))

    def record(namespace: object) -> None:
        # Converted now, since scripts go on to change the namespace.
        if values := to_hparams(namespace, warn):
            capture.hold(lambda run: run.log_hparams(values))
        paths = agents().config_paths(values, settings.config_files)
        for path in paths if "configs" in settings.capture else ():
            with contextlib.suppress(OSError, ValueError):  # Not every config is plain data.
                if path not in seen and isinstance(written := read_config(Path(path))[0], dict):
                    seen.add(path)
                    capture.hold(functools.partial(log_config, path, written, sys.argv[1:]))

    capture.patches.after_argparse(lambda parser, namespace: record(namespace))
    with capture.patches.guarding("the arguments that were parsed before"):
        for value in list(vars(sys.modules["__main__"]).values()):
            if issubclass(type(value), argparse.Namespace):
                record(value)
