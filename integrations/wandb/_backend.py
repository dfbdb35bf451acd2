"""Opens, feeds and ends the W&B run of a run."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runcast import events
from runcast.backend import Backend, Context, RunInfo
from runcast.events import Event, Status
from runcast.integrations._common import check_flag
from runcast.integrations.wandb._artifacts import Artifacts, download, model_name
from runcast.integrations.wandb._receipts import Receipts
from runcast.integrations.wandb._rows import Rows
from runcast.integrations.wandb._start import (
    RunOptions,
    api_for,
    destination_of,
    identity_of,
    online_settings,
    start_run,
)

STATUS_KEY = "runcast/status"

# W&B shows 255, its own code for Ctrl-C, as "killed". A run that is let go of has not finished.
_EXIT_CODES = {"finished": 0, "pruned": 0, "failed": 1, "interrupted": 255, None: 255}


class WandbBackend(Backend):
    """One W&B run per run, with the same id.

    Args:
        entity: The team or user. By default the SDK's own choice.
        offline: Write an offline run in the run's folder. By default `WANDB_MODE`.
        job_type: W&B's label for the kind of job.
        notes: A description of the run.
        settings: Fields of `wandb.Settings`, for anything else.
        artifact_name: The model artifact that checkpoints go to. By default `model-<id>`.
        adopt: Report into the run that the user opened with `wandb.init`, if there is one. It may
            also be a `wandb.Run` to report into.
    """

    name = "wandb"
    requires = ("wandb",)
    uploads_checkpoints = True
    process_options = ("offline", "adopt")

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
    ) -> None:
        check_flag(self.name, "offline", offline)
        if not hasattr(adopt, "log_artifact"):
            check_flag(self.name, "adopt", adopt)
        self._artifact_name = artifact_name
        self._options = RunOptions(entity, offline, job_type, notes, dict(settings or {}))
        self._adopt = adopt
        self._adopted: Any = None
        self._run: Any = None

    def attach(self) -> None:
        current = getattr(sys.modules.get("wandb"), "run", None)
        self._adopted = current if self._adopt is True else self._adopt or None

    def destination(self) -> str:
        return destination_of(self._options, self._adopted)

    def open(self, context: Context) -> str:
        self._context = context
        # If the user has finished their run, it is opened again for the rest.
        run = (
            self._adopted
            if self._is_borrowed()
            else start_run(context, self._options, self._adopted)
        )
        self._run = run
        context.state["run"] = {"entity": run.entity, "project": run.project, "id": run.id}
        context.save_state()
        self._receipts = Receipts(context, run)
        self._rows = Rows(context, run)
        self._artifacts = Artifacts(context, run, self._artifact_name)
        self._send_hparams()
        return f"offline, in {run.settings.sync_dir}" if run.offline else str(run.url)

    def write(self, batch: Sequence[Event]) -> None:
        if any(isinstance(event, events.Hparams) for event in batch):
            self._send_hparams()
        for event in batch:
            if event.position <= self._receipts.confirmed:
                continue
            if isinstance(event, events.Upload):
                self._artifacts.log(event)
            elif row := self._rows.of(event):
                self._run.log(self._receipts.stamp(row, event))

    def stored(self) -> int | None:
        return self._receipts.stored()

    def close(self, status: Status | None) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        if run is self._adopted:
            self._receipts.leave_to_owner()
            return
        if status is not None:
            run.summary[STATUS_KEY] = status
        run.finish(exit_code=_EXIT_CODES[status])
        self._receipts.collect_last()

    def download(self, run: RunInfo, state: Mapping[str, Any], alias: str, folder: Path) -> None:
        settings = online_settings(self._options)
        where = state.get("run") or identity_of(run, self._options, settings)
        api = api_for(settings)
        path = f"{where['entity'] or api.default_entity}/{where['project']}"
        download(api, f"{path}/{model_name(self._artifact_name, where['id'])}", alias, folder)

    def native(self) -> Any:
        return self._run

    def _is_borrowed(self) -> bool:
        # Nothing public tells whether a run other than `wandb.run` has been finished.
        return self._adopted is not None and not self._adopted._is_finished

    def _send_hparams(self) -> None:
        if self._context.hparams:
            self._run.config.update(dict(self._context.hparams), allow_val_change=True)
