"""The `runcast` command."""

from typing import Any

import click

from runcast._cli.clean import clean
from runcast._cli.execute import Handover, execute, rerun
from runcast._cli.export import export
from runcast._cli.fork import fork
from runcast._cli.import_logs import import_logs
from runcast._cli.ls import ls
from runcast._cli.relabel import rename, tag
from runcast._cli.remove import remove
from runcast._cli.show import logs, show
from runcast._cli.sync import sync
from runcast._cli.view import view
from runcast._errors import RuncastError, printable_lines


class _Commands(click.Group):
    """The commands. It runs the program of `exec` once click is done, on the main thread."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except click.ClickException as error:  # It may quote a run's keys, names or paths.
            error.message = printable_lines(error.message)  # type: ignore[misc]
            raise
        except RuncastError as error:
            raise click.ClickException(printable_lines(str(error))) from error

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except Handover as handover:
            program = handover.program
        # Out here, click neither catches the program's exceptions nor lends it a context.
        return program()


@click.group(
    cls=_Commands,
    commands=[
        *(ls, show, logs, sync, export, view, fork, tag, rename, clean, remove),
        *(execute, rerun, import_logs),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="runcast")
def main() -> None:
    """Capture, import, compare, deliver, export, view and tidy training runs.

    A command on runs takes a run's name, its id or a unique part of that, its folder, or any folder
    above: by default RUNCAST_DIR, else "runs". ls, show, logs, sync and fork take a mirror's URL.
    A command exits with 0 if it did all that was asked, 1 if not, and 2 for a mistake in the
    command. `exec` exits as its script does.
    """
