"""The `experiment` of a `WandbLogger`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from runcast import Run, RuncastError
from runcast.callbacks._helpers import NullExperiment
from runcast.callbacks.lightning import _wandb_globals
from runcast.callbacks.lightning._experiments import STEP_KEY, Native
from runcast.callbacks.lightning._steps import DefaultStep, trainer_step
from runcast.callbacks.lightning._wandb_media import is_number, is_wandbs, log_media
from runcast.callbacks.lightning._wandb_stand_in import Mirrored, Recorded, StandIn


class _SwitchedOffError(RuncastError):
    """The user has turned W&B off, so its absence needs no warning. Any thread may raise it."""


class WandbExperiment(Native):
    """Stands for the `wandb.Run`, on the thread that trains.

    Numbers and media go through the journal, so they wait for no server and outlast a crash. All
    else goes to the SDK's object, or to a `StandIn` where this process cannot have that.
    """

    def __init__(
        self, run: Run, default_step: DefaultStep, labels: Mapping[str, Any], is_disabled: bool
    ) -> None:
        super().__init__(run, "wandb")
        vars(self).update(
            _default_step=default_step,
            _stand_in=StandIn(self._adapter, labels),
            _is_disabled=is_disabled,
            _arguments=(labels, is_disabled),
            _has_own_axes=False,
            _sent_hparams={},
            _is_config_out=False,
            _fetched=None,
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes it for what it stands for."""
        kind: type = getattr(sys.modules.get("wandb.sdk.wandb_run"), "Run", type(self))
        return kind

    def __getattr__(self, name: str) -> Any:
        """As in W&B, looking at a run that has finished does not open it again."""
        if self._adapter.has_ended and self._adapter.last_status == "finished":
            is_recorded = name in ("config", "summary") or self._fetched is None
            source = self._stand_in if is_recorded else self._fetched
            if name in vars(source) or isinstance(getattr(type(source), name, None), property):
                return getattr(source, name)
        return super().__getattr__(name)

    def __enter__(self) -> WandbExperiment:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.finish(int(kind is not None))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return WandbExperiment, (self._adapter.run, self._default_step, *self._arguments)

    def define_metric(self, *arguments: Any, **options: Any) -> Any:
        vars(self)["_has_own_axes"] = True
        metric = self.__getattr__("define_metric")(*arguments, **options)
        if self._is_offline():
            self._stand_in.define_metric(*arguments, **options)
        return metric

    @property
    def config(self) -> Any:
        """The SDK's copy lags behind the journal, so it catches up first."""
        config, run = self.__getattr__("config"), self._adapter.run
        vars(self)["_is_config_out"] = True
        if isinstance(config, Recorded):
            return config
        if (hparams := self._adapter.hparams()) != self._sent_hparams:
            vars(self)["_sent_hparams"] = hparams
            run.flush()

        def record(changes: dict[str, Any]) -> None:
            """As the SDK has taken them. The journal would send back an artifact as text."""
            taken = {key: config[key] for key in changes if key in config}
            run.log_hparams({key: value for key, value in taken.items() if not is_wandbs(value)})

        return Mirrored(config, record)

    @property
    def summary(self) -> Any:
        summary = self.__getattr__("summary")
        if isinstance(summary, Recorded):
            return summary
        self._adapter.run.flush()
        return Mirrored(summary, self._record_summary) if self._is_offline() else summary

    def log(
        self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, **_: Any
    ) -> None:
        """`step` is the trainer's axis, since W&B would drop a row below its own counter."""
        run, values = self._adapter.run, dict(data)
        at = values.pop(STEP_KEY, step)
        at = trainer_step() if at is None else at
        # A row stays whole where the user may have made one of its keys the axis of another.
        is_whole = _wandb_globals.users_run() is not None or (
            self._has_own_axes and self._fetched is not None and not self._is_offline()
        )
        others = {key: v for key, v in values.items() if is_whole or not is_number(v)}
        if len(others) < len(values):
            run.log_metrics({key: values[key] for key in values if key not in others}, at)
        if others and at is None:
            at = self._default_step(run.last_step)
            at = (run.last_step or 0) if at is None else at
        for key in () if is_whole else list(others):
            if is_wandbs(others[key]) and self._is_gallery(others[key]):
                continue
            with contextlib.suppress(AttributeError):  # The SDK itself still knows its objects.
                if log_media(run, key, others[key], at):
                    del others[key]
        if not others:
            return
        log: Callable[..., None] = self.__getattr__("log")
        if self._is_offline():  # `runcast sync` sends only what the journal has.
            plain = [key for key, value in others.items() if isinstance(value, (str, Mapping))]
            self._stand_in.log({**{key: others.pop(key) for key in plain}, STEP_KEY: at})
        if others:
            log({**others, STEP_KEY: at}, commit=commit)

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        adopted = _wandb_globals.users_run()
        run = self._adapter.run  # As in Lightning, a copy in the same process ends the run too.
        (run._original or run).finish("failed" if exit_code else None)
        _wandb_globals.withdraw(self)
        if adopted is not None:
            adopted.finish(exit_code)

    def _is_gallery(self, items: object) -> bool:
        """Whether they go to the SDK: only that shows several under one key, and only online."""
        if not (isinstance(items, (list, tuple)) and len(items) > 1):
            return False
        self.__getattr__("log")
        return self._fetched is not None and not self._is_offline()

    def _is_offline(self) -> bool:
        """As of the last use of the SDK's run, unless that is the user's own."""
        is_ours = self._fetched is not None and _wandb_globals.users_run() is None
        return bool(is_ours and self._fetched.offline)

    def _record_summary(self, changes: dict[str, Any]) -> None:
        run = self._adapter.run
        run.log_summary({key: value for key, value in changes.items() if is_number(value)})
        others = {key: value for key, value in changes.items() if not is_number(value)}
        self._stand_in.log({**others, STEP_KEY: run.last_step or 0})

    def _fetch(self) -> Any:
        vars(self)["_fetched"] = None
        native = NullExperiment() if self._is_disabled else super()._fetch()
        if isinstance(native, NullExperiment):
            raise _SwitchedOffError("W&B is switched off")
        vars(self)["_fetched"] = native
        return native

    def _stand_in_for(self, name: str, error: RuncastError) -> Any:
        self._stand_in.disabled = isinstance(error, _SwitchedOffError)
        if hasattr(self._stand_in, name):
            return getattr(self._stand_in, name)
        self._report(error)
        return NullExperiment()

    def _set_without_sdk(self, name: str, value: Any, error: RuncastError) -> None:
        if name in ("name", "tags"):
            setattr(self._stand_in, name, value)
        else:
            self._report(error)

    def _report(self, error: RuncastError) -> None:
        if not isinstance(error, _SwitchedOffError):
            self._adapter.report(
                "Calls on `experiment` do nothing, except `log`, `config`, `summary` and "
                f"`finish`: {str(error).rstrip('.')}.",
                error,
            )
