"""The owner of every change to the process: it records each, and undoes it after the last user.

A wrapper is a plain function rather than a proxy, so it pickles and binds as the original does.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import inspect
import sys
import threading
import weakref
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
    """Owns some changes that are undone together. Wrappers run on their callers' threads."""

    def __init__(self, owner: str = "autolog") -> None:
        self.is_on = True
        self.undoing: list[Callable[[], object]] = []
        """What `undo` calls, from the last to the first."""
        self._owner, self._errors = owner, ErrorReporter()
        self._inside = threading.local()

    def replace(self, owner: object, name: str, new: object) -> None:
        """Undoing it leaves alone whatever someone else has put on top since."""
        before = getattr(owner, "__dict__", {}).get(name)
        setattr(owner, name, new)

        def undo() -> None:
            if getattr(owner, "__dict__", {}).get(name) is new:
                delattr(owner, name) if before is None else setattr(owner, name, before)

        self.undoing.append(undo)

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
        self.undoing.append(lambda: _swap(owner, name, wrapper, original))

    def after(
        self, owner: object, name: str, note: Callable[[Call], None], family: str | None = None
    ) -> None:
        """Have `note` see each call that has returned."""

        @contextlib.contextmanager
        def around(call: Call) -> Iterator[None]:
            yield
            note(call)

        self.around(owner, name, around, family)

    def after_argparse(self, note: Callable[[Any, Any], None]) -> None:
        """Have `note` see each parser, and the namespace that it gives."""

        def unpack(call: Call) -> None:
            note(call.args[0], call.result[0] if isinstance(call.result, tuple) else call.result)

        for kind in ("", "known_", "intermixed_", "known_intermixed_"):
            self.after(argparse.ArgumentParser, f"parse_{kind}args", unpack, family="argparse")

    def undo(self) -> None:
        """A wrapper that another library has wrapped since stays in place, and does nothing."""
        self.is_on = False
        while self.undoing:
            self.undoing.pop()()

    @contextlib.contextmanager
    def guarding(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever it is, the script must not see it.
            message = f"{self._owner} cannot report {what} ({describe(error)}). The script goes on."
            self._errors.report_later(message, topic=(what, type(error).__name__), cause=error)


class Hook:
    """Patches that are in place for as long as some object, such as a run, holds them.

    Any thread may use it. It has no lock, since a finalizer or a signal handler may release it.
    """

    def __init__(self, install: Callable[[Patches], object]) -> None:
        self._install = install
        self._holders: dict[int, weakref.ref[Any]] = {}
        self._installed: dict[None, Patches] = {}
        """One entry at most. `setdefault` and `pop` each let one thread win."""

    @property
    def holders(self) -> list[Any]:
        """The earliest first."""
        return [holder for ref in self._holders.copy().values() if (holder := ref()) is not None]

    @property
    def patches(self) -> Patches | None:
        return self._installed.get(None)

    def hold(self, holder: object) -> None:
        """Until it is released or collected."""
        key = id(holder)
        self._holders[key] = weakref.ref(holder, lambda _: self._forget(key))
        self._settle()

    def release(self, holder: object) -> None:
        self._forget(id(holder))

    def release_all(self) -> None:
        self._holders.clear()
        self._settle()

    def _forget(self, key: int) -> None:
        self._holders.pop(key, None)
        self._settle()

    def _settle(self) -> None:
        if not self._holders and (patches := self._installed.pop(None, None)):
            patches.undo()
        new = Patches("runcast")
        if self._holders and self._installed.setdefault(None, new) is new:
            self._install(new)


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
