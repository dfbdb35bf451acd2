"""The options of the commands that make runs."""

from __future__ import annotations

import click

from runcast._delivery.registry import resolve


def _check_trackers(context: object, parameter: object, given: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(" ".join(given).replace(",", " ").lower().split()))
    try:
        return [spec.name for spec in resolve(names or None)]
    except (ValueError, ModuleNotFoundError) as error:
        raise click.BadParameter(str(error)) from None


trackers_option = click.option(
    "--to",
    "names",
    metavar="NAME",
    multiple=True,
    callback=_check_trackers,
    help="A tracker to report to. It can be repeated. By default RUNCAST_BACKENDS.",
)
project_option = click.option("--project", help='By default RUNCAST_PROJECT, else "default".')
dir_option = click.option(
    "--dir", metavar="FOLDER", help='Where runs are kept. By default RUNCAST_DIR, else "runs".'
)
tags_option = click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="A label. It can be repeated."
)
