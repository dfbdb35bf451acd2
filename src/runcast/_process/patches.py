"""Wraps other libraries' functions so that it can be undone, and so that they never fail of it.

The wrappers are plain functions rather than proxies, so they pickle and bind as the originals do.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import wrapt

from runcast._errors import ErrorReporter, describe


@dataclass
class Call:
    """One call of a wrapped function, on the thread that makes it."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None

    def named(self) -> dict[str, Any]:
        """The arguments by their names, defaults included."""
        bound = _signature(self.function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def replace(self, name: str, value: object) -> None:
        """The others are passed as they were, which matters to a function that wraps another."""
        positional = list(_signature(self.function).bind_partial(*self.args).arguments)
        if name in positional:
            at = positional.index(name)
            self.args = (*self.args[:at], value, *self.args[at + 1 :])
        else:
            self.kwargs = {**self.kwargs, name: value}


Around = Callable[[Call], contextlib.AbstractContextManager[object]]

_signature = functools.cache(inspect.signature)


class Patches:
    """Owns the wrappers that one capture has put in place. They run on their callers' threads."""

    def __init__(self) -> None:
        self.is_on = True
        self._errors = ErrorReporter()
        self._undo: list[Callable[[], None]] = []
        self._inside = threading.local()

    def on_import(
        self, name: str, watch: Callable[[ModuleType], None], title: str | None = None
    ) -> None:
        """Call `watch` once the module is imported: now, if it has been."""

        def hook(module: ModuleType) -> None:
            if self.is_on:
                with self.guarding(title or name):
                    watch(module)

        wrapt.register_post_import_hook(hook, name)

    def around(self, owner: object, name: str, around: Around, family: str | None = None) -> None:
        """Run each call inside `around`. Of the nested calls of a family, only the outermost."""
        original = getattr(owner, name)
        what, mark = getattr(original, "__qualname__", name), family or name

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            inside = vars(self._inside)
            if not self.is_on or mark in inside:
                return original(*args, **kwargs)
            call, stack = Call(original, args, kwargs), contextlib.ExitStack()
            inside[mark] = True
            try:
                with self.guarding(what):
                    stack.enter_context(around(call))
                try:
                    call.result = original(*call.args, **call.kwargs)
                except BaseException as error:
                    frames = error.__traceback__
                    with self.guarding(what):
                        stack.__exit__(type(error), error, frames)
                    error.__traceback__ = frames
                    raise
                with self.guarding(what):
                    stack.close()
                return call.result
            finally:
                del inside[mark]

        _swap(owner, name, original, wrapper)
        self._undo.append(lambda: _swap(owner, name, wrapper, original))

    def after(
        self, owner: object, name: str, note: Callable[[Call], None], family: str | None = None
    ) -> None:
        """Have `note` see each call that has returned."""

        @contextlib.contextmanager
        def around(call: Call) -> Iterator[None]:
            yield
            note(call)

        self.around(owner, name, around, family)

    def undo(self) -> None:
        """A wrapper that another library has wrapped since stays in place, and does nothing."""
        self.is_on = False
        while self._undo:
            self._undo.pop()()

    @contextlib.contextmanager
    def guarding(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever it is, the script must not see it.
            message = f"autolog cannot report {what} ({describe(error)}). The script goes on."
            self._errors.report_later(message, topic=(what, type(error).__name__), cause=error)


def replace_attribute(owner: object, name: str, new: object) -> Callable[[], None]:
    """Returns what undoes it. That leaves alone whatever someone else has put on top since."""
    before = vars(owner).get(name) if hasattr(owner, "__dict__") else None
    setattr(owner, name, new)

    def undo() -> None:
        if getattr(owner, "__dict__", {}).get(name) is new:
            delattr(owner, name) if before is None else setattr(owner, name, before)

    return undo


def _swap(owner: object, name: str, old: object, new: object) -> None:
    if not isinstance(owner, ModuleType):
        if vars(owner).get(name) is old:
            setattr(owner, name, new)
        return
    # `from paddle import save` has given the function a name in other modules too.
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # It wakes no lazy module.
            names.update({alias: new for alias, value in names.copy().items() if value is old})
