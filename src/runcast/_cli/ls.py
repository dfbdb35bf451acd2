"""`runcast ls`."""

from __future__ import annotations

import json
import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from runcast._cli.cleaning import is_named
from runcast._cli.options import Finder, folders_argument, json_option, repeated_option
from runcast._cli.output import print_json, print_table, size_in_words, terminal_width
from runcast._cli.overview import print_overview
from runcast._cli.standing import Found, describe_jobs, status_in_words, trackers_in_words
from runcast._errors import say
from runcast._store.curves import CurveIndex, Points
from runcast._store.folder import RunFolder
from runcast._store.index import JournalIndex
from runcast._values.checks import suggest
from runcast._values.hparams import flatten
from runcast.events import Goal

Row = dict[str, Any]


@click.command()
@folders_argument
@click.option("--group", help="List only the runs of this group.")
@repeated_option("--tag", "tags", metavar="TAG", help="List only the runs that have this tag.")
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
@repeated_option(
    "--over",
    metavar="NAME",
    help="Group the runs that differ only in this hyperparameter, and show the mean and the "
    "standard deviation of those that have finished.",
)
@json_option
def ls(
    folders: tuple[Path, ...],
    group: str | None,
    tags: tuple[str, ...],
    best: str | None,
    metrics: tuple[str, ...],
    mode: Goal | None,
    over: tuple[str, ...],
    as_json: bool,
) -> None:
    """List runs, or rank them by a metric.

    A terminal gets each run's name, status, step, age and main result, and the trackers that lack
    something. A pipe gets its id, labels and size, and how each tracker stands.
    """
    finder = Finder(folders, takes_urls=True)
    found, runs = describe_jobs(_filtered(finder.runs(), group, tags))
    if is_ranked := best is not None or metrics:
        runs = _ranked(runs, [folder for folder, _ in found], best, metrics, mode, over)
    elif over:
        raise click.UsageError("--over needs --best or --metric, to say what is averaged.")
    if as_json:
        print_json(runs)
    elif runs and not is_ranked and (room := terminal_width()):
        print_overview([folder for folder, _ in found], runs, room)
    elif runs:
        if over:
            rows = [_group(run, best) for run in runs]
        else:
            rows = [_trial(run, best) if is_ranked else _listing(run) for run in runs]
        header, body = [name for name, _ in rows[0]], ([value for _, value in row] for row in rows)
        print_table([header, *body], ("id" if _are_named_apart(runs) else "name", "status"))
    sys.exit(finder.exit_code)


def _are_named_apart(runs: list[Row]) -> bool:
    return len({run.get("name") for run in runs} - {None}) == len(runs)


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
    over: tuple[str, ...],
) -> list[Row]:
    comparison = _Comparison(folders, [*metrics, *([] if best is None else [best])])
    if best is None:
        goal, values = mode or "min", comparison.at_the_end(metrics)
    else:
        goal = mode or comparison.goal_of(best)
        values = comparison.at_the_best(best, goal, [key for key in metrics if key != best])
    parts = zip(runs, values, comparison.differing_hparams(), strict=True)
    runs = [{**run, **value, "hparams": hparams} for run, value, hparams in parts]
    runs = _grouped(runs, over) if over else runs
    sign = 1 if goal == "min" else -1
    return sorted(runs, key=lambda run: math.inf if run["value"] is None else sign * run["value"])


def _grouped(runs: list[Row], over: tuple[str, ...]) -> list[Row]:
    """A run that has not finished, or has no value, is counted apart."""
    differing = list(runs[0]["hparams"])
    for name in (name for name in over if not any(is_named(key, name) for key in differing)):
        message = f"The runs do not differ in {name!r}. {suggest(name, differing)}"
        raise click.ClickException(message)
    kept = [key for key in differing if not any(is_named(key, name) for name in over)]
    groups = defaultdict[str, list[Row]](list)
    for run in runs:
        groups[json.dumps([run["project"], *(run["hparams"][key] for key in kept)])].append(run)
    rows = []
    for group in groups.values():
        counted = [run for run in group if run["status"] == "finished" and run["value"] is not None]
        left_out = (run["status"] for run in group if run not in counted)
        _tell_of_repeats(counted, over)
        rows.append(
            {
                **_spread([run["value"] for run in counted]),
                "left_out": Counter(why.replace("finished", "with no value") for why in left_out),
                "metrics": {
                    key: _spread([run["metrics"][key] for run in counted])
                    for key in group[0]["metrics"]
                },
                "project": group[0]["project"],
                "hparams": {key: group[0]["hparams"][key] for key in kept},
                "ids": [run["id"] for run in group],
            }
        )
    return rows


def _spread(found: list[float | None]) -> Row:
    values = [value for value in found if value is not None]
    return {
        "value": statistics.fmean(values) if values else None,
        "std": statistics.stdev(values) if values[1:] else None,
        "count": len(values),
    }


