"""The workers and process groups of torch and Paddle. It never imports them."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, TypeVar

from runcast._values.arrays import loaded

T = TypeVar("T")


def in_data_worker() -> bool:
    probes = (loaded(module, "get_worker_info") for module in ("torch.utils.data", "paddle.io"))
    return any(probe and probe() is not None for probe in probes)


def group_rank() -> int | None:
    """This process's global rank, if a process group is up. It makes no collective call."""
    group = _process_group()
    return int(group.get_rank()) if group else None


def group_size() -> int:
    group = _process_group()
    return int(group.get_world_size()) if group else 1


def count(key: str, add: int = 0) -> int:
    """A counter in the process group's store, which starts at 0. It waits for no other rank."""
    # Neither framework has a public way to its store. With none, no rank hears of another.
    with contextlib.suppress(AttributeError, RuntimeError, OSError, ValueError):
        group = _process_group()
        if "torch" in group.__name__:
            return int(group.distributed_c10d._get_default_store().add(key, add))
        return int(group.collective._default_store.add(key, add))
    return add


def gather(item: T) -> list[T]:
    """Every rank's `item`, in order of rank. Every rank must call this."""
    group = _process_group()
    if group is None or group.get_world_size() == 1:
        return [item]
    # torch fills the list that it is given, and Paddle appends to it.
    items: list[Any] = [None] * group.get_world_size() if "torch" in group.__name__ else []
    group.all_gather_object(items, item)
    return items


def _process_group() -> Any:
    for module in ("torch.distributed", "paddle.distributed"):
        is_initialized = loaded(module, "is_initialized")
        if is_initialized and is_initialized():
            return sys.modules[module]
    return None
