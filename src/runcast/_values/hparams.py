"""Hyperparameters as plain JSON data, whatever they came as. Nothing here raises."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

from runcast._values import arrays
from runcast._values.fields import attributes_of, fields_of, has_methods
from runcast._values.leaves import Leaf, to_leaf
from runcast._values.redaction import redact_fields, redact_items, redact_text

MAX_DEPTH = 20
MAX_VALUES = 20_000
MAX_TEXT = 10_000
MAX_ARRAY = 100
MAX_IN_PLAIN_OBJECT = 200

_Ids = tuple[int, ...]


def to_hparams(params: object, on_cut: Callable[[str], None]) -> dict[str, Any]:
    """Convert a config. `on_cut` is told of each limit that it passes, and if it has no fields."""
    plain = _Walker(on_cut).convert(params, ())
    may_lack_fields = params is None or isinstance(params, (Mapping, argparse.Namespace, Sequence))
    if not (may_lack_fields or (isinstance(plain, dict) and plain)):
        on_cut(
            f"The {type(params).__name__} has no fields to record as hyperparameters. "
            "Give a dict, or an object with public attributes or a to_dict method."
        )
    return plain if isinstance(plain, dict) else {} if plain is None else {"params": plain}


def merge(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Nested hyperparameters with `new` laid over `old`, as each `Hparams` event is.

    Example::

        assert merge({"adam": {"lr": 1}}, {"adam": {"eps": 2}}) == {"adam": {"lr": 1, "eps": 2}}
    """
    merged = dict(old)
    for key, value in new.items():
        both_nested = isinstance(value, Mapping) and isinstance(old.get(key), Mapping)
        merged[key] = merge(old[key], value) if both_nested else value
    return merged


def flatten(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """Join nested keys with slashes, for the trackers that show a flat table.

    Example::

        assert flatten({"adam": {"lr": 1}}) == {"adam/lr": 1}
    """
    flat: dict[str, Any] = {}
    for key, value in hparams.items():
        if isinstance(value, Mapping) and value:
            for inner, leaf in flatten(value).items():
                flat[unused(f"{key}/{inner}", flat)] = leaf
        else:
            flat[unused(key, flat)] = value
    return flat


def unused(key: str, taken: Mapping[str, Any]) -> str:
    candidate, count = key, 1
    while candidate in taken:
        count += 1
        candidate = f"{key}~{count}"
    return candidate


class _Walker:
    """Converts one config on the calling thread, and counts its values against the limit."""

    def __init__(self, on_cut: Callable[[str], None], budget: int = MAX_VALUES) -> None:
        self._on_cut = on_cut
        self._budget = budget

    def convert(self, value: Any, parents: _Ids, section: str = "") -> Any:
        """`section` is the name that `value` goes under. At the top, any object has fields."""
        self._budget -= 1
        if id(value) in parents:
            return "[cycle]"
        if len(parents) > MAX_DEPTH:
            return self._cut(f"{MAX_DEPTH} levels of nesting")
        parents = (*parents, id(value))
        try:
            is_list = isinstance(value, Sequence) and not isinstance(value, (str, bytes, range))
            if (fields := fields_of(value, len(parents) == 1 and not is_list)) is not None:
                return self._record(fields, parents, section)
            if arrays.is_array(value):
                if math.prod(shape := arrays.shape_of(value)) > MAX_ARRAY:
                    return f"{type(value).__name__} of shape {shape}"
                return self.convert(arrays.to_list(value), parents)
            if isinstance(value, Set):
                return sorted(self._list(list(value), parents), key=str)
            if is_list:
                return self._list(value, parents)
            return self._plain_object(value, parents, section) or self._leaf(value)
        except Exception:  # A user's object can raise anything.
            # What cannot be taken apart, such as JAX's random key, may still have a text.
            with contextlib.suppress(Exception):
                return self._leaf(value)
            return f"[unreadable {type(value).__name__}]"

    def _record(self, fields: Mapping[Any, Any], parents: _Ids, section: str) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name in self._within_budget(list(fields)):
            key = self._text(str(to_leaf(name)))
            record[unused(key, record)] = self._item(fields, name, parents, key)
        return redact_fields(record, section)

    def _list(self, items: Sequence[Any], parents: _Ids) -> list[Any]:
        indices = self._within_budget(range(len(items)))
        return redact_items([self._item(items, index, parents, "") for index in indices])

    def _item(self, container: Any, key: Any, parents: _Ids, section: str) -> Any:
        try:
            item = container[key]
        except Exception:  # OmegaConf raises for a missing value or a broken interpolation.
            return "???"
        return self.convert(item, parents, section)

    def _plain_object(self, value: Any, parents: _Ids, section: str) -> dict[str, Any] | None:
        """The attributes of an object that has no text of its own, unless it holds a lot."""
        kind: Any = type(value)
        has_text = kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__
        if has_text or not (attributes := attributes_of(value)):
            return None
        cuts: list[str] = []
        walker = _Walker(cuts.append, allowed := min(self._budget, MAX_IN_PLAIN_OBJECT))
        record = walker._record(attributes, parents, section)
        self._budget -= allowed - walker._budget
        if cuts:
            return None
        # Of a scheduler or a transform, unlike a config, the class says the most.
        return {"class": to_leaf(kind), **record} if has_methods(kind) else record

    def _leaf(self, value: Any) -> Leaf:
        leaf = to_leaf(value)
        if isinstance(leaf, float) and not math.isfinite(leaf):
            return str(leaf)  # JSON has no NaN or inf.
        return self._text(leaf) if isinstance(leaf, str) else leaf

    def _within_budget(self, keys: Sequence[Any]) -> Iterator[Any]:
        for key in keys:
            if self._budget <= 0:
                self._cut(f"{MAX_VALUES} values")
                return
            yield key

    def _text(self, text: str) -> str:
        # The margin lets a credential that straddles the limit be recognised.
        text = redact_text(text[: 2 * MAX_TEXT])
        if len(text) > MAX_TEXT:
            return text[:MAX_TEXT] + self._cut(f"{MAX_TEXT} characters in a value")
        return text

    def _cut(self, limit: str) -> str:
        self._on_cut(f"The hyperparameters are cut short at the limit of {limit}.")
        return "[cut]"