def _tell_of_repeats(runs: list[Row], over: tuple[str, ...]) -> None:
    """A copy or a fork has its parent's seed. Only the user knows which of the two should count."""
    ids = defaultdict[str, list[str]](list)
    for run in runs:
        ids[json.dumps(run["hparams"])].append(run["id"])
    for same in (same for same in ids.values() if same[1:]):
        say(
            f"runs {', '.join(same)} have the same {' and '.join(over)}, and each counts. If one "
            "is a copy, delete it, or choose the runs with --tag."
        )


def _group(group: Row, best: str | None) -> list[tuple[str, object]]:
    left_out = ", ".join(f"{count} {why}" for why, count in group["left_out"].items())
    (title, _), *others = [(f"best {best}", group)] * bool(best) + list(group["metrics"].items())
    figures = [(f"mean {title}", group["value"]), ("std", group["std"]), ("runs", group["count"])]
    for key, spread in others:
        is_short = spread["value"] is not None and spread["count"] < group["count"]
        mean = f"{spread['value']:.6g} (of {spread['count']})" if is_short else spread["value"]
        figures += [(f"mean {key}", mean), ("std", spread["std"])]
    labels = [("left out", left_out), ("project", group["project"])]
    return [*figures, *labels, *group["hparams"].items()]


def _listing(run: Row) -> list[tuple[str, object]]:
    return [
        *((field, run[field]) for field in ("project", "id", "name", "group")),
        _status(run),
        ("step", run["last_step"]),
        ("trackers", trackers_in_words(run["trackers"])),
        ("size", size_in_words(run["size"])),
        ("tags", ", ".join(run["tags"])),
    ]


def _trial(run: Row, best: str | None) -> list[tuple[str, object]]:
    labels = [("id", run["id"]), ("name", run["name"]), _status(run)]
    at_best = [] if best is None else [(f"best {best}", run["value"]), ("step", run["best_step"])]
    return [*labels, *at_best, *run["metrics"].items(), *run["hparams"].items()]


class _Comparison:
    """Owns what each of some runs' journals adds up to, on the command's main thread."""

    def __init__(self, folders: Sequence[RunFolder], keys: Sequence[str]) -> None:
        self._curves = [CurveIndex(folder.journal) for folder in folders]
        self._runs = [(f, curves.index) for f, curves in zip(folders, self._curves, strict=True)]
        known = {key for _, index in self._runs for key in (*index.latest, *index.summary)}
        for key in (key for key in keys if key not in known):
            raise click.ClickException(f"No run has the metric {key!r}. {suggest(key, known)}")

    def differing_hparams(self) -> list[dict[str, Any]]:
        tables = [flatten(index.hparams) for _, index in self._runs]
        names = dict.fromkeys(name for table in tables for name in table)
        differing = [name for name in names if len({json.dumps(t.get(name)) for t in tables}) > 1]
        return [{name: table.get(name) for name in differing} for table in tables]

    def goal_of(self, key: str) -> Goal:
        """A wrong guess would put the worst run first."""
        goals = {goal for _, index in self._runs if (goal := index.definitions.goal_of(key))}
        if len(goals) != 1:
            problem = "The runs disagree on" if goals else "No run has recorded"
            raise click.UsageError(f"{problem} a goal for {key!r}. Add --mode min or --mode max.")
        return goals.pop()

    def at_the_end(self, keys: Sequence[str]) -> list[dict[str, Any]]:
        """Each run's last value of each key."""
        rows = []
        for folder, index in self._runs:
            points = {key: index.last_point(folder.journal, key) for key in keys}
            values = _shown(index, keys, {key: point for key, point in points.items() if point})
            rows.append({"value": values[keys[0]], "metrics": values})
        return rows

    def at_the_best(self, key: str, goal: Goal, others: Sequence[str]) -> list[dict[str, Any]]:
        """Each run's best value of `key`, its step, and the others as of that step.

        One that begins later, as a test of the final model does, has its last value.
        """
        rows = []
        for curves in self._curves:
            best = curves.best(key, goal)
            last = curves.as_of(math.inf, others)
            points = {**last, **curves.as_of(best[0], others), key: best} if best else {}
            values = _shown(curves.index, [key, *others], points)
            at = {"value": values[key], "best_step": best and best[0]}
            rows.append({**at, "metrics": {name: values[name] for name in others}})
        return rows


def _shown(index: JournalIndex, keys: Sequence[str], points: Points) -> dict[str, float | None]:
    """A key that has no curve may be in the summary."""
    found = {k: points[k][1] if k in points else index.summary.get(k, math.nan) for k in keys}
    return {key: value if math.isfinite(value) else None for key, value in found.items()}


def _status(run: Row) -> tuple[str, object]:
    return "status", status_in_words(run)
