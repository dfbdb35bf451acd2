"""Bins tensors where they are, so that only counts and moments leave a GPU, in one transfer.

Nothing here asks a device for a value, since that waits for all that is queued there. Tensors are
read in chunks, which bounds the extra memory, and widened to float64, which gives the bins that
`histograms` gives an array.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from runcast._media.histograms import Binned
from runcast._values.arrays import loaded, to_numpy

_HOST_CHUNK = 1 << 16  # It stays in the cache.
_DEVICE_CHUNK = 1 << 22
_SMALLEST_SPAN = 1e-300


class _NumPy:
    """The few operations in which the libraries differ. It has no state."""

    module_name = "numpy"

    def flat(self, values: Any) -> Any:
        """Complex numbers count as their real and imaginary parts, which keeps the norm."""
        values = np.ravel(values)
        return values.view(values.real.dtype) if values.dtype.kind == "c" else values

    def wide(self, values: Any) -> Any:
        """Always a copy."""
        return values.astype("float64")

    def refill(self, chunk: Any, values: Any) -> Any:
        """As `wide`, in the memory of an earlier chunk. Fresh pages cost more than the binning."""
        chunk = chunk[: values.shape[0]]
        chunk[:] = values
        return chunk

    def plain_range(self, values: Any) -> Any:
        """The lowest and the highest value on the host, in one array. Either may be NaN or inf."""
        return np.array([values.min(), values.max()], np.float64)

    def squares(self, values: Any) -> Any:
        """Their sum. `dot` would wake the threads of BLAS, which spin on a busy machine."""
        return np.einsum("i,i", values, values)

    def finite_or(self, values: Any, other: float) -> Any:
        module = sys.modules[self.module_name]
        return module.where(module.isfinite(values), values, module.full_like(values, other))

    def count(self, positions: Any, length: int) -> Any:
        """How often each whole part occurs."""
        return np.bincount(positions.astype(np.intp), minlength=length)


class _Paddle(_NumPy):
    """For a tensor on a device. On the host, NumPy is several times faster."""

    module_name = "paddle"

    def flat(self, values: Any) -> Any:
        return (values.as_real() if values.is_complex() else values).reshape([-1])

    def wide(self, values: Any) -> Any:
        is_wide = values.dtype == sys.modules["paddle"].float64
        return values.clone() if is_wide else values.astype("float64")

    def refill(self, chunk: Any, values: Any) -> Any:
        return self.wide(values)

    def squares(self, values: Any) -> Any:
        return values.dot(values)

    def count(self, positions: Any, length: int) -> Any:
        paddle, index = sys.modules["paddle"], positions.astype("int64")
        counts = paddle.zeros_like(index[:1]).tile([length])
        return paddle.index_add(counts, index, 0, paddle.ones_like(index))


class _Torch(_NumPy):
    """For a tensor on any device."""

    module_name = "torch"

    def flat(self, values: Any) -> Any:
        values = values.to_dense() if values.is_sparse else values
        if values.is_complex():
            values = sys.modules["torch"].view_as_real(values.resolve_conj())
        # In the order of memory, so that a channels-last tensor is not copied.
        return values.permute(sorted(range(values.ndim), key=values.stride)[::-1]).reshape(-1)

    def wide(self, values: Any) -> Any:
        return values.to(sys.modules["torch"].float64, copy=True)

    def plain_range(self, values: Any) -> Any:
        torch = sys.modules["torch"]
        try:
            return torch.stack(values.aminmax()).double()
        except RuntimeError:  # Such as for float8, which torch can only convert.
            return torch.full([2], math.nan, device="cpu")

    def squares(self, values: Any) -> Any:
        return values.dot(values)

    def finite_or(self, values: Any, other: float) -> Any:
        return values.nan_to_num(other, other, other)

    def count(self, positions: Any, length: int) -> Any:
        if _is_on_host(positions):
            return positions.short().bincount(minlength=length)
        # There `bincount` fetches the maximum, and `histc` raises under deterministic algorithms.
        index = positions.long()
        return index.new_zeros(length).scatter_add_(0, index, index.new_ones(1).expand_as(index))


def is_shard(tensor: Any) -> bool:
    """Whether other ranks have the rest of a parameter, as under FSDP or tensor parallelism."""
    placements = getattr(tensor, "placements", None) or ()
    is_whole = (type(placement).__name__ == "Replicate" for placement in placements)
    marks = ("_fsdp_flattened", "_is_flat_param", "is_distributed")
    return not all(is_whole) or any(getattr(tensor, mark, None) is True for mark in marks)


def bin_all(tensors: Mapping[str, Any], bins: int) -> dict[str, Binned]:
    """Of each tensor or array, or of this rank's part of it."""
    rows: dict[tuple[_NumPy, str], dict[str, Any]] = defaultdict(dict)
    sizes = {}
    with np.errstate(all="ignore"):
        for key, tensor in tensors.items():
            library, values = _local(tensor)
            values = library.flat(values)
            if size := values.shape[0]:
                rows[library, _device_of(values)][key] = _reduce(library, values, bins)
            sizes[key] = size
    binned = dict.fromkeys(tensors, Binned(np.zeros(bins, np.int64), 0, 0, 0, 0, 0, size=0))
    for (library, _), some in rows.items():
        table = to_numpy(sys.modules[library.module_name].stack(list(some.values())))
        for key, row in zip(some, table, strict=True):
            counts = row[:bins].astype(np.int64)
            counts[-1] += int(row[bins])  # The last bin has its right edge too.
            low, high, total, squares, all_squares = row[bins + 2 :].tolist()
            binned[key] = Binned(counts, low, high, total, squares, all_squares**0.5, sizes[key])
    return binned


