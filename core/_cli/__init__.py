"""The `runcast` command."""

import click

from runcast._cli.export import export
from runcast._cli.ls import ls
from runcast._cli.sync import sync
from runcast._cli.view import view


@click.group(
    commands=[ls, sync, export, view], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="runcast")
def main() -> None:
    """List, deliver, export and view training runs.

    Each command takes a run's folder or any folder above it: by default RUNCAST_DIR, else "runs".
    It exits with 0 if it did all that was asked, 1 if not, and 2 for a mistake in the command.
    """
