"""Reads calls that were written for mxboard, whose arguments have other names and another order."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Method = Callable[..., None]


def also_mxboard(*order: str, **renames: str) -> Callable[[Method], Method]:
    """`order` is mxboard's order of the method's arguments, and `renames` has mxboard's names."""

    def decorate(method: Method) -> Method:
        usual_order = list(inspect.signature(method).parameters)[1:]

        def is_mxboards(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            begins_with_tag = bool(args) and isinstance(args[0], str)
            if usual_order[0] != "tag":
                return begins_with_tag
            repeats_one = not kwargs.keys().isdisjoint(usual_order[: len(args)])
            return repeats_one or any(hasattr(type(value), "asnumpy") for value in args)

        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> None:
            kwargs = {renames.get(name, name): value for name, value in kwargs.items()}
            if order and is_mxboards(args, kwargs):
                method(self, **dict(zip(order, args, strict=False)), **kwargs)
            else:
                method(self, *args, **kwargs)

        return call

    return decorate
