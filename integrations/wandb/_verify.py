"""Compares what the W&B server has of a run with the journal."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from runcast.backend import Context, UnavailableError
from runcast.events import Checkpoint, End, Event, Hparams, Point, Scalars, Start, Upload
from runcast.integrations.wandb import _limits
from runcast.integrations.wandb._artifacts import model_names, name_and_type
from runcast.integrations.wandb._config import config_of, lacking
from runcast.integrations.wandb._limits import STEP_KEY
from runcast.integrations.wandb._receipts import Receipt, Receipts
from runcast.integrations.wandb._rows import files_of, numbers_of, series_names
from runcast.integrations.wandb._server import Server, View
from runcast.integrations.wandb._sessions import is_recent, start_over
from runcast.integrations.wandb._settings import RunOptions

Difference = tuple[Event | None, str]

_TOO_SOON = "the server does not show all that it was just sent. Try again in ten minutes"
_STATES = {
    "finished": "finished",
    "pruned": "finished",
    "failed": "failed",
    "interrupted": "killed",
}


def stored_rows(
    context: Context, server: Server, view: View, positions: Collection[int]
) -> dict[int, dict[str, str]]:
    """Those of the events that have a row, each with the paths of its files by key."""
    return {at: files_of(row) for at, row in _rows(context, server, view) if at in positions}


def verify(context: Context, server: Server, options: RunOptions) -> Iterator[Difference]:
    if (view := server.view(with_config=True)) is None:
        if is_recent(context):
            raise UnavailableError(_TOO_SOON)
        start_over(context, "the server has no such run")
        return
    others = [e for e in context.history(context.position) if not isinstance(e, Point)]
    yield from _compare_points(context, server, view)
    uploads = [event for event in others if isinstance(event, Upload)]
    yield from _compare_uploads(context, server, uploads, options.artifact_name)
    if keys := lacking(config_of(context, options.swept)[0], view.config):
        hparams = [e for e in others if isinstance(e, Hparams) and e.values.keys() & set(keys)]
        yield next(reversed(hparams), None), f"the config differs in {', '.join(keys[:5])}"
    ends = [event for event in others if isinstance(event, End)]
    is_over = next(context.events(context.position), None) is None
    # A run that the user opened has a status of their choosing, and no record of our sessions.
    if ends and is_over and lacking(context.summary(), view.summary):
        context.state.get("sent", {}).pop("status", None)
        yield ends[-1], "the summary differs"
    elif ends and is_over and not context.state.get("is_adopted"):
        status = context.state.get("sent", {}).get("status") or ends[-1].status
        if view.state != _STATES.get(status) and not any(
            isinstance(e, Start) and e.position > ends[-1].position for e in others
        ):
            context.state.get("sent", {}).pop("status", None)
            yield ends[-1], f"it shows as {view.state}"


def _rows(context: Context, server: Server, view: View) -> Iterator[tuple[int, dict[str, Any]]]:
    """A row with no step only holds the place of one that was refused."""
    receipts = Receipts(context)
    has_receipts = has_rows = False
    count, last = 0, Receipt()
    for row in server.history(view):
        count, last = count + 1, max(last, receipts.of(row))
        has_rows = has_rows or STEP_KEY in row
        if (position := receipts.event_of(row)) is not None:
            has_receipts = True
            if STEP_KEY in row:
                yield position, row
    if has_rows and not has_receipts:
        raise ConnectionError("the server shows no receipts, so its rows cannot be told apart")
    # A row that is sent twice stays so, and one that does not show may only be late.
    if count < view.rows:
        raise ConnectionError(f"the server gives only {count} of the run's {view.rows} rows")
    if last < Receipt(*context.state.get("sent", {}).get("receipt", ())) and is_recent(context):
        raise UnavailableError(_TOO_SOON)


def _compare_points(context: Context, server: Server, view: View) -> Iterator[Difference]:
    """Only a hash of each row is kept, since a run can have millions."""
    numbers: dict[int, int] = {}
    files: dict[int, list[str]] = {}
    doubled = differing = 0
    for position, row in _rows(context, server, view):
        doubled += position in numbers
        numbers[position] = _hash(row[STEP_KEY], row)
        if paths := files_of(row):
            files[position] = list(paths.values())
    shown = server.view(name for names in files.values() for name in names) if files else view
    names = series_names(context)
    for event in context.history(context.position):
        if not isinstance(event, Point) or (isinstance(event, Scalars) and not event.values):
            continue
        if event.position not in numbers:
            context.state.get("files", {}).pop(str(event.position), None)
            yield event, "its row is missing"
        elif isinstance(event, Scalars):
            differing += numbers[event.position] != _hash(event.step, numbers_of(event, names))
        elif shown and not shown.files.issuperset(files.get(event.position, ())):
            yield event, "its file is missing"
    if doubled:
        yield None, f"{doubled} of its rows repeat earlier ones, and W&B cannot delete a row"
    if differing:
        yield None, f"{differing} of its rows have other values, and W&B cannot change a row"


def _hash(step: object, row: Mapping[str, Any]) -> int:
    own = ("_step", "_timestamp", "_runtime", STEP_KEY)
    finite = {
        key: float(value)
        for key, value in row.items()
        if key not in own and isinstance(value, (int, float)) and math.isfinite(value)
    }
    return hash((step, repr(sorted((key, value + 0.0) for key, value in finite.items()))))


def _compare_uploads(
    context: Context, server: Server, uploads: list[Upload], artifact_name: str | None
) -> Iterator[Difference]:
    versions: Mapping[str, str] = context.state.get("versions", {})
    checkpoints = [upload for upload in uploads if isinstance(upload, Checkpoint)]
    pruned = {old.id for new in checkpoints if new.id in versions for old in context.surplus(new)}
    holders = {alias: checkpoint.id for checkpoint in checkpoints for alias in checkpoint.aliases}
    model = model_names(artifact_name, server.id, context.state)[0]
    for upload in (upload for upload in uploads if upload.id not in pruned):
        if upload.id in versions:
            found = server.artifact(versions[upload.id])
        elif isinstance(upload, Checkpoint):
            found = None
        else:  # runcast 0.1 noted only the versions of checkpoints.
            prefix = "input-" * (name_and_type(upload, model)[1] == "input-model")
            found = server.artifact(f"{_limits.without_digest(prefix + upload.name)}:latest")
        if found is None:
            yield upload, "its artifact is missing"
        elif artifact_name is None:  # Under a shared name, other runs take aliases too.
            shown = {entry["alias"] for entry in found["aliases"]}
            for alias in (alias for alias, id in holders.items() if id == upload.id):
                if not shown & {_limits.alias(alias), _limits.without_digest(alias)}:
                    yield None, f"the checkpoint of step {upload.step} has lost the alias {alias}"