def _reduce(library: _NumPy, values: Any, bins: int) -> Any:
    """The counts of the bins, of the maximum and of what is not finite, and then five figures."""
    module = sys.modules[library.module_name]
    # On the host it costs nothing to look, and finite values need half of the work.
    if is_finite := _is_on_host(values):
        low, high = library.plain_range(values)
        is_finite = math.isfinite((high - low) * bins)
    if not is_finite:
        low, high = _finite_range(library, values)
    # Paddle 3.0's `clip` would also cap it, at the largest float32.
    span = module.maximum(high - low, module.full_like(high, _SMALLEST_SPAN))
    counts: Any = 0
    moments: Any = 0
    for chunk in _chunks(library, values):
        finite = chunk if is_finite else library.finite_or(chunk, 0)
        squares = library.squares(finite)
        all_squares = squares if is_finite else library.squares(chunk)
        moments += module.stack([finite.sum(), squares, all_squares])
        chunk -= low
        chunk *= bins
        chunk /= span
        positions = chunk if is_finite else library.finite_or(chunk, bins + 1)
        counts += library.count(positions, bins + 2)
    concatenate = getattr(module, "concat", None) or module.concatenate
    return concatenate([library.wide(counts), module.stack([low, high]), moments])


def _finite_range(library: _NumPy, values: Any) -> tuple[Any, Any]:
    module, lows, highs = sys.modules[library.module_name], [], []
    for chunk in _chunks(library, values):
        lows.append(library.finite_or(chunk, math.inf).min())
        highs.append(library.finite_or(chunk, -math.inf).max())
    return module.stack(lows).min(), module.stack(highs).max()


def _chunks(library: _NumPy, values: Any) -> Iterator[Any]:
    """Copies in float64, which the caller may change. Each may overwrite the one before."""
    size = _HOST_CHUNK if _is_on_host(values) else _DEVICE_CHUNK
    yield (chunk := library.wide(values[:size]))
    for start in range(size, values.shape[0], size):
        yield library.refill(chunk, values[start : start + size])


def _local(tensor: Any) -> tuple[_NumPy, Any]:
    """Only rank zero is here, so gathering a distributed tensor would wait for ever."""
    if isinstance(tensor, loaded("torch", "Tensor") or ()):
        tensor = tensor.detach()
        tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        return _TORCH, tensor.cpu() if tensor.is_mps else tensor  # Apple's GPUs have no float64.
    if isinstance(tensor, loaded("paddle", "Tensor") or ()):
        # Paddle has no public name for a rank's part.
        tensor = (tensor._local_value() if tensor.is_dist() else tensor).detach()
        if not (_is_on_host(tensor) or tensor.is_selected_rows()):
            return _PADDLE, tensor
    return _NUMPY, to_numpy(tensor)


def _device_of(values: Any) -> str:
    return str(getattr(values, "place", None) or getattr(values, "device", "cpu"))


def _is_on_host(values: Any) -> bool:
    return "cpu" in _device_of(values)


_NUMPY, _PADDLE, _TORCH = _NumPy(), _Paddle(), _Torch()
