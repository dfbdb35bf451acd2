"""`runcast show` and `runcast logs`, which print what one run has recorded."""

from __future__ import annotations

import json
import math
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from runcast._cli.options import json_option, one_run, run_argument
from runcast._cli.output import (
    INTERRUPTED,
    echo,
    print_json,
    print_table,
    print_text,
    size_in_words,
    terminal_width,
    time_in_words,
)
from runcast._cli.standing import describe, trackers_in_words
from runcast._errors import RuncastError, printable, say, say_once
from runcast._reading.run import RunData, read_folder
from runcast._store.curves import CurveIndex
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._store.journal import read_events
from runcast._store.merging import unrecorded
from runcast._store.outcome import COUNTERS, Result, best_checkpoint, main_result
from runcast._store.summary import RunSummary, summarize
from runcast._store.writer import WriterInfo
from runcast._values.checks import suggest
from runcast._values.hparams import flatten
from runcast._values.text import for_shell
from runcast.events import Console, Event, Failure

_MOST_CHARTS = 3
_MOST_ROWS = 30
_LARGEST_DRAWN = 1e100
_HEIGHT, _WIDEST, _ROOM_FOR_LABELS = 8, 60, 24
_POLL_SECONDS = 1.0
_OF_ERROR = ("type", "message", "traceback")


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
    """Show how one run went. A pipe, and --json, also get the machine's load."""
    folder, summary = one_run(run, takes_urls=True)
    curves, origin = CurveIndex(folder.journal), WriterInfo.read(folder).origin
    data, standing = read_folder(folder, summary, curves, is_lazy=False), describe(folder, summary)
    for key in (key for key in charted if key not in data.metrics):
        raise click.ClickException(f"The run has no metric {key!r}. {suggest(key, data.metrics)}")
    result, best = main_result(curves), best_checkpoint(curves.index)
    program = ["-m", origin.module] if origin.module else [origin.program]
    report = {
        **standing,
        "result": result and result._asdict(),
        "best_checkpoint": best and _fields(best, "location", "step"),
        "seconds": curves.index.seconds,
        "command": origin.program and ["python", *program, *origin.arguments],
        "parent": data.parent and {"id": data.parent.id, "step": data.parent.step},
        "hparams": data.hparams,
        "metrics": {key: points[-1][1] for key, points in data.metrics.items()},
        "summary": data.summary,
        "system": {key: _spread(points) for key, points in data.system.items()},
        "status": data.status,
        "error": data.error and _fields(data.error, *_OF_ERROR),
        "errors": [_fields(error, *_OF_ERROR, "rank", "host", "headline") for error in data.errors],
        "alerts": [_fields(a, "time", "step", "level", "title", "text") for a in data.alerts],
    }
    if as_json:
        print_json(report)
        return
    for index, error in enumerate(data.errors):
        echo(printable(f"{'also' if index or error.attached else 'error':<9} {error.headline}"))
    _print_labels(report, result)
    alerts = [(alert.step, alert.level, alert.title, alert.text) for alert in data.alerts]
    _print_section(["step", "level", "alert", "text"], alerts)
    _print_section(["summary", "value"], list(data.summary.items()))
    _print_section(["metric", "last value"], list(report["metrics"].items()))
    _print_section(["hyperparameter", "value"], list(flatten(data.hparams).items()))
    usage = [(k, f"{v['mean']:.3g}", f"{v['peak']:.3g}") for k, v in report["system"].items()]
    if not terminal_width():
        _print_section(["machine", "mean", "peak"], usage)
    for key in charted or _main_curves(data):
        _print_chart(key, data.metrics[key])
    if data.errors:
        print_text(f"\n{data.errors[0].text}")
    elif data.status == "crashed":
        echo("\nIts process was killed, or its machine went down. `runcast logs` has its output.")


def _fields(event: object, *names: str) -> dict[str, Any]:
    return {name: getattr(event, name) for name in names}


def _spread(points: list[tuple[int, float]]) -> dict[str, float]:
    values = [value for _, value in points]
    return {"mean": statistics.fmean(values), "peak": max(values)}


def _print_labels(run: dict[str, Any], result: Result | None) -> None:
    """Not as a table, whose wrapping would break the links."""
    best = run["best_checkpoint"]
    labels = {
        "status": run["status"],
        "result": result and str(result),
        "best": best and "{location}, of step {step}".format(**best),
        "duration": time_in_words(run["seconds"]),
        "command": run["command"] and " ".join(map(for_shell, run["command"])),
        "step": run["last_step"],
        **{field: run[field] for field in ("id", "name", "project", "group")},
        "tags": ", ".join(run["tags"]),
        "parent": run["parent"] and "{id}, up to step {step}".format(**run["parent"]),
        "folder": f"{run['dir']} ({size_in_words(run['size'])})",
        "trackers": trackers_in_words(run["trackers"]),
        **run["urls"],
    }
    for label, value in labels.items():
        if value not in (None, ""):
            echo(printable(f"{label:<9} {value}"))


