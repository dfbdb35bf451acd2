"""All that the core knows of torch, Paddle and MXNet.

It never imports them. If the user has not, there is no tensor, worker or process group of theirs.
"""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


def is_array(value: object) -> bool:
    return (
        isinstance(value, np.ndarray)
        or _is_tensor(value, "torch")
        or _is_tensor(value, "paddle")
        or hasattr(type(value), "asnumpy")
    )


def to_numpy(value: Any) -> NDArray[Any]:
    """The values of a tensor or array-like, on the host. It may share memory with `value`."""
    if _is_tensor(value, "torch"):
        value = value.detach().cpu()
        value = value.to_dense() if value.is_sparse else value
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16 or float8.
        return np.asarray(value.numpy(force=True))
    if _is_tensor(value, "paddle"):
        value = value.detach()
        if "bfloat16" in str(value.dtype):
            value = value.astype("float32")  # Its own `numpy` gives the raw bits as uint16.
        return np.asarray(value.numpy())
    if hasattr(type(value), "asnumpy"):
        return np.asarray(value.asnumpy())
    if hasattr(value, "mask") and hasattr(value, "filled"):  # What is masked must not show as 0.
        value = value.astype(np.float64).filled(np.nan) if value.mask.any() else value
    return np.asarray(value)


def fetch_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """The one-element tensors among `values` as numbers, in one transfer per device and type.

    Each transfer from a GPU waits for all that is queued there. What is left out is for `to_numpy`.
    """
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for framework, place in (("torch", "device"), ("paddle", "place")):
        tensor = _loaded(framework, "Tensor")
        for key, value in values.items():
            # Stacking distributed tensors, which torch makes a subclass, can be a collective call.
            if type(value) is tensor and not (framework == "paddle" and value.is_dist()):
                groups[framework, str(getattr(value, place)), str(value.dtype)].append(key)
    numbers: dict[str, Any] = {}
    for (framework, *_), keys in groups.items():
        with contextlib.suppress(Exception):  # One may be sparse, or no scalar.
            tensors = [values[key].detach().reshape([]) for key in keys]
            stacked = to_numpy(sys.modules[framework].stack(tensors))
            numbers.update(zip(keys, stacked.tolist(), strict=True))
    return numbers


def in_data_worker() -> bool:
    probes = (_loaded(module, "get_worker_info") for module in ("torch.utils.data", "paddle.io"))
    return any(probe and probe() is not None for probe in probes)


def group_rank() -> int | None:
    """This process's global rank, if a process group is up. It makes no collective call."""
    group = _process_group()
    return int(group.get_rank()) if group else None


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
        is_initialized = _loaded(module, "is_initialized")
        if is_initialized and is_initialized():
            return sys.modules[module]
    return None


def _is_tensor(value: object, framework: str) -> bool:
    return isinstance(value, _loaded(framework, "Tensor") or ())


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
