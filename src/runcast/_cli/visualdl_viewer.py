"""VisualDL's viewer as `runcast view` starts it, with two faults of release 2.5.3 corrected."""

from __future__ import annotations

import functools
import runpy

from runcast._hooks.patches import Call, Patches


def correct(patches: Patches) -> None:
    """A release that lacks one of these names loses only that correction."""
    with patches.guarding("in English"):
        from werkzeug.datastructures import LanguageAccept

        # It answers 500 to a browser that asks for neither English nor Chinese.
        best_match = functools.partialmethod(LanguageAccept.best_match, default="en")
        patches.replace(LanguageAccept, "best_match", best_match)
    with patches.guarding("the trials' names"):
        from visualdl.server import lib

        patches.after(lib, "get_hparam_list", _name_trials)


def _name_trials(call: Call) -> None:
    """Its table of hyperparameters shows the start of each run's path, which all runs share."""
    names = call.args[0].tags2name
    call.result = [{**row, "name": names.get(row["name"], row["name"])} for row in call.result]


if __name__ == "__main__":
    correct(Patches("VisualDL"))
    runpy.run_module("visualdl.server.app", run_name="__main__")
