"""Opens, feeds and ends the W&B run of a run."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import Backend, Context, RunInfo, Trial, UnavailableError
from runcast.events import Event, Status
from runcast.integrations._common import TO_UPLOAD, check_flag
from runcast.integrations.wandb import _adoption, _direct, _job, _private, _service, _settings
from runcast.integrations.wandb._adoption import Turn
from runcast.integrations.wandb._artifacts import download, model_names
from runcast.integrations.wandb._confirmation import patience_of
from runcast.integrations.wandb._resending import RecoveringSessions
from runcast.integrations.wandb._server import Server
from runcast.integrations.wandb._session import relabel
from runcast.integrations.wandb._start import RefusedError, identity_of
from runcast.integrations.wandb._stop_probe import StopProbe
from runcast.integrations.wandb._verify import verify

_SHOWN = (
    *(events.Point, events.Hparams, events.Upload),
    *(events.Summary, events.MetricDefinition, events.Fork),
)
_SHOWN_IF_OURS = (events.Console, events.Failure, events.SystemSample)


class WandbBackend(Backend):
    """One W&B run per run, with the same id. The worker's thread owns its sessions.

    Args:
        entity: The team or user. By default the SDK's own choice.
        offline: Write an offline run in the run's folder. By default `WANDB_MODE`.
        job_type: W&B's label for the kind of job.
        notes: A description of the run.
        settings: Fields of `wandb.Settings`, for anything else.
        artifact_name: The model artifact that checkpoints go to. By default `model-<id>`.
        adopt: Report into the run that the user opened with `wandb.init`, if there is one. It may
            also be a `wandb.Run` to report into.
        set_global: Have `native()` also make the run `wandb.run`, as `wandb.log` needs.
        trial: Set by runcast under a sweep's agent.
        job: Set by runcast, from the job's variables such as `WANDB_PROJECT`.

    Example::

        run = runcast.Run({"wandb": {"entity": "lab", "offline": True}}, project="digits")
    """

    name = "wandb"
    requires = ("wandb",)
    uploads_checkpoints = True
    shows_console = True
    process_options = ("offline", "adopt")
    identity_options = ("trial", "artifact_name")
    # They link to the service's log and to what `wandb.save` is given. No later session sends them.
    sdk_folders = ("run-*", "offline-run-*")
    # Not the rest of a session's files, which can hold what the user gave the SDK directly.
    delivered_files = (
        "kept-uploads",
        "run-*/*.wandb",
        "run-*/files/media",
        "run-*/logs",
        "run-*/tmp",
    )

    def __init__(
        self,
        *,
        entity: str | None = None,
        offline: bool | None = None,
        job_type: str | None = None,
        notes: str | None = None,
        settings: Mapping[str, Any] | None = None,
        artifact_name: str | None = None,
        adopt: Any = True,
        set_global: bool = False,
        trial: Mapping[str, Any] | None = None,
        job: Mapping[str, Any] | None = None,
    ) -> None:
        check_flag(self.name, "offline", offline)
        adopt = getattr(adopt, "__wrapped__", adopt)
        if not hasattr(adopt, "log_artifact"):
            check_flag(self.name, "adopt", adopt)
        check_flag(self.name, "set_global", set_global)
        if not isinstance(settings or {}, Mapping):
            raise ValueError(
                f'wandb: settings={settings!r} must be a mapping: {{"console": "off"}}.'
            )
        self._set_global = set_global
        given = dict(settings or {})
        self._options = _settings.RunOptions(
            entity, offline, job_type, notes, given, artifact_name, trial or {}, job or {}
        )
        self._adopt = adopt
        self._adopted: Any = None
        self._turn: Turn | None = None
        self._opened: RecoveringSessions | None = None
        self._has_been_let_in = False
        self._given_to_adopted = 0

    def claim_trial(self) -> Trial | None:
        return _job.claim_trial()

    def is_switched_off(self) -> bool:
        mode = self._options.settings.get("mode") or os.environ.get("WANDB_MODE", "")
        return str(mode).strip().lower() == "disabled"

    def job_options(self) -> Mapping[str, Any]:
        return {"job": values} if (values := _job.job_values()) else {}

    def overrides(self) -> Mapping[str, Any]:
        return self._options.swept

    def places(self) -> Iterable[str]:
        return list(_settings.places_of(self._options.settings))

    def is_own_place(self, place: str) -> bool:
        return _settings.is_own_place(self._options.settings, place)

    def attach(self, flush: Callable[[], None]) -> bool:
        current = _adoption.users_run()
        self._adopted = current if self._adopt is True else self._adopt or None
        if self._adopted is not None:
            self._turn = Turn(self._adopted, flush)
        return self._adopted is not None

    def works_in_another_process(self) -> bool:
        """A program that has imported the SDK may have logged in or set it up, in memory only."""
        return not (self._set_global or "wandb" in sys.modules)

    def destination(self) -> str:
        return _settings.destination_of(self._options, self._adopted)

    def open(self, context: Context) -> str | None:
        if self._turn:  # An attempt may follow a `close`.
            self._turn.hook.hold(self._turn)
        self._context = context
        self._opened = RecoveringSessions(context, self._options, self._adopted)
        with self._in_turn():
            self._sessions.open()
        self._has_been_let_in = True
        if self._sessions.confirmation.server:
            _direct.record_lack(context)
        if (run := self._sessions.run) is None:
            return None
        return f"offline, in {run.settings.sync_dir}{TO_UPLOAD}" if run.offline else str(run.url)

    def write(self, batch: Sequence[Event]) -> None:
        sessions, last = self._sessions, batch[-1].position
        given = self._given_to_adopted if sessions.is_adopted else 0
        if sessions.current is None:
            given = sessions.last_sent.get("position", 0)
        batch = [event for event in batch if event.position > given] if given else batch
        shown = _SHOWN if self._adopted is not None else _SHOWN + _SHOWN_IF_OURS
        with self._in_turn():
            if any(isinstance(event, shown) for event in batch):
                session = sessions.live()
                if any(isinstance(event, events.Hparams) for event in batch):
                    session.send_config()
                session.send(batch)
                session.look()
            else:
                self._relabel(batch)
        sessions.written = last

    def write_summary(self, values: Mapping[str, float]) -> None:
        """With no session open, the run has been sent whole, or the next session takes it."""
        self._sessions.summary = values
        if self._sessions.current:
            with self._in_turn():
                self._sessions.live().send_summary(values)

    def resend(self, batch: Sequence[Event]) -> None:
        with self._in_turn():
            self._look()
            self._relabel(batch)
            self._sessions.resend(batch)

    def flush(self) -> None:
        with self._in_turn():
            self._look()
            if (session := self._sessions.current) and not _adoption.is_finished(session.run):
                session.retry_users_files()

    def stored(self) -> int | None:
        return self._sessions.confirmation.stored()

    def close(self, status: Status | None) -> None:
        if (sessions := self._opened) is None:
            return
        try:
            with self._telling_causes():
                self._end(status)
        finally:
            sessions.release()
        if self._turn and status:
            self._turn.hook.release(self._turn)

    def verify(self, context: Context) -> Iterable[tuple[Event | None, str]]:
        settings = _settings.settings_of(self._options)
        if _settings.is_offline(settings):
            return [(None, "the SDK cannot read an offline run. Verify it once it is uploaded")]
        _settings.check_credentials(settings)
        if not context.state.get("run"):
            return [(None, "the run's folder does not say which W&B run it went to")]
        server = Server(settings, context.state["run"], patience_of(context))
        return list(verify(context, server, self._options))

    def download(self, run: RunInfo, state: Mapping[str, Any], alias: str, folder: Path) -> None:
        import wandb

        settings = _settings.settings_of(self._options)
        if _settings.is_offline(settings):
            raise UnavailableError("it is in offline mode")
        _settings.check_credentials(settings)
        where = state.get("run") or identity_of(run, self._options, settings)
        _service.prepare_login(settings)
        with _service.headers_of(settings):
            api = wandb.Api({"base_url": settings.base_url}, timeout=10, api_key=settings.api_key)
        ids = [where["id"]] if state.get("run") else [where["id"], run.id]
        given = self._options.artifact_name
        names = [name for id in ids for name in model_names(given, id, state)]
        project = f"{where['entity'] or api.default_entity}/{where['project']}"
        download(api, project, list(dict.fromkeys(names)), alias, folder)

    def stop_probe(self) -> Callable[[], bool] | None:
        """A run of the user's has the SDK's own watch, and a sweep's agent ends its trials."""
        settings = _settings.settings_of(self._options)
        if self._adopted is not None or self._options.trial or _settings.is_offline(settings):
            return None
        return StopProbe(settings, self._context.state, self.stop_probe_seconds)

    def native(self) -> Any:
        run = self._sessions.run
        if run is not None and run is not self._adopted and run.offline:
            _direct.watch_calls(self._context, run)
        if self._set_global and run is not None and run is not self._adopted:
            _adoption.lend(run)
            _private.warn_of_lost(self._context)
        return run

    @property
    def _sessions(self) -> RecoveringSessions:
        assert self._opened
        return self._opened

    def _end(self, status: Status | None) -> None:
        sessions = self._sessions
        if sessions.current and sessions.is_adopted:
            self._given_to_adopted = sessions.written
            sessions.leave_open(status)
        elif status is None:
            if sessions.current:
                sessions.finish(None)
        elif sessions.current or sessions.last_sent.get("status") != status:
            sessions.live()
            while refusal := sessions.finish(status):
                sessions.go_on(refusal)
        else:
            sessions.settle()
        confirmation = sessions.confirmation
        if status and confirmation.server and not sessions.receipts.is_all_confirmed:
            self._context.notice(
                f"all rows were sent, but {confirmation.error or 'it does not show them yet'}. "
                "`runcast sync` asks again, and sends nothing twice."
            )

    def _relabel(self, batch: Sequence[Event]) -> None:
        """It opens no session for that."""
        sessions = self._sessions
        is_open = sessions.current and not _adoption.is_finished(sessions.run)
        for change in (event for event in batch if isinstance(event, events.Relabel)):
            run = sessions.run if is_open else None
            relabel(self._context, sessions.confirmation.server, run, change)

    def _look(self) -> None:
        sessions = self._sessions
        if sessions.current:
            sessions.check_service()
            sessions.current.look()
            if sessions.is_refused:
                sessions.live()

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        with self._turn.lock if self._turn else contextlib.nullcontext(), self._telling_causes():
            yield

    @contextlib.contextmanager
    def _telling_causes(self) -> Iterator[None]:
        """Turns the errors that may pass into those that the worker tries again."""
        try:
            yield
        except RefusedError as error:
            if self._has_been_let_in:  # The same key worked a while ago.
                raise ConnectionError(str(error)) from error
            raise
        except Exception:
            self._sessions.check_service()
            raise
