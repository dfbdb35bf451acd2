"""Any library's arrays as NumPy arrays.

It imports no framework. If the user has not, there is no tensor of theirs.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__dlpack__", "asnumpy")


def is_array(value: object) -> bool:
    """By the protocols of NumPy, DLPack and MXNet. A NumPy scalar or a PIL image is none."""
    if isinstance(value, (int, float, str, np.generic, loaded("PIL.Image", "Image") or ())):
        return False
    # Some configs make up any attribute that they are asked for, so the value itself is not asked.
    own = () if isinstance(value, type) else getattr(value, "__dict__", ())
    return any(hasattr(type(value), name) or name in own for name in _PROTOCOLS)


def is_data_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "to_dict")


def is_shard(tensor: Any) -> bool:
    """Whether other ranks have the rest of it, as under FSDP, tensor parallelism or ZeRO-3."""
    placements = getattr(tensor, "placements", None) or ()
    mesh: Any = placements and (getattr(tensor, "device_mesh", None) or tensor.process_mesh)
    kinds = (type(one).__name__ for axis, one in enumerate(placements) if mesh.shape[axis] > 1)
    marks = ("_fsdp_flattened", "_is_flat_param", "is_distributed")
    is_marked = any(getattr(tensor, mark, None) is True for mark in marks)
    return is_marked or hasattr(tensor, "ds_id") or any(kind != "Replicate" for kind in kinds)


def to_numpy(value: Any) -> NDArray[Any]:
    """The values of a tensor or array-like, on the host. It may share memory with `value`."""
    if is_a(value, "torch", "Tensor"):
        if hasattr(value, "to_local") and is_shard(value):  # Gathering it would wait for ever.
            raise ValueError("other ranks have parts of it; call its full_tensor() on every rank")
        value = value.detach()
        value = (value.to_local() if hasattr(value, "to_local") else value).cpu()
        value = value.to_dense() if value.is_sparse else value
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16 or float8.
        return np.asarray(value.numpy(force=True))
    if is_a(value, "paddle", "Tensor"):
        value = value.detach()
        if "bfloat16" in str(value.dtype):
            value = value.astype("float32")  # Its own `numpy` gives the raw bits as uint16.
        return np.asarray(value.numpy())
    if hasattr(type(value), "asnumpy"):
        return np.asarray(value.asnumpy())
    if _is_masked(value) and value.mask.any():  # It must not show as 0.
        return np.asarray(np.ma.filled(value.astype(np.float64), np.nan))
    if isinstance(value, (list, tuple)) and value and is_array(value[0]):
        value = [to_numpy(item) for item in value]
    return _in_builtin_type(_by_protocol(value))


def to_list(value: Any) -> Any:
    """An array's items, with its dates and missing values. With no axis, it gives the one item."""
    for method in ("to_pylist", "to_list"):  # Arrow; pandas and polars.
        if hasattr(type(value), method):
            return getattr(value, method)()
    array = value if _is_masked(value) else to_numpy(value)
    if array.dtype.kind in "mM":  # `tolist` turns nanoseconds into bare counts.
        return list(array) if array.ndim else array[()]
    return array.tolist()


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else to_numpy(value).shape)


def fetch_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """The one-element tensors among `values` as numbers, in one transfer per device and type.

    Each transfer from a GPU waits for all that is queued there. What is left out is for `to_numpy`.
    """
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for framework, place in (("torch", "device"), ("paddle", "place")):
        tensor = loaded(framework, "Tensor")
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


def _by_protocol(value: Any) -> NDArray[Any]:
    if not hasattr(type(value), "__dlpack__"):
        return np.asarray(value)
    readers: list[Any] = [
        np.asarray if hasattr(type(value), "__array__") else np.from_dlpack,
        functools.partial(np.from_dlpack, device="cpu"),  # A GPU's array refuses the first.
        # NumPy's DLPack has no bfloat16 or float8.
        *(loaded(framework, "from_dlpack") for framework in ("torch", "jax.numpy", "paddle")),
    ]
    errors = []
    for read in filter(None, readers):
        try:
            array = read(value)
        except Exception as error:  # Each library refuses in its own way.
            errors.append(error)
        else:
            return array if isinstance(array, np.ndarray) else to_numpy(array)
    raise errors[0]


def _in_builtin_type(array: NDArray[Any]) -> NDArray[Any]:
    """Widen the types that ml_dtypes adds to NumPy, such as JAX's bfloat16, float8 and int4."""
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    name = array.dtype.name
    return array.astype("int8" if "int" in name else "complex64" if "complex" in name else "f4")


def _is_masked(value: object) -> bool:
    """`np.ma` would be imported at its first use, and Ctrl-C can leave the import lock held."""
    return is_a(value, "numpy.ma", "MaskedArray")


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a class of a module that may not have been imported."""
    return isinstance(value, loaded(module, name) or ())


def loaded(module: str, name: str) -> Any:
    """A name from a module that the user has imported, else None."""
    return getattr(sys.modules.get(module), name, None)
