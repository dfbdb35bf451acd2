"""Histograms and norms that are reduced where a tensor is. No GPU takes part.

The code for a device runs on the CPU for its values, and on torch's meta device, which raises if a
value is asked for, for its transfers.
"""

import math

import numpy as np
import paddle
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import runcast
from runcast import Run, RuncastWarning
from runcast._media import binning
from runcast._values.arrays import to_numpy
from runcast.callbacks._watching import log_histograms

NORMAL = np.random.default_rng(0).normal(size=(70, 1000)).astype(np.float32)
VALUES = {
    "normal": NORMAL,
    "on the edges": np.arange(-64, 65, dtype=np.float32),
    "constant": np.full(3, 7, np.float32),
    "one": np.array(2, np.float32),
    "none": np.zeros((0, 3), np.float32),
    "with inf": np.array([1, 2, math.inf, -math.inf, 4], np.float32),
    "with NaN": np.array([1, math.nan, math.inf, 4], np.float32),
    "only NaN": np.full(2, math.nan, np.float32),
    "huge": np.array([-3e38, 1, 3e38], np.float32),
}
KINDS = {
    "numpy": lambda values: values,
    "numpy float64": lambda values: values.astype(np.float64),
    "torch": torch.from_numpy,
    "torch bf16": lambda values: torch.from_numpy(values).bfloat16(),
    "torch float64": lambda values: torch.from_numpy(values).double(),
    "torch transposed": lambda values: torch.from_numpy(values).t(),
    "torch sparse": lambda values: torch.from_numpy(values).to_sparse(),
    "paddle": paddle.to_tensor,
    "paddle float64": lambda values: paddle.to_tensor(values).astype("float64"),
    "paddle bf16": lambda values: paddle.to_tensor(values).astype("bfloat16"),
}


def watch(run, tensors, bins=64):
    log_histograms([run], tensors.items(), 0, weights=True, gradients=False, bins=bins)


@pytest.mark.filterwarnings("ignore:.*are left out:runcast.RuncastWarning")
@pytest.mark.parametrize("is_on_host", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_bins_are_those_of_log_histogram(kind, is_on_host, monkeypatch):
    monkeypatch.setattr(binning, "_is_on_host", lambda values: is_on_host)
    monkeypatch.setattr(binning, "_DEVICE_CHUNK", 30_000)
    tensors = {name: KINDS[kind](values) for name, values in VALUES.items()}
    with Run([]) as run:
        for name, tensor in tensors.items():
            run.log_histogram(name, tensor, 0)
        watch(run, tensors)
    data = runcast.read(run.dir)
    for name, tensor in tensors.items():
        [found], [expected] = data.media[f"weights/{name}"], data.media[name]
        assert (found.counts, found.edges) == (expected.counts, expected.edges), name
        assert found.total == pytest.approx(expected.total, abs=1)
        assert found.total_of_squares == pytest.approx(expected.total_of_squares)
        # Taken afterwards, so that it also shows whether the tensor was changed.
        norm = np.linalg.norm(to_numpy(tensor).astype(np.float64))
        assert data.metrics[f"weights_norm/{name}"] == [(0, pytest.approx(norm, nan_ok=True))]


@pytest.mark.parametrize("is_on_host", [True, False])
@pytest.mark.parametrize("make", [np.array, torch.tensor, paddle.to_tensor])
def test_a_complex_parameter_has_its_whole_norm(make, is_on_host, monkeypatch):
    monkeypatch.setattr(binning, "_is_on_host", lambda values: is_on_host)
    with Run([]) as run:
        watch(run, {"z": make([3 + 4j])}, bins=2)
    data = runcast.read(run.dir)
    assert data.metrics["weights_norm"] == [(0, 5)]
    assert data.media["weights/z"][0].edges == [3, 3.5, 4]


def test_a_type_with_no_arithmetic_is_binned_too():
    binned = binning.bin_all([("a", torch.tensor([3.0, 4.0]).to(torch.float8_e4m3fn))], 2)["a"]
    assert (binned.counts.tolist(), binned.norm) == ([1, 1], 5)


def test_bins_may_be_edges_and_wrong_ones_cost_no_norm():
    with Run([]) as run:
        watch(run, {"a": torch.tensor([3.0, 4.0])}, bins=[0, 3.5, 10])
        with pytest.warns(RuncastWarning, match="bins must be"):
            watch(run, {"b": torch.tensor([3.0, 4.0])}, bins=0)
    data = runcast.read(run.dir)
    assert (data.media["weights/a"][0].counts, data.metrics["weights_norm/b"]) == ([1, 1], [(0, 5)])


def test_only_counts_and_moments_leave_a_device_in_one_transfer_and_bounded_memory():
    transfers, sizes = [], []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if str((kwargs or {}).get("device")) == "cpu" and args[0].is_meta:
                transfers.append(args[0].shape)
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            result = operation(*args, **kwargs or {})
            if not operation.is_view:
                sizes.append(result.nbytes)
            return result

    big = torch.empty(64, 64, 128, 128, dtype=torch.bfloat16, device="meta")
    tensors = {"a": big.to(memory_format=torch.channels_last), "b": torch.empty(5, device="meta")}
    with Watching():
        binning.bin_all(tensors.items(), 64)
    assert transfers == [(2, 71)]
    assert max(sizes) == 32 << 20


@pytest.mark.skipif(torch.__version__ < "2.6", reason="`fully_shard` is public since torch 2.6")
def test_a_shard_is_said_to_be_one_and_is_not_gathered():
    from torch.distributed import device_mesh, fsdp
    from torch.testing._internal.distributed.fake_pg import FakeStore

    layer = torch.nn.Linear(1, 4, bias=False)
    layer.weight.data = torch.tensor([[3.0], [4.0], [100.0], [100.0]])
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        fsdp.fully_shard(layer, mesh=device_mesh.init_device_mesh("cpu", (2,)))
        with Run([]) as run:
            watch(run, dict(layer.named_parameters()))
    finally:
        torch.distributed.destroy_process_group()
    assert runcast.read(run.dir).metrics["weights_norm/shard_0"] == [(0, 5)]
