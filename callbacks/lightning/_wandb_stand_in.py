"""What a `wandb.Run` offers, over the journal, where this process cannot have the SDK's object."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import wrapt

from runcast.adapter import Adapter
from runcast.callbacks._helpers import is_data_frame, to_hparams, warn
from runcast.callbacks.lightning._experiments import STEP_KEY
from runcast.callbacks.lightning._wandb_media import is_number, is_wandbs, log_cells, log_media


class Recorded(Mapping[str, Any]):
    """A run's `config` or `summary`: it passes each change on, on the thread that trains."""

    def __init__(self, values: dict[str, Any], record: Callable[[dict[str, Any]], None]) -> None:
        vars(self).update(_values=values, _record=record)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        yield from self._values

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(name)
        return self[name]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def update(self, values: Any, allow_val_change: bool | None = None) -> None:
        changes = _as_dict(values)
        self._values.update(changes)
        self._record(changes)

    def setdefaults(self, values: Any) -> None:
        self.update({key: value for key, value in _as_dict(values).items() if key not in self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class Summary(Recorded):
    """As in W&B, a key that nobody has set gives its curve's last value."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__({}, adapter.run.log_summary)
        vars(self).update(_adapter=adapter)

    def __getitem__(self, key: str) -> Any:
        point = None if key in self._values else self._adapter.last_point(key)
        return self._values[key] if point is None else point[1]


class Mirrored(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """The SDK's `config` or `summary`. It passes each change on too, on the thread that trains."""

    def __init__(self, native: Any, record: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(native)
        self._self_record = record

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self[name] = value

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __setitem__(self, key: str, value: Any) -> None:
        self.__wrapped__[key] = value
        self._self_record({key: value})

    def update(self, d: Any, *arguments: Any, **options: Any) -> None:
        self.__wrapped__.update(d, *arguments, **options)
        self._self_record(_as_dict(d))

    def setdefaults(self, d: Any) -> None:
        self.__wrapped__.setdefaults(d)
        self._self_record(_as_dict(d))


def _as_dict(values: Any) -> dict[str, Any]:
    return dict(values) if isinstance(values, Mapping) else to_hparams(values, warn)


class StandIn:
    """Answers for a run that is delivered elsewhere, later or never, on the thread that trains."""

    def __init__(self, adapter: Adapter, labels: Mapping[str, Any]) -> None:
        self._adapter, self._run = adapter, adapter.run
        self._name, self._tags = labels.get("name"), tuple(labels.get("tags") or ())
        self.project, self.entity = labels.get("project"), labels.get("entity")
        self.group, self.job_type, self.notes = map(labels.get, ("group", "job_type", "notes"))
        self.disabled = False
        self.summary = Summary(adapter)
        self._config: dict[str, Any] = {}
        self._told: set[str] = set()

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def name(self) -> str:
        return str(self._name or self.id)

    @name.setter
    def name(self, name: str) -> None:
        self._run.rename(name)
        self._name = name

    @property
    def tags(self) -> tuple[str, ...]:
        return self._tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        before, self._tags = self._tags, tuple(tags)
        self._run.remove_tags(*(tag for tag in before if tag not in self._tags))
        self._run.add_tags(*self._tags)

    @property
    def step(self) -> int:
        return self._run.last_step or 0

    @property
    def url(self) -> str | None:
        return self._run.urls.get("wandb")

    @property
    def dir(self) -> str:
        """Unlike the SDK's, this folder is not uploaded."""
        folder = self._run.dir / "files"
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    @property
    def config(self) -> Recorded:
        self._adapter.save(only_held=True)
        self._config.update(self._adapter.hparams())
        return Recorded(self._config, self._run.log_hparams)

    def define_metric(self, name: str, step_metric: Any = None, *_: Any, **unused: Any) -> None:
        if (axis := getattr(step_metric, "name", step_metric)) not in (None, STEP_KEY):
            self._run.define_metric(name, axis=axis)

    def log(self, row: Mapping[str, Any], commit: bool | None = None) -> None:
        values = dict(row)
        step = values.pop(STEP_KEY)
        for key, value in values.items():
            with self._adapter.guarding(repr(key)):
                if not log_media(self._run, key, value, step):
                    self._log_nearest(key, value, step)

    def _log_nearest(self, key: str, value: Any, step: int) -> None:
        """For what runcast has no event of its own."""
        run = self._run
        if isinstance(value, str):
            run.log_text(key, value, step)
        elif isinstance(value, Mapping):
            self.log({**{f"{key}/{name}": item for name, item in value.items()}, STEP_KEY: step})
        elif is_data_frame(value):
            run.log_table(key, value, step)
        elif self.disabled and not is_number(value) and type(value).__name__ != "Table":
            return  # Only W&B could show it, and the user has turned that off.
        elif not is_wandbs(value):
            run.log_metrics({key: value}, step)
        elif isinstance(value, (list, tuple)):
            self._log_nearest(key, dict(enumerate(value)), step)
        elif hasattr(table := getattr(value, "table", value), "columns"):  # A chart has one.
            log_cells(run, key, table.columns, table.data, step)
            self._tell(value, "a plain table")
        elif getattr(value, "_path", None):
            run.log_artifact(key, value._path)
            self._tell(value, "an artifact with its file")
        else:
            kind = type(value).__name__
            raise TypeError(f"a wandb.{kind} needs the SDK's run, which is not in this process")

    def _tell(self, value: object, form: str) -> None:
        if not self.disabled and (kind := type(value).__name__) not in self._told:
            self._told.add(kind)
            warn(f"A wandb.{kind} is logged as {form}, since the SDK's run is not in this process.")
