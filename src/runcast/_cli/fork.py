"""`runcast fork`."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import json
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import click

from runcast import events
from runcast._cli.cleaning import Drop, KeyEdits, Redaction, values_named
from runcast._cli.options import json_option, one_run, repeated_option, run_argument
from runcast._cli.output import echo, print_json
from runcast._cli.standing import standings
from runcast._cli.sync import sync
from runcast._config.environment import default_dir
from runcast._delivery.cursor import Cursor, trackers_of, urls_of
from runcast._delivery.registry import backend_class
from runcast._errors import printable, say
from runcast._files import delete, write_json
from runcast._mirror.place import is_url
from runcast._run.forks import mark_of
from runcast._run.settings import check_id, new_id
from runcast._store.folder import RunFolder, store_media
from runcast._store.forking import Cut, History, before_rewind, is_timeless, write_fork
from runcast._store.index import JournalIndex
from runcast._store.journal import read_events
from runcast._store.ranking import holders_among
from runcast._store.summary import RunSummary
from runcast._store.writer import WriterInfo
from runcast._values.checks import suggest
from runcast._values.hparams import flatten
from runcast.backend import OFFLINE, REDACTED
from runcast.events import Event

_LARGEST_LIST_BYTES = 1 << 20
# The copy has its own start, end and labels, and no checkpoint leads a resume to it.
_LEFT_OUT = (
    *(events.Start, events.End, events.Failure, events.Fork, events.Alert),
    *(events.Rewind, events.Relabel, events.Bookmark, events.Checkpoint),
)


@click.command()
@run_argument
@click.option("--id", help="The copy's id. By default a new one.")
@click.option("--name", help="The copy's name. By default the run's.")
@click.option("--step", type=int, help="The last step to copy.")
@click.option(
    "--before-rewind",
    "rewind",
    type=click.IntRange(1),
    metavar="N",
    help="Copy the run as it was before a resume dropped points for the Nth time.",
)
@repeated_option(
    "--drop",
    "drops",
    metavar="KEY[@STEP]",
    help="Leave out a series, or its point at one step. KEY is a glob.",
)
@repeated_option("--rename", "renames", metavar="OLD=NEW", help="Give a series another key.")
@repeated_option(
    "--redact-hparam",
    "hparams",
    metavar="NAME",
    help="Redact this hyperparameter or argument, and its value wherever else it stands.",
)
@click.option(
    "--redact-from",
    "listing",
    type=click.File(encoding="utf-8-sig"),
    metavar="FILE",
    help="Redact each line of this file wherever it stands. With -, it asks, or reads a pipe.",
)
@json_option
def fork(
    run: Path,
    id: str | None,
    name: str | None,
    step: int | None,
    rewind: int | None,
    drops: tuple[str, ...],
    renames: tuple[str, ...],
    hparams: tuple[str, ...],
    listing: Any,
    as_json: bool,
) -> None:
    """Copy a run without its mistakes, and send the copy to the run's trackers.

    The run itself is not changed, and its checkpoints are not uploaded again.
    """
    parent, summary = one_run(run, takes_urls=True)
    history = History(Cut(parent, step), _until(parent, rewind))
    if step is not None and not 0 <= step <= history.step:
        raise click.UsageError(f"--step: give one from 0 to {history.index.steps.last or 0}.")
    edits = KeyEdits(list(map(Drop.parse, drops)), _new_names(renames, history.index))
    texts = [*_values_of(parent, hparams), *(_texts_in(listing) if listing else ())]
    redaction = Redaction(texts, hparams)
    labels = redaction.of_data(
        {**dataclasses.asdict(summary.info), "name": name or summary.info.name}
    )
    folder = _new_folder(parent, id or new_id(labels["name"]))
    info = dataclasses.replace(
        summary.info,
        **{field: labels[field] for field in ("name", "tags", "group")},
        id=folder.id,
        uid=secrets.token_hex(8),
    )

    def cleaned() -> Iterator[Event]:
        copied = filter(None, map(edits, history)) if drops or renames else history
        for event in _as_copy(copied, history, parent, summary if rewind is None else None, edits):
            yield _redacted(event, redaction, parent, folder) if texts else event
        for drop in edits.unused:
            at = "" if drop.step is None else f" at step {drop.step}"
            known = [key for _, key in history.index.series]
            raise click.UsageError(
                f"--drop: the run has no {drop.pattern!r}{at}. {suggest(drop.pattern, known)}"
            )

    try:
        write_fork(folder, info, parent, cleaned())
        origin = dataclasses.asdict(WriterInfo.read(parent).origin)
        write_json(folder.writer, {"origin": redaction.of_data(origin)})
    except BaseException as error:
        delete(folder.path)
        if isinstance(error, OSError):
            raise click.ClickException(f"Cannot write {folder.path}: {error}.") from error
        raise
    if as_json:
        print_json({"dir": str(folder.path), "id": folder.id, "step": history.step})
    else:
        echo(printable(str(folder.path)))
    say(f"run {folder.id} is a copy of {parent.id} up to step {history.step}.")
    _tell_of_original(parent, summary)
    # A copy is no reason to upload a run that its owner has kept offline.
    trackers = standings(parent, summary)
    reached = [name for name in trackers if trackers[name]["destination"] not in (None, OFFLINE)]
    if others := [name for name in trackers if name not in reached]:
        say(f"the next `runcast sync` sends the copy to {', '.join(others)}.")
    if reached:
        with contextlib.redirect_stdout(sys.stderr):
            click.get_current_context().invoke(sync, folders=(folder.path,), names=reached)


def _as_copy(
    copied: Iterable[Event],
    history: History,
    parent: RunFolder,
    now: RunSummary | None,
    edits: KeyEdits,
) -> Iterator[Event]:
    """With a start and an end. `now` is how the run stands, unless it is copied as it once was."""
    index = history.index
    began = last = next(read_events(parent.journal), Event(0.0)).time
    yield dataclasses.replace(mark_of(history, parent), time=began)
    yield events.Start(began, {name: _portable(name, o) for name, o in index.backends.items()})
    for event in copied:
        last = max(last, event.time)
        if isinstance(event, (events.Artifact, events.InputModel)):
            yield dataclasses.replace(event, upload=False)
        elif not isinstance(event, _LEFT_OUT) or is_timeless(event):
            yield event
    for old, new in edits.names.items():  # A glob may have given the old key its goal.
        if goal := index.definitions.goal_of(old):
            yield events.MetricDefinition(last, glob.escape(new), goal, None)
    every = [cast(events.Checkpoint, edits(checkpoint)) for checkpoint in index.checkpoints]
    kept = [c for c in every if history.is_whole or c.step <= history.step]
    yield from (dataclasses.replace(c, upload=False) for c in holders_among(kept, every))
    status = (now.status if now else index.status) or "interrupted"
    if status == "failed" and not history.is_whole:
        status = "interrupted"
    if status == "failed" and index.failure:
        yield index.failure
    yield events.End(last, status)


def _portable(backend: str, options: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(ValueError):  # Its package is not installed here.
        own = backend_class(backend).identity_options
        return {name: value for name, value in options.items() if name not in own}
    return {}


def _redacted(event: Event, redaction: Redaction, parent: RunFolder, folder: RunFolder) -> Event:
    """Of the media files, only a figure holds text."""
    if isinstance(event, events.Plot) and (file := parent.media_file(event.file)):
        figure = json.dumps(redaction.of_data(json.loads(file.read_bytes())))
        event = dataclasses.replace(event, file=store_media(folder, figure.encode(), file.suffix))
    return redaction(event)


def _until(parent: RunFolder, number: int | None) -> int | None:
    if number is None:
        return None
    rewinds = JournalIndex().catch_up(parent.journal).rewinds
    if number > len(rewinds):
        steps = ", ".join(f"{n} (to step {r.step})" for n, r in enumerate(rewinds, 1)) or "none"
        raise click.UsageError(f"The run has no rewind {number}. It has: {steps}.")
    return before_rewind(parent.journal, rewinds[number - 1])


def _new_names(renames: Iterable[str], index: JournalIndex) -> dict[str, str]:
    names, known = {}, {*(key for _, key in index.series), *index.summary}
    for text in renames:
        old = max((key for key in known if text.startswith(f"{key}=")), key=len, default=None)
        if old is None or text == f"{old}=":
            hint = suggest(text.partition("=")[0], known)
            raise click.UsageError(f"--rename {text}: give OLD=NEW, with a key of the run. {hint}")
        names[old] = text.removeprefix(f"{old}=")
    return names


def _values_of(parent: RunFolder, names: tuple[str, ...]) -> Iterator[str]:
    """Also those that a later value has replaced."""
    kinds = (events.Hparams, events.Arguments)
    recorded = read_events(parent.journal) if names else ()
    configs = [event.values for event in recorded if isinstance(event, kinds)]
    for name in names:
        if not (found := list(values_named(configs, name))):
            hint = suggest(name, {key for config in configs for key in flatten(config)})
            raise click.UsageError(f"The run has no hyperparameter {name!r}. {hint}")
        if any(REDACTED in text for text in found):
            raise click.UsageError(
                f"{name!r} was redacted as it was logged, so its value is not known. To remove "
                "that from the console or the source code, give it with --redact-from -"
            )
        yield from found


def _texts_in(listing: Any) -> list[str]:
    try:
        if listing.isatty():
            return [click.prompt("Text to redact", hide_input=True, err=True)]
        text = listing.read(_LARGEST_LIST_BYTES + 1)
    except UnicodeDecodeError as error:
        raise click.UsageError("--redact-from: save the file as UTF-8.") from error
    if not text.strip() or len(text) > _LARGEST_LIST_BYTES:
        raise click.UsageError("--redact-from: give one text on each line, and 1 MiB at most.")
    return [text]


def _new_folder(parent: RunFolder, id: str) -> RunFolder:
    try:
        mirrored = Path(os.path.abspath(default_dir()), parent.path.parent.name)
        folder = RunFolder(
            (mirrored if is_url(parent.location) else parent.path.parent) / check_id(id)
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    if folder.path.exists():
        raise click.UsageError(f"{folder.path} exists. Give another --id.")
    return folder


def _tell_of_original(parent: RunFolder, summary: RunSummary) -> None:
    urls, names = urls_of(parent), trackers_of(parent, summary.backends)
    holding = [name for name in names if any(c.position for c in Cursor.all_of(parent, name))]
    places = [f"{name} ({urls[name]})" if name in urls else name for name in holding]
    say(f"the original is still in {', '.join([parent.location, *places])}.")
