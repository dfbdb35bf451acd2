"""One W&B run of the SDK's, from `wandb.init` to `finish`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import OWN_PREFIX, Context
from runcast.events import Console, Event, Failure, Hparams, Media, Point, Relabel, Scalars, Status
from runcast.integrations._common import parent_of
from runcast.integrations.wandb import _adoption, _limits, _private
from runcast.integrations.wandb._artifacts import Artifacts
from runcast.integrations.wandb._config import config_of, has_path
from runcast.integrations.wandb._confirmation import Confirmation
from runcast.integrations.wandb._limits import ERROR_KEY, STATUS_KEY
from runcast.integrations.wandb._receipts import MOST_AT_ONCE
from runcast.integrations.wandb._records import in_one_trip, send_sample
from runcast.integrations.wandb._rows import Rows
from runcast.integrations.wandb._runtime import LateClock
from runcast.integrations.wandb._server import Server, ServerError
from runcast.integrations.wandb._service import SdkLog
from runcast.integrations.wandb._settings import RunOptions

# W&B shows 255, its own code for Ctrl-C, as "killed". A run that is let go of has not finished.
EXIT_CODES = {"finished": 0, "pruned": 0, "failed": 1, "interrupted": 255, None: 255}

_OWN_STEP = (
    "your code passes `step=` to `wandb.log` on the run that runcast logs to. runcast's rows "
    "advance W&B's step, and W&B drops each of your rows whose step is lower. Leave `step=` out, "
    "or log those values with runcast's `log_metrics`."
)


class Session:
    """Owns one `wandb.Run`, and the reading of its log. Only the backend's thread uses it."""

    def __init__(
        self,
        context: Context,
        run: Any,
        confirmation: Confirmation,
        options: RunOptions,
        console: bool,
        clock: LateClock | None,
    ) -> None:
        self.run, self._clock = run, clock
        if clock:
            clock.resumed_at = run.summary.get("_runtime", 0) if run.resumed else 0
        self.log = SdkLog(run.settings.log_internal)
        self.artifacts = Artifacts(context, run, confirmation.server, options.artifact_name)
        self._context, self._swept, self._sends_console = context, options.swept, console
        self._confirmation, self._receipts = confirmation, confirmation.receipts
        self._rows = Rows(context, run)
        self._stored_until = self._receipts.sent.position
        self._before = context.position
        self._left_out: list[list[str]] = []
        self._refused_keys: dict[str, str] = {}
        self._failed_of_user: set[str] = set()
        confirmation.config = lambda: dict(run.config.items())
        self.send_config()

    def send_config(self) -> None:
        config, self._left_out = config_of(self._context, self._swept)
        if self.run.sweep_id and self.run.settings.sweep_param_path:
            config = {key: config[key] for key in config if key not in self._swept}  # Locked.
        self._refused_keys = {}
        if config and self._update_config(config):
            # The SDK looks up a value that begins with wandb-artifact://, and raises if it cannot.
            errors = {key: self._update_config({key: value}) for key, value in config.items()}
            self._refused_keys = {key: error for key, error in errors.items() if error}

    def send_summary(self, values: Mapping[str, float]) -> None:
        summary, state = self.run.summary, self._context.state
        for name in (name for name in state.get("summary", ()) if name not in values):
            with contextlib.suppress(KeyError):
                del summary[name]
        summary.update(dict(values))
        state["summary"] = list(values)

    def send(self, batch: Iterable[Event]) -> None:
        self._receipts.note_jobs()
        for are_scalars, stretch in itertools.groupby(batch, lambda e: type(e) is Scalars):
            while part := list(itertools.islice(stretch, MOST_AT_ONCE)):
                with self._in_one_trip() if are_scalars else contextlib.nullcontext():
                    for event in part:
                        self._send(event)
                        self._before = event.position

    def send_row(self, event: Point) -> None:
        files: dict[str, str] = {}
        if isinstance(event, Scalars):
            values = self._rows.numbers(event)
        else:
            assert isinstance(event, Media)
            values, files = self._rows.upload(event, is_for_row=True)
        if values:
            self.log_row(self._rows.of(event, values), event)
            self._expect(event, files)

    def log_row(self, row: dict[str, Any], event: Point) -> None:
        with self._in_one_trip() if self._clock else contextlib.nullcontext():
            row = self._receipts.stamp(row, event)
            try:
                self.run.log(row)
            except BaseException:
                self._receipts.take_back()
                raise

    def send_files(self, event: Media, paths: Mapping[str, str] | None = None) -> None:
        """An item's files without its row. `paths` are those that the stored row names, by key."""
        files = self._rows.upload(event, is_for_row=False)[1]
        folder = Path(self.run.dir).resolve()
        for key, path in (paths or {}).items():
            target = (folder / path).resolve()
            if files.get(key, path) != path and target.is_relative_to(folder / "media"):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / files[key], target)
                self._save(path)
                files[key] = path
        self._expect(event, files)

    def note_hparams(self, event: Hparams) -> None:
        """Call it after `send_config`."""
        if lost := ["/".join(path) for path in self._left_out if has_path(event.values, path)]:
            reason = f"W&B takes a config of 15 MB, so it lacks {', '.join(lost[:5])}"
            self._context.give_up(event, f"{reason}. Log large data with `log_artifact`")
        elif refused := [key for key in event.values if key in self._refused_keys]:
            error = self._refused_keys[refused[0]]
            self._context.give_up(event, f"the SDK does not take {', '.join(refused[:5])}: {error}")
        elif event.values:
            self._confirmation.expect(event, {}, self._before)

    def look(self) -> None:
        """Take note of what the SDK has failed to do."""
        self._failed_of_user |= self._confirmation.note_failures(self.log.take_failed_files())
        if _private.find(_private.USED_STEP, self.run) and self._receipts.sent.rows:
            self._context.notice(_OWN_STEP)
        _private.warn_of_lost(self._context)

    def retry_users_files(self) -> None:
        """Media that the user logged to the SDK's run, which runcast lets retry only briefly."""
        while self._failed_of_user:
            self._save(self._failed_of_user.pop())

    def finish(self, status: Status | None, owners_status: Status | None) -> None:
        if not _adoption.is_finished(self.run):
            self.artifacts.prune()
            self.retry_users_files()
            if status is not None:
                self.run.summary[STATUS_KEY] = status
                failure = self._context.failure
                if failure or (self.run.resumed and self.run.summary.get(ERROR_KEY)):
                    self.run.summary[ERROR_KEY] = failure.headline if failure else ""
            self.run.finish(exit_code=EXIT_CODES[owners_status or status])
        self.look()

    def _in_one_trip(self) -> contextlib.AbstractContextManager[None]:
        return in_one_trip(self.run, self._receipts.take_back, self._clock)

    def _update_config(self, values: dict[str, Any]) -> str | None:
        """Returns why the SDK has refused them, if it has."""
        import wandb

        try:
            self.run.config.update(values, allow_val_change=True)
        except (ValueError, TypeError, wandb.errors.CommError) as error:
            return str(error) or type(error).__name__
        return None

    def _send(self, event: Event) -> None:
        if isinstance(event, Point):
            if event.position > self._stored_until:
                self.send_row(event)
            elif isinstance(event, Media) and self._confirmation.server:
                self.send_files(event)  # Its row is there, and its files may not be.
        elif isinstance(event, Hparams):
            self.note_hparams(event)
        elif isinstance(event, events.Upload):
            self._send_upload(event)
        elif isinstance(event, events.Relabel):
            relabel(self._context, self._confirmation.server, self.run, event)
        elif isinstance(event, events.Fork):
            fields = parent_of(event, "wandb")
            self.run.summary.update({f"{OWN_PREFIX}{name}": v for name, v in fields.items()})
        elif event.position > self._stored_until:
            self.send_monitoring(event)

    def send_monitoring(self, event: Event) -> None:
        if isinstance(event, events.SystemSample):
            # During the job, the SDK watches rank zero's machine itself.
            if event.node or not self._context.origin.is_this_job:
                send_sample(self.run, event)
            return
        is_wanted = self._sends_console and event.position not in self._confirmation.refused_lines
        if is_wanted and (text := text_of(event)):
            self.run.write_logs(text)
            self._confirmation.lines.append((self._before, event.position))

    def _send_upload(self, upload: events.Upload) -> None:
        state, is_online = self._context.state, self._confirmation.server is not None
        if upload.position > (state.get("uploads", 0) if is_online else self._stored_until):
            self.artifacts.log(upload)
            state["uploads"] = upload.position  # It is stored, or on the record.
            self._context.save_state()
            self._confirmation.note_upload()

    def _expect(self, event: Point, files: Mapping[str, str]) -> None:
        if files:
            self._confirmation.expect(event, files, self._before)

    def _save(self, name: str) -> None:
        self.run.save(str(Path(self.run.dir, name)), base_path=self.run.dir, policy="now")


def text_of(event: Event) -> str | None:
    if isinstance(event, Failure):
        return None if event.is_in_console else event.text
    return event.text if isinstance(event, Console) else None


def relabel(context: Context, server: Server | None, open_run: Any, change: Relabel) -> None:
    """Tags that were added by hand stay."""
    fitted = dataclasses.replace(
        change, added=_limits.tags(change.added), removed=_limits.tags(change.removed)
    )
    if open_run is not None:  # Offline this is all there is. Online it might put the old ones back.
        open_run.tags = fitted.applied_to(open_run.tags or ())
        if change.name:
            open_run.name = change.name
    try:
        if server:
            server.relabel(change.name, fitted.applied_to)
    except ServerError as error:
        context.postpone(change, str(error))
