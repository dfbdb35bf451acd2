"""One value of a config or a table as a number, a text or None."""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import inspect
import numbers
import os
import re
from typing import Any

import numpy as np

from runcast._values import arrays

Leaf = bool | int | float | str | None

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def to_leaf(value: Any) -> Leaf:
    """A missing value is None. A date or a duration reads alike, whichever library made it."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, (np.datetime64, np.timedelta64)):
        value = _as_python_time(value)
    elif isinstance(value, np.generic):
        value = arrays.to_numpy(value).item()
    elif arrays.is_a(value, "pyarrow", "Scalar"):
        value = value.as_py()
    if value is None or any(value is arrays.loaded("pandas", name) for name in ("NA", "NaT")):
        return None
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 2**63 else str(value)
    if isinstance(value, (numbers.Real, decimal.Decimal)):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta) and not getattr(value, "nanoseconds", 0):
        # Python would write minus one second as "-1 day, 23:59:59".
        return "-" * (value.days < 0) + datetime.timedelta.__str__(abs(value))
    if isinstance(value, functools.partial):
        keywords = "".join(f", {name}={to_leaf(item)}" for name, item in value.keywords.items())
        return f"partial({to_leaf(value.func)}{keywords})"
    if inspect.isclass(value) or inspect.isroutine(value):
        return f"{value.__module__}.{value.__qualname__}"
    # An address would differ between runs that are otherwise alike.
    return _ADDRESS.sub("", str(value))


def _as_python_time(value: Any) -> object:
    """NumPy's `item` gives a bare count for what Python cannot hold, such as nanoseconds."""
    if not isinstance(item := value.item(), int):
        return item
    is_fine = np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as")
    if is_fine and (rounded := value.astype(f"{value.dtype.kind}8[us]")) == value:
        return rounded.item()
    return str(value).replace("T", " ")