def _print_section(header: list[str], rows: list[tuple[Any, ...]]) -> None:
    if rows:
        echo()
        print_table([header, *rows[:_MOST_ROWS]])
    if len(rows) > _MOST_ROWS:
        echo(f"and {len(rows) - _MOST_ROWS} more, which --json gives")


def _main_curves(data: RunData) -> list[str]:
    def rank(key: str) -> tuple[bool, bool]:
        has_goal = f"best/{key}" in data.summary
        return not has_goal, "loss" not in key.lower()

    curves = (key for key, points in data.metrics.items() if points[1:] and key not in COUNTERS)
    return sorted(curves, key=rank)[:_MOST_CHARTS]


def _print_chart(key: str, points: list[tuple[int, float]]) -> None:
    finite = [point for point in points if abs(point[1]) < _LARGEST_DRAWN]
    note = f" ({len(points) - len(finite)} values, such as NaN, are not drawn)"
    echo(f"\n{printable(key)}{note if len(finite) < len(points) else ''}")
    if finite:
        echo(_chart_of(finite))


def _chart_of(points: list[tuple[int, float]]) -> str:
    """The points must be finite. It is drawn in Braille dots, or in stars where there are none."""
    import plotille

    figure = plotille.Figure()
    figure.width = max(10, min(_WIDEST, (terminal_width() or 100) - _ROOM_FOR_LABELS)) // 10 * 10
    figure.height, figure.with_colors, figure.origin, figure.x_label = _HEIGHT, False, False, "step"
    figure.x_ticks_fkt = lambda step, _: f"{step:.0f}"
    figure.y_ticks_fkt = lambda value, _: f"{value:.4g}"
    steps, values = _thinned(sorted(points), 4 * figure.width)
    if steps[0] < steps[-1]:
        figure.set_x_limits(steps[0], steps[-1])
    # plotille's own margins would give a positive loss a negative label.
    low, high = min(values), max(values)
    if low < high < (top := high + (high - low) / (4 * _HEIGHT - 1)) < math.inf:
        figure.set_y_limits(low, top)
    figure.plot(steps, values)
    # The first line would name the vertical axis.
    lines = figure.show().replace("\N{BRAILLE PATTERN BLANK}", " ").splitlines()[1:]
    chart = "\n".join(line.rstrip() for line in lines)
    encoding = sys.stdout.encoding or "utf-8"
    return chart.encode(encoding, "replace").decode(encoding).replace("?", "*")


def _thinned(points: list[tuple[int, float]], parts: int) -> tuple[list[float], list[float]]:
    """The lowest and the highest point of each part, so that no spike is lost."""
    table = np.array(points, float)
    pieces = np.array_split(table, min(parts, len(table)))
    ends = [piece[sorted({piece[:, 1].argmin(), piece[:, 1].argmax()})] for piece in pieces]
    steps, values = np.concatenate(ends).T.tolist()
    return steps, values


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print JSON Lines, with the time of each chunk of output.",
)
def logs(run: Path, follow: bool, as_json: bool) -> None:
    """Print a run's console output and traceback."""
    folder, summary = one_run(run, takes_urls=True)
    has_printed = False
    try:
        for event in _events_of(folder, summary, follow):
            if isinstance(event, Console) or (
                isinstance(event, Failure) and not event.is_in_console
            ):
                has_printed = True
                if as_json:
                    click.echo(json.dumps({"time": event.time, "text": event.text}))
                else:
                    print_text(event.text)
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    if not has_printed:
        say("the run has recorded no output.")


def _events_of(folder: RunFolder, summary: RunSummary | None, follow: bool) -> Iterator[Event]:
    position = 0
    while True:
        try:
            # The summary comes first, so that the lines of a run that ends just now are read.
            if summary is None:
                folder.refresh()
                summary = summarize(folder)
            for event in read_events(folder.journal, position):
                position = event.position
                yield event
            if summary.state == "crashed":
                index = JournalIndex().catch_up(folder.journal)
                yield from unrecorded(folder, WriterInfo.read(folder), index)
            if not follow or summary.state != "running":
                return
        except RuncastError as error:
            cause = error.__cause__
            is_outage = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
            if not (follow and is_outage):
                raise
            say_once(f"{error} Trying again.")
        summary = None
        time.sleep(_POLL_SECONDS)
