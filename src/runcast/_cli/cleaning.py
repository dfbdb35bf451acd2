"""Takes a run's mistakes out of its events, for `runcast fork`."""

from __future__ import annotations

import dataclasses
import functools
import html
import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from runcast import events
from runcast._values.secrets import REDACTED
from runcast.events import Event, Scalars

# A shorter text is redacted only as a whole word, since it is a part of many harmless ones.
_SHORTEST_PART = 4
# runcast's own words and hashes.
_NO_USERS_TEXT = ("position", "file", "thumbnails", "status", "goal")


class Drop(NamedTuple):
    """`KEY[@STEP]`."""

    pattern: str
    step: int | None

    @classmethod
    def parse(cls, text: str) -> Drop:
        found = re.fullmatch(r"(.+)@(-?\d+)", text, re.DOTALL)
        return cls(found[1], int(found[2])) if found else cls(text, None)


class KeyEdits:
    """Drops and renames series. It owns the record of which drops have found something."""

    def __init__(self, drops: Sequence[Drop], names: Mapping[str, str]) -> None:
        self.unused = set(drops)
        self.names = names
        self._dropped_values: set[tuple[str, float]] = set()
        """Those of single points. A framework may count a checkpoint's step another way."""
        self._drops_of = functools.cache(
            lambda key: [d for d in drops if key == d.pattern or fnmatchcase(key, d.pattern)]
        )

    def __call__(self, event: Event) -> Event | None:
        match event:
            case Scalars():
                values = self._kept(event.values, event.step)
                axes = {
                    self._name(key): (self._name(axis), x)
                    for key, (axis, x) in (event.axes or {}).items()
                    if self._name(key) in values
                }
                return Scalars(event.time, event.step, values, axes or None) if values else None
            case events.Media():
                keys = self._kept({event.key: None}, event.step)
                return dataclasses.replace(event, key=next(iter(keys))) if keys else None
            case events.Summary():
                return dataclasses.replace(event, values=self._kept(event.values, None))
            case events.MetricDefinition():
                axis = event.axis and self._name(event.axis)
                return dataclasses.replace(event, pattern=self._name(event.pattern), axis=axis)
            case events.Checkpoint(monitor=str(key)):
                is_wrong = (key, event.score) in self._dropped_values or any(
                    drop.step is None for drop in self._drops_of(key)
                )
                metadata = {**event.metadata, "monitor": self._name(key)}
                if is_wrong:
                    metadata.pop("score", None)
                return dataclasses.replace(event, metadata=metadata)
        return event

    def _name(self, key: str) -> str:
        return self.names.get(key, key)

    def _kept(self, values: Mapping[str, Any], step: int | None) -> dict[str, Any]:
        kept = {}
        for key, value in values.items():
            drops = self._drops_of(key)
            if drops and (hits := [drop for drop in drops if drop.step in (None, step)]):
                self.unused.difference_update(hits)
                if hits[0].step is not None:
                    self._dropped_values.add((key, value))
            else:
                kept[self._name(key)] = value
        return kept


def is_named(path: str, name: str) -> bool:
    """A hyperparameter is named by its whole path, or by the end of it, with slashes or dots."""
    return f"/{path.replace('.', '/')}".endswith(f"/{name.replace('.', '/')}")


def values_named(values: Any, name: str, path: str = "", is_inside: bool = False) -> Iterator[str]:
    """As text: all that lies at or below the keys with this name."""
    if isinstance(values, Mapping):
        for key, value in values.items():
            below = f"{path}/{key}"
            yield from values_named(value, name, below, is_inside or is_named(below, name))
    elif isinstance(values, list):
        for value in values:
            yield from values_named(value, name, path, is_inside)
    elif is_inside:
        # A flag or a small number stands everywhere, and gives nothing away.
        is_telling = isinstance(values, str) or (
            type(values) in (int, float) and len(str(values)) >= _SHORTEST_PART
        )
        yield str(values) if is_telling else ""


class Redaction:
    """Replaces some texts everywhere, also as JSON, Python, HTML, a URL or a shell has them."""

    def __init__(self, texts: Iterable[str], names: Collection[str]) -> None:
        lines = {line.strip() for text in texts for line in text.splitlines()} - {"", REDACTED}
        self._numbers = {line for line in lines if len(line) >= _SHORTEST_PART}
        self._names = names
        spellings = sorted({form for line in lines for form in _spellings(line)}, key=len)[::-1]
        patterns = (
            re.escape(text) if len(text) >= _SHORTEST_PART else rf"\b{re.escape(text)}\b"
            for text in spellings
        )
        self._pattern = re.compile("|".join(patterns) or "(?!)")
        self._of_key = functools.cache(self.of_text)

    def of_text(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text)

    def of_data(self, data: Any, path: str | None = None) -> Any:
        """With a `path`, it is a config, whose numbers are values like any other."""
        if path and any(is_named(path, name) for name in self._names):
            return REDACTED
        if isinstance(data, Mapping):
            return {
                self._of_key(key): self.of_data(value, None if path is None else f"{path}/{key}")
                for key, value in data.items()
            }
        if isinstance(data, (list, tuple)):
            return [self.of_data(item, path) for item in data]
        if isinstance(data, str):
            return self.of_text(data)
        return REDACTED if path is not None and str(data) in self._numbers else data

    def __call__(self, event: Event) -> Event:
        if type(event) is Scalars and not event.axes:
            values = {self._of_key(key): value for key, value in event.values.items()}
            return Scalars(event.time, event.step, values)
        if isinstance(event, events.Start):  # The trackers' names are no text of the user's.
            options = {name: self.of_data(given) for name, given in event.backends.items()}
            return events.Start(event.time, options)
        has_config = isinstance(event, (events.Hparams, events.Arguments))
        with_numbers = ("metadata", "rows", *(["values"] if has_config else []))
        changes = {
            name: self.of_data(getattr(event, name), "" if name in with_numbers else None)
            for name in (field.name for field in dataclasses.fields(event))
            if name not in _NO_USERS_TEXT
        }
        return dataclasses.replace(event, **changes)


def _spellings(text: str) -> Iterator[str]:
    yield from (text, quote(text), quote(text, safe=""), quote_plus(text), html.escape(text))
    yield from (json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    yield from (repr(text)[1:-1], ascii(text)[1:-1], repr(text.encode(errors="replace"))[2:-1])
    yield shlex.quote(f" {text}")[2:-1]
