"""What a `wandb.Run` offers, over the journal, where this process cannot have the SDK's object."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from runcast.adapter import Adapter
from runcast.callbacks._helpers import to_hparams, warn
from runcast.callbacks.lightning._experiments import STEP_KEY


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

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(name)
        return self[name]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def update(self, values: Any, allow_val_change: bool | None = None) -> None:
        changes = dict(values) if isinstance(values, Mapping) else to_hparams(values, warn)
        self._values.update(changes)
        self._record(changes)

    def setdefaults(self, values: Any) -> None:
        given = values if isinstance(values, Mapping) else to_hparams(values, warn)
        self.update({key: value for key, value in given.items() if key not in self})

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


class StandIn:
    """Answers for a run that is delivered elsewhere, later or never, on the thread that trains."""

    def __init__(self, adapter: Adapter, labels: Mapping[str, Any]) -> None:
        self._adapter, self._run = adapter, adapter.run
        self._name, self._tags = labels.get("name"), tuple(labels.get("tags") or ())
        self.project, self.entity = labels.get("project"), labels.get("entity")
        self.disabled = False
        self.summary = Summary(adapter)
        self._config: dict[str, Any] = {}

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

    def log(self, row: Mapping[str, Any], commit: bool | None = None) -> None:
        values = dict(row)
        step = values.pop(STEP_KEY)
        for key, value in values.items():
            with self._adapter.guarding(repr(key)):
                self._log_one(key, value, step)

    def _log_one(self, key: str, value: Any, step: int) -> None:
        """W&B's media keep their content in a file, whose name nothing public gives."""
        run, items = self._run, value if isinstance(value, list) and value else [value]
        kind = type(items[0]).__name__ if is_wandbs(value) else None
        if kind == "Image":
            captions = [item._caption or "" for item in items]
            images = [item._path for item in items]
            if isinstance(value, list):
                run.log_image(key, images, step, caption=captions if any(captions) else None)
            else:
                run.log_image(key, images[0], step, caption=captions[0] or None)
        elif kind == "Audio":
            run.log_audio(key, value._path, step)
        elif kind == "Video":
            run.log_video(key, value._path, step)
        elif kind == "Table":
            run.log_table(key, value.data, step, columns=value.columns)
        elif isinstance(value, str):
            run.log_text(key, value, step)
        elif self.disabled and not is_number(value):
            return  # Only W&B could show it, and the user has turned that off.
        elif kind:
            raise TypeError(f"a wandb.{kind} needs the SDK's run, which is not in this process")
        else:
            run.log_metrics({key: value}, step)


def is_number(value: object) -> bool:
    is_real = isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0
    return is_real and not isinstance(value, (bool, str))


def is_wandbs(value: object) -> bool:
    """Whether it is one of W&B's own objects, such as a `wandb.Image`, or a list with one."""
    if isinstance(value, (list, tuple)):
        return any(map(is_wandbs, value))
    return type(value).__module__.startswith("wandb.")
