"""Bins tensors where they are, so that only counts and moments leave a GPU, in one transfer.

Nothing here asks a device for a value, since that waits for all that is queued there. Tensors are
read in chunks, which bounds the extra memory, and widened to float64, which gives the bins that
`histograms` gives an array. A `library` is the module of NumPy, torch or Paddle.
"""

from __future__ import annotations

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from runcast._media.histograms import Binned, Bins, is_count_of_bins
from runcast._values.arrays import is_a, to_numpy

_HOST_CHUNK = 1 << 16  # It stays in the cache.
_DEVICE_CHUNK = 1 << 22
_SMALLEST_SPAN = 1e-300


def bin_tensors(tensors: Iterable[tuple[str, Any]], bins: Bins) -> list[tuple[str, Any, float]]:
    """The key of each tensor, what to give `log_histogram`, and its norm."""
    if is_count_of_bins(bins):
        return [(key, one, one.norm) for key, one in bin_all(tensors, cast(int, bins)).items()]
    # `log_histogram` itself applies edges, or says what is wrong with them.
    flat = {key: _flat(tensor)[1] for key, tensor in tensors}
    return [(key, flat[key], one.norm) for key, one in bin_all(flat.items(), 1).items()]


def bin_all(tensors: Iterable[tuple[str, Any]], bins: int) -> dict[str, Binned]:
    """Of each tensor or array, or of this rank's part of it. It keeps none of them."""
    rows: dict[tuple[Any, str], dict[str, Any]] = defaultdict(dict)
    sizes = {}
    with np.errstate(all="ignore"):
        for key, tensor in tensors:
            library, values = _flat(tensor)
            if size := values.shape[0]:
                rows[library, _device_of(values)][key] = _reduce(library, values, bins)
            sizes[key] = size
    binned = dict.fromkeys(sizes, Binned(np.zeros(bins, np.int64), 0, 0, 0, 0, 0, size=0))
    for (library, _), some in rows.items():
        table = to_numpy(library.stack(list(some.values())))
        for key, row in zip(some, table, strict=True):
            counts = row[:bins].astype(np.int64)
            counts[-1] += int(row[bins])  # The last bin has its right edge too.
            low, high, total, squares, all_squares = row[bins + 2 :].tolist()
            binned[key] = Binned(counts, low, high, total, squares, all_squares**0.5, sizes[key])
    return binned


def _flat(tensor: Any) -> tuple[Any, Any]:
    """The library to bin it with, and its values along one axis.

    Only rank zero is here, so gathering a distributed tensor would wait for ever. Complex numbers
    count as their real and imaginary parts, which keeps the norm.
    """
    if is_a(tensor, "torch", "Tensor"):
        torch, part = sys.modules["torch"], tensor.detach()
        part = part.to_local() if hasattr(part, "to_local") else part
        part = part.cpu() if part.is_mps else part  # Apple's GPUs have no float64.
        part = part.to_dense() if part.is_sparse else part
        part = torch.view_as_real(part.resolve_conj()) if part.is_complex() else part
        # In the order of memory, so that a channels-last tensor is not copied.
        return torch, part.permute(sorted(range(part.ndim), key=part.stride)[::-1]).reshape(-1)
    if is_a(tensor, "paddle", "Tensor"):
        # Paddle has no public name for a rank's part.
        tensor = (tensor._local_value() if tensor.is_dist() else tensor).detach()
        # On the host, NumPy is several times faster.
        if not (_is_on_host(tensor) or tensor.is_selected_rows()):
            tensor = tensor.as_real() if tensor.is_complex() else tensor
            return sys.modules["paddle"], tensor.reshape([-1])
    values = np.ravel(to_numpy(tensor))
    return np, values.view(values.real.dtype) if values.dtype.kind == "c" else values


def _reduce(library: Any, values: Any, bins: int) -> Any:
    """The counts of the bins, of the maximum and of what is not finite, and then five figures."""
    # On the host it costs nothing to look, and finite values need half of the work.
    if is_finite := _is_on_host(values):
        low, high = _plain_range(library, values)
        is_finite = math.isfinite((high - low) * bins)
    if not is_finite:
        lows, highs = [], []
        for chunk in _chunks(library, values):
            lows.append(_finite_or(library, chunk, math.inf).min())
            highs.append(_finite_or(library, chunk, -math.inf).max())
        low, high = library.stack(lows).min(), library.stack(highs).max()
    # Paddle 3.0's `clip` would also cap it, at the largest float32.
    span = library.maximum(high - low, library.full_like(high, _SMALLEST_SPAN))
    # NumPy's `dot` would wake the threads of BLAS, which spin on a busy machine.
    dot = functools.partial(np.einsum, "i,i") if library is np else library.dot
    counts: Any = 0
    moments: Any = 0
    for chunk in _chunks(library, values):
        finite = chunk if is_finite else _finite_or(library, chunk, 0)
        squares = dot(finite, finite)
        all_squares = squares if is_finite else dot(chunk, chunk)
        moments += library.stack([finite.sum(), squares, all_squares])
        chunk -= low
        chunk *= bins
        chunk /= span
        positions = chunk if is_finite else _finite_or(library, chunk, bins + 1)
        counts += _count(library, positions, bins + 2)
    concatenate = getattr(library, "concat", None) or library.concatenate
    return concatenate([_wide_copy(library, counts), library.stack([low, high]), moments])


def _plain_range(library: Any, values: Any) -> Any:
    """The lowest and the highest value on the host, in one array. Either may be NaN or inf."""
    if library is np:
        return np.array([values.min(), values.max()], np.float64)
    try:
        return library.stack(values.aminmax()).double()
    except RuntimeError:  # Such as for float8, which torch can only convert.
        return library.full([2], math.nan, device="cpu")


def _chunks(library: Any, values: Any) -> Iterator[Any]:
    """Copies in float64, which the caller may change. Each may overwrite the one before."""
    size = _HOST_CHUNK if _is_on_host(values) else _DEVICE_CHUNK
    yield (memory := _wide_copy(library, values[:size]))
    for start in range(size, values.shape[0], size):
        part = values[start : start + size]
        if library.__name__ == "paddle":
            yield _wide_copy(library, part)
        else:  # Fresh pages cost more than the binning.
            chunk = memory[: part.shape[0]]
            chunk[:] = part
            yield chunk


def _wide_copy(library: Any, values: Any) -> Any:
    if library.__name__ == "torch":
        return values.to(library.float64, copy=True)
    is_wide = library is not np and values.dtype == library.float64
    return values.clone() if is_wide else values.astype("float64")


def _finite_or(library: Any, values: Any, other: float) -> Any:
    if library.__name__ == "torch":
        return values.nan_to_num(other, other, other)
    return library.where(library.isfinite(values), values, library.full_like(values, other))


def _count(library: Any, positions: Any, length: int) -> Any:
    """How often each whole part occurs."""
    if library is np:
        return np.bincount(positions.astype(np.intp), minlength=length)
    if library.__name__ == "paddle":
        index = positions.astype("int64")
        counts = library.zeros_like(index[:1]).tile([length])
        return library.index_add(counts, index, 0, library.ones_like(index))
    if _is_on_host(positions):
        return positions.short().bincount(minlength=length)
    # There `bincount` fetches the maximum, and `histc` raises under deterministic algorithms.
    index = positions.long()
    return index.new_zeros(length).scatter_add_(0, index, index.new_ones(1).expand_as(index))


def _device_of(values: Any) -> str:
    return str(getattr(values, "place", None) or getattr(values, "device", "cpu"))


def _is_on_host(values: Any) -> bool:
    return "cpu" in _device_of(values)
