"""`runcast ls`."""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any

import click

from runcast._cli.compare import Comparison
from runcast._cli.finder import Finder
from runcast._cli.options import folders_argument, json_option
from runcast._cli.output import print_json, print_table, size_in_words
from runcast._cli.standing import Found, describe_jobs, trackers_in_words
from runcast._store.folder import RunFolder
from runcast._values.checks import suggest
from runcast.events import Goal

Row = dict[str, Any]


@click.command()
@folders_argument
@click.option("--group", help="List only the runs of this group.")
@click.option(
    "--tag",
    "tags",
    metavar="TAG",
    multiple=True,
    help="List only the runs that have this tag. It can be repeated.",
)
@click.option(
    "--best",
    metavar="KEY",
    help="Rank the runs by this metric's best value, and show the hyperparameters that differ.",
)
@click.option(
    "--metric",
    "metrics",
    metavar="KEY",
    multiple=True,
    help="Show this metric's last value, or with --best its value at the best step, if it had one "
    "by then. It can be repeated. Without --best, the first one ranks the runs.",
)
@click.option(
    "--mode",
    type=click.Choice(["min", "max"], case_sensitive=False),
    help="Whether the lowest or the highest value is best. By default the runs' own goal for "
    "--best, and min for --metric.",
)
@json_option
def ls(
    folders: tuple[Path, ...],
    group: str | None,
    tags: tuple[str, ...],
    best: str | None,
    metrics: tuple[str, ...],
    mode: Goal | None,
    as_json: bool,
) -> None:
    """List runs, or rank them by a metric.

    The list shows each run's status, last step and size, and what each tracker is missing.
    """
    finder = Finder(folders)
    found, runs = describe_jobs(_filtered(finder.runs(), group, tags))
    if is_ranked := best is not None or metrics:
        runs = _ranked(runs, [folder for folder, _ in found], best, metrics, mode)
    if as_json:
        print_json(runs)
    elif runs:
        rows = [_trial(run, best) if is_ranked else _listing(run) for run in runs]
        table: list[list[object]] = [
            [name for name, _ in rows[0]],
            *([value for _, value in row] for row in rows),
        ]
        spare = ("group", "tags", "project", "name", "size")
        print_table(table, ("name", "status") if is_ranked else spare)
    sys.exit(finder.exit_code)


def _filtered(found: Found, group: str | None, tags: tuple[str, ...]) -> Found:
    groups = {summary.info.group for _, summary in found}
    if group not in (None, *groups):
        message = f"There is no group {group!r}. {suggest(group or '', filter(None, groups))}"
        raise click.ClickException(message)
    found = [run for run in found if group in (None, run[1].info.group)]
    for tag in tags:
        known = {known for _, summary in found for known in summary.info.tags}
        if tag not in known:
            raise click.ClickException(f"No run has the tag {tag!r}. {suggest(tag, known)}")
        found = [run for run in found if tag in run[1].info.tags]
    return found


def _ranked(
    runs: list[Row],
    folders: list[RunFolder],
    best: str | None,
    metrics: tuple[str, ...],
    mode: Goal | None,
) -> list[Row]:
    comparison = Comparison(folders, [*metrics, *([] if best is None else [best])])
    if best is None:
        goal, values = mode or "min", comparison.at_the_end(metrics)
    else:
        goal = mode or comparison.goal_of(best)
        values = comparison.at_the_best(best, goal, [key for key in metrics if key != best])
    parts = zip(runs, values, comparison.differing_hparams(), strict=True)
    runs = [{**run, **value, "hparams": hparams} for run, value, hparams in parts]
    sign = 1 if goal == "min" else -1
    return sorted(runs, key=lambda run: math.inf if run["value"] is None else sign * run["value"])


def _listing(run: Row) -> list[tuple[str, object]]:
    return [
        *((field, run[field]) for field in ("project", "id", "name", "group", "status")),
        ("step", run["last_step"]),
        ("trackers", trackers_in_words(run["trackers"])),
        ("size", size_in_words(run["size"])),
        ("tags", ", ".join(run["tags"])),
    ]


def _trial(run: Row, best: str | None) -> list[tuple[str, object]]:
    labels = [(field, run[field]) for field in ("id", "name", "status")]
    at_best = [] if best is None else [(f"best {best}", run["value"]), ("step", run["best_step"])]
    return [*labels, *at_best, *run["metrics"].items(), *run["hparams"].items()]
