"""`runcast view`."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from pathlib import Path

import click

from runcast._cli.options import Finder, folders_argument, json_option
from runcast._cli.output import print_json
from runcast._delivery.catch_up import CatchUp
from runcast._delivery.cursor import trackers_of
from runcast._errors import say
from runcast._hooks.imports import is_installed

_HOST = "127.0.0.1"
_VIEWERS = {
    "visualdl": ("runcast._cli.visualdl_viewer", 8040, ["--disable-telemetry"]),
    "tensorboard": ("tensorboard.main", 6006, []),
}
_PORTS_TO_TRY = 50
_POLL_SECONDS = 0.1
_CATCH_UP_SECONDS = 600


@click.command()
@folders_argument
@click.option(
    "--with",
    "viewer",
    type=click.Choice(list(_VIEWERS), case_sensitive=False),
    help="By default the one that the runs were logged to, else the one that is installed.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="By default the viewer's usual port, or the next free one.",
)
@click.option(
    "--browser/--no-browser",
    default=None,
    help="Whether to open a browser. By default it does when run from a terminal.",
)
@json_option
def view(
    folders: tuple[Path, ...],
    viewer: str | None,
    port: int | None,
    browser: bool | None,
    as_json: bool,
) -> None:
    """Open the runs in VisualDL or TensorBoard.

    The viewer listens on 127.0.0.1 until Ctrl-C. If a run has no files for that viewer, they are
    written first.
    """
    if len(folders) > 1:
        raise click.UsageError("Give one folder that holds all the runs.")
    finder = Finder(folders)
    runs = finder.runs()
    logged_to = {name for f, summary in runs for name in trackers_of(f, summary.backends)}
    viewer = _choose(viewer, logged_to)
    module, usual_port, flags = _VIEWERS[viewer]
    port = _free_port([port] if port else range(usual_port, usual_port + _PORTS_TO_TRY))
    for folder, summary in runs:
        job = CatchUp(folder, summary, [viewer], False, _CATCH_UP_SECONDS, set(), lambda _: None)
        while not job.is_over():
            time.sleep(_POLL_SECONDS / 10)
    place = [f"--logdir={finder.roots[0]}", "--host", _HOST, "--port", str(port)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # In the viewer's own process, a folder named like it must not pass for its package.
    start = f"import runpy, sys; del sys.path[0]; runpy.run_module({module!r}, run_name='__main__')"
    command = [sys.executable, "-c", start, *place, *flags]
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        try:
            while process.poll() is None and not _is_listening(port):
                time.sleep(_POLL_SECONDS)
            if process.poll() is None:
                url = f"http://{_HOST}:{port}/"
                print_json({"viewer": viewer, "url": url}) if as_json else click.echo(url)
                if sys.stdout.isatty() if browser is None else browser:
                    _open_browser(url)
            raise click.ClickException(f"{viewer} ended with code {process.wait()}.")
        except KeyboardInterrupt:
            say(f"stopping {viewer}")
        finally:
            process.terminate()


def _choose(wanted: str | None, logged_to: set[str]) -> str:
    candidates = [wanted] if wanted else sorted(_VIEWERS, key=lambda name: name not in logged_to)
    for name in candidates:
        if is_installed(name):
            return name
    raise click.ClickException(
        f"No viewer is installed. Run: pip install 'runcast[{candidates[0]}]'"
    )


def _free_port(ports: list[int] | range) -> int:
    for port in ports:
        if not _is_listening(port):
            return port
    raise click.ClickException(f"Port {ports[0]} is in use. Choose another with --port.")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _open_browser(url: str) -> None:
    # Over SSH, `webbrowser` would start a text browser in this terminal.
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        webbrowser.open(url)
