"""`runcast show`."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import click

from runcast._cli.chart import chart_of
from runcast._cli.finder import one_run
from runcast._cli.options import json_option, run_argument
from runcast._cli.output import (
    echo,
    print_json,
    print_table,
    print_text,
    size_in_words,
)
from runcast._cli.standing import describe, trackers_in_words
from runcast._errors import printable
from runcast._reading.run import RunData, read
from runcast._values.checks import suggest
from runcast._values.hparams import flatten

_MOST_CHARTS = 3
_MOST_ROWS = 30
_LARGEST_DRAWN = 1e100


@click.command()
@run_argument
@click.option(
    "--metric",
    "charted",
    metavar="KEY",
    multiple=True,
    help="Chart this metric. It can be repeated. By default up to three: those with a goal, then "
    "the losses.",
)
@json_option
def show(run: Path, charted: tuple[str, ...], as_json: bool) -> None:
    """Show one run's results, links, machine load and error."""
    folder, summary = one_run(run)
    data, standing = read(folder.path), describe(folder, summary)
    for key in (key for key in charted if key not in data.metrics):
        message = f"The run has no metric {key!r}. {suggest(key, data.metrics)}"
        raise click.ClickException(message)
    report = {
        **standing,
        "parent": data.parent and {"id": data.parent.id, "step": data.parent.step},
        "hparams": data.hparams,
        "metrics": {key: points[-1][1] for key, points in data.metrics.items()},
        "summary": data.summary,
        "system": {key: _spread(points) for key, points in data.system.items()},
        "error": data.error
        and {k: getattr(data.error, k) for k in ("type", "message", "traceback")},
    }
    if as_json:
        print_json(report)
        return
    _print_labels(report)
    _print_section(["summary", "value"], [[*item] for item in data.summary.items()])
    _print_section(["metric", "last value"], [[*item] for item in report["metrics"].items()])
    _print_section(["hyperparameter", "value"], [[*item] for item in flatten(data.hparams).items()])
    usage = report["system"].items()
    _print_section(
        ["machine", "mean", "peak"], [[k, f"{v['mean']:.3g}", f"{v['peak']:.3g}"] for k, v in usage]
    )
    for key in charted or _main_curves(data):
        _print_chart(key, data.metrics[key])
    if data.error:
        print_text(f"\n{data.error.traceback}")
    elif data.status == "crashed":
        print_text(
            "\nIts process was killed, or its machine went down. `runcast logs` has its output."
        )


def _spread(points: list[tuple[int, float]]) -> dict[str, float]:
    values = [value for _, value in points]
    return {"mean": statistics.fmean(values), "peak": max(values)}


def _print_labels(run: dict[str, Any]) -> None:
    """Not as a table, whose wrapping would break the links."""
    labels = {
        **{field: run[field] for field in ("id", "name", "project", "group")},
        "tags": ", ".join(run["tags"]),
        "parent": run["parent"] and "{id}, up to step {step}".format(**run["parent"]),
        "status": run["status"],
        "step": run["last_step"],
        "folder": f"{run['dir']} ({size_in_words(run['size'])})",
        "trackers": trackers_in_words(run["trackers"]),
        **run["urls"],
    }
    for label, value in labels.items():
        if value not in (None, ""):
            echo(printable(f"{label:<9} {value}"))


def _print_section(header: list[str], rows: list[list[Any]]) -> None:
    if rows:
        echo()
        print_table([header, *rows[:_MOST_ROWS]])
    if len(rows) > _MOST_ROWS:
        echo(f"and {len(rows) - _MOST_ROWS} more, which --json gives")


def _main_curves(data: RunData) -> list[str]:
    def rank(key: str) -> tuple[bool, bool, bool]:
        return (
            f"best/{key}" not in data.summary,
            "loss" not in key.lower(),
            key in ("epoch", "step"),
        )

    curves = (key for key, points in data.metrics.items() if len(points) > 1)
    return sorted(curves, key=rank)[:_MOST_CHARTS]


def _print_chart(key: str, points: list[tuple[int, float]]) -> None:
    finite = [point for point in points if abs(point[1]) < _LARGEST_DRAWN]
    note = f" ({len(points) - len(finite)} values, such as NaN, are not drawn)"
    echo(f"\n{printable(key)}{note if len(finite) < len(points) else ''}")
    if finite:
        echo(chart_of(finite))
