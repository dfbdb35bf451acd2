"""The options that several commands share."""

from __future__ import annotations

from pathlib import Path

import click

from runcast._config.environment import default_dir
from runcast._delivery.registry import resolve


def names_in(given: tuple[str, ...]) -> list[str]:
    """`--to` may be repeated, and each may hold several names."""
    return list(dict.fromkeys(" ".join(given).replace(",", " ").lower().split()))


def _check_trackers(context: object, parameter: object, given: tuple[str, ...]) -> list[str]:
    try:
        return [spec.name for spec in resolve(names_in(given) or None)]
    except (ValueError, ModuleNotFoundError) as error:
        raise click.BadParameter(str(error)) from error


trackers_option = click.option(
    "--to",
    "names",
    metavar="NAME",
    multiple=True,
    callback=_check_trackers,
    help="A tracker to report to. It can be repeated. By default RUNCAST_BACKENDS.",
)
project_option = click.option(
    "--project", help='The project. By default RUNCAST_PROJECT, else "default".'
)
dir_option = click.option(
    "--dir", metavar="FOLDER", help='Where runs are kept. By default RUNCAST_DIR, else "runs".'
)
tags_option = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="A label. It can be repeated."
)
folders_argument = click.argument(
    "folders",
    nargs=-1,
    type=click.Path(file_okay=False, path_type=Path),
    callback=lambda context, parameter, given: given or (Path(default_dir()),),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_argument = click.argument("run", type=click.Path(file_okay=False, path_type=Path))
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
