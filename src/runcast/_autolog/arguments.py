"""Records what argparse parses as hyperparameters."""

from __future__ import annotations

import argparse
import sys

from runcast._autolog.capture import Capture
from runcast._errors import warn
from runcast._values.hparams import to_hparams


def watch(capture: Capture) -> None:
    if "arguments" not in capture.state.settings.capture:
        return

    def record(namespace: object) -> None:
        # Converted now, since scripts go on to change the namespace.
        if values := to_hparams(namespace, warn):
            capture.hold(lambda run: run.log_hparams(values))

    capture.patches.after_argparse(lambda parser, namespace: record(namespace))
    with capture.patches.guarding("the arguments that were parsed before"):
        for value in list(vars(sys.modules["__main__"]).values()):
            if issubclass(type(value), argparse.Namespace):
                record(value)
