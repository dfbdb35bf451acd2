"""Events as rows of a W&B run's history."""

from __future__ import annotations

import html
import re
from typing import Any

from runcast import events
from runcast._values.names import Names
from runcast.backend import Context
from runcast.events import Event, Point, Scalars
from runcast.integrations.wandb._receipts import RECEIPT_KEY

# W&B drops a row whose own step is lower than the last one's. A custom axis takes any order.
STEP_KEY = "trainer/global_step"

_RESERVED = (STEP_KEY, RECEIPT_KEY, "_step", "_timestamp", "_runtime", "_wandb", "_type")
_UNSAFE_IN_PATH = re.compile(r'[\x00-\x1f<>:"\\|?*%#]|(?<![^/])(?:\.+(?![^/])|/)|/$')


class Rows:
    def __init__(self, context: Context, run: Any) -> None:
        self._context = context
        self._run = run
        self._names = Names(context.series, clean=_clean, reserved=_RESERVED)
        self._defined: set[str] = set()
        run.define_metric(STEP_KEY, hidden=True)

    def of(self, event: Event) -> dict[str, Any] | None:
        if not isinstance(event, Point) or not (values := self._values(event)):
            return None
        row = {self._name(event, key): value for key, value in values.items()}
        return {**row, STEP_KEY: event.step, "_timestamp": event.time}

    def _values(self, event: Point) -> dict[str, Any]:
        import wandb

        match event:
            case Scalars():
                return dict(event.values)
            case events.Text():
                page = f'<meta charset="utf-8"><pre>{html.escape(event.text)}</pre>'
                return {event.key: wandb.Html(page, inject=False, data_is_not_path=True)}
            case events.Image() if file := self._context.media_file(event.file):
                return {event.key: wandb.Image(str(file), caption=event.caption)}
        return {}

    def _name(self, event: Point, key: str) -> str:
        name = self._names.of(type(event), key)
        if name not in self._defined:
            # One by one, since a pattern would also move the user's own metrics in an adopted run.
            self._run.define_metric(name, step_metric=STEP_KEY, step_sync=False)
            self._defined.add(name)
        return name


def _clean(kind: type[Point], key: str) -> str:
    """`define_metric` reads `*` as a pattern, and the key of a media item becomes a file's path."""
    return key.replace("*", "_") if kind is Scalars else _UNSAFE_IN_PATH.sub("_", key)
