"""`Run`: the one object that every logger, callback and writer goes through."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from runcast import events
from runcast._config.arguments import Config, build_run
from runcast._delivery.cursor import urls_of
from runcast._delivery.registry import Backends, backend_class
from runcast._delivery.trust import remember_location
from runcast._errors import OnError
from runcast._files import StrPath
from runcast._origin import ray
from runcast._origin.command import agents
from runcast._ranks import distributed
from runcast._ranks.rank import NullExperiment, is_primary
from runcast._run import process_runs
from runcast._run.annotations import Annotations
from runcast._run.media_calls import MediaCalls
from runcast._run.settings import Delivery, Settings, make_settings, new_id
from runcast._run.state import MEDIA_SECONDS, RunState, now
from runcast._run.under_ray import RunUnderRay
from runcast._run.uploads import fields_of_upload, scored
from runcast._status import Closing, status_after
from runcast._store.folder import RunFolder
from runcast._store.forking import Cut
from runcast._threads import deadline_in
from runcast._values.checks import check_choice, check_count, suggest
from runcast._values.hparams import flatten, to_hparams
from runcast._values.overrides import apply_overrides
from runcast._values.scalars import to_float, to_scalars, to_step, weighted_mean
from runcast.events import Goal, Status

_Config = TypeVar("_Config")
_originals: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


class Run(MediaCalls, Annotations, Closing):
    """One training run, shown in every tracker that it is given.

    Everything that you log is first written to the journal, a file in the run's folder, and is then
    delivered to the trackers in the background.

    Creating a `Run` only checks the arguments. It opens at first use, on rank zero only. It ends at
    `finish`, at the end of `with`, when it is garbage collected, or at exit. Logging after that, or
    giving an existing `id`, continues the run. It is thread-safe and can be pickled.

    Args:
        backends: The trackers: a name, a list of names or `Backend` objects, or a mapping from
            names to their options. By default `RUNCAST_BACKENDS`, else VisualDL or TensorBoard.
            With `[]`, only the journal is written.
        project: The project in each tracker. By default `RUNCAST_PROJECT`, else "default".
        name: The name that trackers show. By default the id.
        id: Names the run's folder, `<dir>/<project>/<id>`. By default a new one.
        dir: The folder that holds all runs. By default `RUNCAST_DIR`, else "runs".
        tags: Labels, for the trackers that have them.
        group: A name shared by related runs. By default the sweep's, else `RUNCAST_GROUP`.
        delivery: Where delivery runs: in a "thread", in a child "process" for this run alone, or
            "later" in `runcast sync`. By default `RUNCAST_DELIVERY`, else "auto": in one child
            process that all runs share, or in a thread for a tracker that needs one.
        close_timeout: The longest that `finish` and exit wait for the trackers, in seconds.
        on_error: Whether to "warn" or "raise" for a bad value or a failing tracker.
        rank: This process's global rank. By default it is detected.
        disabled: Write nothing and load no SDK. By default `RUNCAST_DISABLED`.
        allow_stop: Whether ClearML's Abort and W&B's Stop end training. By default they do, unless
            `RUNCAST_ALLOW_STOP` is 0.
        fork_from: Another run, or its folder, id or URL. This run begins with its history.
        fork_step: The last step of that history. By default all of it.
        capture: What is recorded or hooked unasked: any of "console", "source", "system",
            "arguments", "configs", "signals" and "failures". By default all, and () for none.
        config_files: Globs of further files that are configurations, if an argument names them.
            By default `RUNCAST_CONFIG_FILES`.
        attach: Add metrics, media and files to the run that `id` names, which may be live or have
            ended. Its status, hyperparameters and aliases stay, and its own trackers get them.
        mirror: A URL that fsspec opens, such as "s3://bucket/runs". The run is copied there within
            seconds, and a resume on another machine takes it from there. By default
            `RUNCAST_MIRROR`, and "" for none.

    Example::

        with Run({"wandb": {"entity": "lab"}, "visualdl": {}}, project="digits") as run:
            run.log_hparams(config)
            for step, batch in enumerate(loader):
                run.log_metrics({"train/loss": update(batch)}, step=step)
    """

    def __init__(
        self,
        backends: Backends = None,
        *,
        project: str | None = None,
        name: str | None = None,
        id: str | None = None,
        dir: StrPath | None = None,
        tags: Iterable[str] = (),
        group: str | None = None,
        delivery: Delivery | None = None,
        close_timeout: float = 60,
        on_error: OnError = "warn",
        rank: int | None = None,
        disabled: bool | None = None,
        allow_stop: bool | None = None,
        fork_from: Run | StrPath | None = None,
        fork_step: int | None = None,
        capture: Iterable[str] | None = None,
        config_files: Iterable[StrPath] | None = None,
        attach: bool = False,
        mirror: str | None = None,
    ) -> None:
        if isinstance(fork_from, Run):
            fork_from._state.save(deadline_in(MEDIA_SECONDS))
            fork_from = fork_from.dir
        settings = make_settings(
            backends,
            project=project,
            name=name,
            id=id,
            dir=dir,
            tags=tags,
            group=group,
            delivery=delivery,
            close_timeout=close_timeout,
            on_error=on_error,
            rank=rank,
            disabled=disabled,
            allow_stop=allow_stop,
            fork_from=fork_from,
            fork_step=fork_step,
            capture=capture,
            config_files=config_files,
            attach=attach,
            mirror=mirror,
        )
        folder = settings.folder_of(settings.id or new_id(settings.name))
        self._adopt(RunState(settings, folder, process_runs.current()))
        if task := ray.current_task():
            task.runs[settings.key_in_ray] = RunUnderRay(self._state)

    @classmethod
    def from_config(cls, config: Config, *, section: str | None = None, **overrides: Any) -> Run:
        """Build a run from a config that holds the arguments of `Run`.

        Args:
            config: A mapping, or the path of a YAML, JSON or TOML file.
            section: The part of it to read, such as "tool.runcast".
            **overrides: Arguments of `Run`. They override the config's, unless they are None.
        """
        return build_run(cls, config, section, overrides, backend_class)

    @property
    def id(self) -> str:
        """The run's id. It names its folder, unless a framework has a layout of its own."""
        return self._state.folder.id

    @property
    def dir(self) -> Path:
        """The run's own folder. It exists once the run has opened."""
        return self._state.folder.path

    @property
    def is_primary(self) -> bool:
        """Whether this is rank zero, which alone logs. Disabling the run does not change it."""
        settings = self._state.settings
        return is_primary(settings.rank) if settings.is_disabled else self._state.is_primary

    @property
    def urls(self) -> dict[str, str]:
        """The run's page in each tracker that has a server, once delivery has reached it."""
        return urls_of(self._state.folder)

    @property
    def last_step(self) -> int | None:
        """The highest step so far, also from before a resume. None before the first one."""
        return self._state.last_step if self._state.is_primary else None

    @property
    def should_stop(self) -> bool:
        """Whether a person has pressed Abort in ClearML or Stop in W&B.

        Check it once a step, and leave your loop when it is true. Otherwise runcast interrupts the
        program as Ctrl-C does. If all ranks of a process group check it equally often, it becomes
        true for all of them at the same step.
        """
        state = self._state
        return state.settings.allows_stop and state.stopping.ask("loop") in ("together", "alone")

    def log_metrics(
        self,
        metrics: Mapping[str, Any],
        step: int | None = None,
        *,
        sync_dist: bool = False,
        weight: float = 1,
    ) -> None:
        """Log numbers as points of their curves.

        Args:
            metrics: Numbers, or arrays of one element, by their keys. The keys of nested mappings
                are joined with slashes, as in "train/loss".
            step: A whole number. By default the highest step so far, or the next one if that step
                already has one of the keys.
            sync_dist: Average each key over the ranks. Every rank must then make this call.
            weight: This rank's weight in that average, such as its number of samples.
        """
        state = self._state
        # Training calls this at every step, and the attributes spare it a call of the property.
        if not sync_dist and (state.is_silent or not (state.session or state.is_primary)):
            return
        values, rejected = to_scalars(metrics)
        if sync_dist:
            values = weighted_mean(distributed.gather((values, to_float(weight))))
            if not state.is_primary:
                return
        if values:
            at = step if type(step) is int and abs(step) < 1 << 62 else state.checked(step)
            state.record_scalars(at, values)
        for key, error in rejected.items():
            state.errors.report(f"Cannot log {key!r}: {error}.", topic=("value", key), cause=error)
        state.errors.raise_postponed()

    def log_hparams(self, params: object) -> None:
        """Merge a config into the hyperparameters. Credentials in it are redacted.

        Args:
            params: Any object with fields, such as a dict, a `Namespace`, a dataclass, or a config
                of OmegaConf or ml_collections. It may be nested.
        """
        if self._state.is_primary:
            with self._state.errors.guarding("the hyperparameters"):
                if isinstance(params, (str, os.PathLike)):
                    message = "log_hparams records text as it is. To log a file's values, load it."
                    self._state.errors.notice(message)
                self._state.record_hparams(to_hparams(params, self._state.errors.notice))

    def connect(self, params: _Config) -> _Config:
        """Record a config, and return it with the values that a W&B or ClearML agent has chosen.

        The result has the config's own type, and `params` is left as it is. Later logging does
        not overwrite those values. With no agent it returns `params` at once.

        Args:
            params: A mapping, or a config that declares its fields, holding the defaults.
        """
        state, changes = self._state, []
        for spec in state.settings.backends:
            backend = spec.build()
            are_chosen = not backend.overrides_everything
            params, changed, unknown = apply_overrides(params, backend.overrides(), are_chosen)
            changes.append(changed)
            if unknown and are_chosen and state.is_primary:
                message = f"The sweep sets {', '.join(unknown)}, which the connected config lacks."
                state.errors.notice(message)
        self.log_hparams(params)
        for changed in filter(None, changes) if state.is_primary else ():
            values = to_hparams(changed, state.errors.notice)
            state.record(events.Hparams(now(), values, pinned=True))
            agents().note_connected(flatten(values))
        if state.session:
            state.session.record_arguments()
        return params

    def log_checkpoint(
        self,
        path_or_paths: StrPath | Iterable[StrPath],
        step: int | None = None,
        aliases: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
        *,
        reference: bool = False,
        keep: int | None = None,
        immutable: bool = False,
        monitor: str | None = None,
        score: Any = None,
        goal: Goal | None = None,
        name: str | None = None,
    ) -> None:
        """Log a checkpoint as it is now. The call waits for one local copy.

        Args:
            path_or_paths: A file, a folder, a URL, or several files that belong together.
            step: The step at which it was saved. By default the highest step so far.
            aliases: Names such as "best". They move here from earlier checkpoints, as "latest"
                always does.
            metadata: Values to show beside it.
            reference: Record only its location, as is always done for a URL.
            keep: Once a tracker has stored it, the tracker deletes all but this many of the run's
                newest checkpoints. Those with an alias or the best score are never deleted.
            immutable: Your promise never to write into these files, though you may delete or
                replace them. runcast then makes a hard link instead of a copy.
            monitor: The metric that ranks the checkpoints. The one with the best score holds the
                alias "best", also across resumes.
            score: Its value of that metric. By default the one that was logged at `step`.
            goal: "min" or "max". By default the metric's own goal.
            name: What the trackers call it. By default its file's name, less the suffix.
        """
        state = self._state
        if state.is_primary:
            with state.errors.guarding(f"the checkpoint {path_or_paths}"):
                check_count("keep", keep, "checkpoints")
                check_choice("goal", goal, (None, *get_args(Goal)))
                if score is not None and monitor is None:
                    raise ValueError("score= needs monitor=, the name of its metric")
                at = state.checked(step)
                fields = fields_of_upload(
                    state, path_or_paths, at, aliases, metadata, reference, immutable
                )
                new = events.Checkpoint(
                    **{**fields, "name": name or fields["name"]}, keep=keep and int(keep)
                )
                state.record(scored(state, new, monitor, score, goal))
                remember_location(fields["location"])
                state.wake_delivery()

    def log_artifact(
        self,
        name: str,
        path: StrPath | Iterable[StrPath],
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Log any other file or folder, as it is now. The call waits for one local copy.

        Args:
            name: The name that the trackers show.
            path: A file, a folder, or several files that belong together.
            metadata: Values to show beside it.
        """
        state = self._state
        if state.is_primary:
            with state.errors.guarding(f"the artifact {name!r}"):
                fields = fields_of_upload(state, path, None, (), metadata, reference=False)
                fields["name"] = str(name)
                state.record(events.Artifact(**fields))

    def rewind(self, step: int) -> None:
        """Drop what was logged after a step, because training resumes from there.

        Args:
            step: The last step to keep, usually that of the checkpoint.
        """
        if self._state.is_primary:
            with self._state.errors.guarding("the rewind"):
                self._state.rewind(to_step(step))

    def native(self, backend: str) -> Any:
        """Return the tracker's own object. What you log through it reaches no other tracker.

        Args:
            backend: The name of one of the run's backends, such as "wandb".

        Returns:
            That object, such as a `wandb.Run`. On other ranks, and in a disabled run, one whose
            calls do nothing.
        """
        settings = self._state.settings
        if settings.is_disabled or backend in settings.switched_off:
            return NullExperiment()
        if backend not in (names := [spec.name for spec in settings.backends]):
            raise ValueError(f"The run has no backend {backend!r}. {suggest(backend, names)}")
        return self._state.native(backend)

    def flush(self, timeout: float | None = None) -> None:
        """Write everything logged so far to disk, and wait until it is sent to the trackers.

        Args:
            timeout: The longest to wait, in seconds. By default `close_timeout`.
        """
        seconds = self._state.settings.close_timeout if timeout is None else timeout
        deadline = deadline_in(seconds)
        if (session := self._state.save(deadline)) and session.delivery:
            session.delivery.flush(deadline)
        self._state.errors.raise_postponed()

    def finish(self, status: Status | None = None) -> None:
        """End the run, and wait for queued media and the trackers, `close_timeout` seconds at most.

        If media is still being encoded then, that continues in the background.

        Args:
            status: "finished", "failed", "interrupted" or "pruned". By default "finished", unless
                an exception is being handled or the run's fit has failed.
        """
        if status is None:
            error = sys.exc_info()[1]
            status = self._state.default_status if error is None else status_after(error)
        check_choice("status", status, get_args(Status))
        deadline = deadline_in(self._state.settings.close_timeout)
        self._state.note_failure(sys.exc_info()[1])
        if self._original is not None:
            self._state.save(deadline)
            return
        self._state.restore_folder()
        if session := self._state.close(status, deadline):
            session.wait_for_delivery(deadline)
        process_runs.current().unhook_if_idle()
        self._state.errors.raise_postponed()

    def __repr__(self) -> str:
        return f"Run(project={self._state.settings.project!r}, id={self.id!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._state
        parent = process_runs.current().expect_children()
        return _copy, (state.settings, state.folder, state.owner_token, parent, state.fork)

    def _close(self, status: Status | None) -> None:
        self.finish(status or self._state.default_status)

    def _adopt(self, state: RunState) -> None:
        self._state = state
        self._original: Run | None = None
        _originals[state.owner_token] = self
        weakref.finalize(self, state.abandon).atexit = False


def _copy(
    settings: Settings,
    folder: RunFolder | str,
    owner_token: str,
    parent: Any,
    fork: Cut | None = None,
) -> Run:
    if isinstance(folder, str):  # The first release gave an id and a process id.
        folder, parent = settings.folder_of(folder), None
    run = Run.__new__(Run)
    if original := _originals.get(owner_token):
        run._state, run._original = original._state, original
    else:
        run._adopt(RunState(settings, folder, process_runs.current(), owner_token, parent))
        run._state.fork = fork
    return run
