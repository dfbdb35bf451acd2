"""Finds the objects that a parser has left behind.

The collector knows them wherever they are. Reading a frame's variables would instead keep all of
them alive, the model included, until its function returns.
"""

from __future__ import annotations

import gc
from typing import Any


def instances_of(kind: type | None) -> list[Any]:
    if kind is None:
        return []
    kinds = [kind]
    for known in kinds:
        kinds += type.__subclasses__(known)
    return [found for found in gc.get_referrers(*kinds) if issubclass(type(found), kind)]
