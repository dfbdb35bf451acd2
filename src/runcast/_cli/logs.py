"""`runcast logs`."""

from __future__ import annotations

import json
import time
from pathlib import Path

import click

from runcast._cli.finder import one_run
from runcast._cli.options import run_argument
from runcast._cli.output import INTERRUPTED, print_text
from runcast._errors import RuncastError, say
from runcast._store.journal import read_events
from runcast._store.summary import summarize
from runcast.events import Console, Failure

_POLL_SECONDS = 1.0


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
    folder, summary = one_run(run)
    position, has_printed = 0, False
    try:
        while True:
            # The summary comes first, so that the lines of a run that ends just now are read.
            for event in read_events(folder.journal, position):
                position = event.position
                if isinstance(event, Console) or (
                    isinstance(event, Failure) and not event.is_in_console
                ):
                    text = event.text if isinstance(event, Console) else event.traceback
                    has_printed = True
                    if as_json:
                        click.echo(json.dumps({"time": event.time, "text": text}))
                    else:
                        print_text(text)
            if not follow or summary.state != "running":
                break
            time.sleep(_POLL_SECONDS)
            summary = summarize(folder)
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    except RuncastError as error:
        raise click.ClickException(str(error)) from error
    if not has_printed:
        say("the run has recorded no output.")
