"""VisualDL's viewer as `runcast view` starts it, with two faults of release 2.5.3 corrected."""

from __future__ import annotations

import functools
import runpy
from typing import Any


def _default_to_english() -> None:
    """It answers 500 to a browser that asks for neither English nor Chinese."""
    from werkzeug.datastructures import LanguageAccept

    best_match = functools.partialmethod(LanguageAccept.best_match, default="en")
    LanguageAccept.best_match = best_match  # type: ignore[method-assign, assignment]


def _name_trials() -> None:
    """Its table of hyperparameters shows the start of each run's path, which all runs share."""
    from visualdl.server import lib

    by_path = lib.get_hparam_list

    def by_name(reader: Any) -> list[dict[str, Any]]:
        trials = by_path(reader)
        return [{**row, "name": reader.tags2name.get(row["name"], row["name"])} for row in trials]

    lib.get_hparam_list = by_name


if __name__ == "__main__":
    _default_to_english()
    _name_trials()
    runpy.run_module("visualdl.server.app", run_name="__main__")
