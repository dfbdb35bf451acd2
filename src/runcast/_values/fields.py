"""The fields of a config or a table's row, whichever library made it."""

from __future__ import annotations

import argparse
import contextlib
import copy
import dataclasses
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from runcast._values import arrays

_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
# As transformers, mmengine, DotMap and absl's flags spell it.
_EXPORTS = ("to_dict", "as_dict", "_asdict", "toDict", "flag_values_dict")


class _Fields(Mapping[Any, Any]):
    """Reads a field only when asked, so that one that raises does not hide the others."""

    def __init__(self, names: Iterable[Any], read: Callable[[Any], Any]) -> None:
        self._names, self._read = list(names), read

    def __getitem__(self, name: Any) -> Any:
        return self._read(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def fields_of(value: Any, any_object: bool) -> Mapping[Any, Any] | None:
    """The fields that `value` declares. With `any_object`, its attributes if it declares none."""
    kind = type(value)
    if kind in (str, int, float, bool, list, type(None)):
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return attributes_of(value) if any_object else None
    if isinstance(value, _NAMESPACES):
        return vars(value)
    if (names := _declared_names(value)) is not None:
        # A config of transformers is a dataclass that takes further fields.
        more = (name for name in _exported(value) or () if hasattr(value, str(name)))
        return _Fields(dict.fromkeys([*names, *more]), lambda name: getattr(value, name))
    if any(base.__module__.startswith("pydantic.") and base.__name__ == "BaseModel"
           for base in kind.__mro__):  # fmt: skip
        return dict(value)
    if arrays.is_a(value, "google.protobuf.message", "Message"):
        return _fields_of_message(value)
    has_labels = arrays.is_a(value, "pandas", "Series") and value.index.dtype.kind not in "iu"
    if arrays.is_array(value) and not (has_labels or arrays.is_data_frame(value)):
        return None
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        return _Fields(value.keys(), value.__getitem__)
    if (exported := _exported(value)) is not None:
        return exported
    return attributes_of(value) if any_object else None


def with_field(config: Any, name: Any, value: Any) -> Any:
    """A copy of a config that `fields_of` can read, with one field changed."""
    kind = type(config)
    if isinstance(config, tuple):
        return config._replace(**{name: value})  # type: ignore[attr-defined]
    if hasattr(kind, "model_copy"):
        return config.model_copy(update={name: value})
    if hasattr(kind, "__struct_fields__"):
        return arrays.loaded("msgspec.structs", "replace")(config, **{name: value})
    if hasattr(kind, "as_configdict"):  # The frozen config of ml_collections.
        return kind(with_field(config.as_configdict(), name, value))
    is_declared = _declared_names(config) is not None
    is_shallow = is_declared or isinstance(config, (Mapping, *_NAMESPACES))
    # The others may keep their fields in a container, which a shallow copy would share.
    changed = copy.copy(config) if is_shallow else copy.deepcopy(config)
    if is_declared and not isinstance(config, Mapping):
        # Also on a frozen dataclass, and without running its `__post_init__` a second time.
        object.__setattr__(changed, name, value)
    elif isinstance(config, Mapping) or hasattr(kind, "__setitem__"):
        changed[name] = value
    elif hasattr(kind, "ClearField"):  # protobuf lets no list or message be assigned.
        changed.ClearField(name)
        changed.MergeFrom(kind(**{name: value}))
    else:
        setattr(changed, name, value)
    return changed


def attributes_of(value: Any) -> Mapping[str, Any] | None:
    """The public data of an object, a class or a module. Properties count if there is no other."""
    is_class = isinstance(value, type)
    found: dict[str, Any] = {}
    for owner in reversed((value if is_class else type(value)).__mro__):
        found.update(vars(owner))
    found.update({} if is_class else getattr(value, "__dict__", {}))
    public = {name: item for name, item in found.items() if not name.startswith("_")}
    names = [
        name
        for name, item in public.items()
        if not (hasattr(type(item), "__get__") or inspect.ismodule(item))
        or (not is_class and inspect.ismemberdescriptor(item) and hasattr(value, name))
    ]
    if not (names or is_class):
        names = [name for name, item in public.items() if inspect.isdatadescriptor(item)]

    def read(name: str) -> Any:
        item = getattr(value, name)
        is_section = isinstance(item, type) and item.__qualname__.endswith(f".{name}")
        return attributes_of(item) if is_section else item

    return _Fields(names, read) if names else None


def has_methods(kind: type) -> bool:
    methods = inspect.getmembers(kind, inspect.isfunction)
    return any(name == "__call__" or not name.startswith("_") for name, _ in methods)


def _declared_names(value: Any) -> Iterable[str] | None:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return getattr(kind, "_fields" if isinstance(value, tuple) else "__struct_fields__", None)


def _exported(value: Any) -> Mapping[Any, Any] | None:
    for method in (method for method in _EXPORTS if hasattr(type(value), method)):
        with contextlib.suppress(Exception):  # It may want arguments, or fail to copy a field.
            if isinstance(fields := getattr(value, method)(), Mapping):
                return fields
    return None


def _fields_of_message(message: Any) -> dict[str, Any]:
    """Also the numbers that have their default, which protobuf's own export leaves out."""
    given = {field.name for field, _ in message.ListFields()}
    fields = {}
    for field in message.DESCRIPTOR.fields:
        if field.name in given or not (field.message_type or field.containing_oneof):
            value = getattr(message, field.name)
            choices = field.enum_type.values_by_number if field.enum_type else {}
            is_choice = isinstance(value, int) and value in choices
            fields[field.name] = choices[value].name if is_choice else value
    return fields
