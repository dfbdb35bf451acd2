"""Sharded fits on two CPU ranks give the figures of a model that is not sharded."""

import importlib.util
from pathlib import Path

import pytest
import torch

from support.processes import TESTS, free_port, only_run, python


def fit(*words):
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    job = (f"--master-port={free_port()}", TESTS / "setups" / "sharded.py", *words)
    done = python(*launcher, *job, DS_ACCELERATOR="cpu")
    assert only_run().status == "finished"
    return only_run(), done.stderr


def unsharded(weight=1):
    """What plain torch gives in one process."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 3))
    inputs, curves = torch.linspace(-1, 1, 8).reshape(2, 4), {}
    optimizer, norm = torch.optim.SGD(model.parameters(), 0.1), torch.nn.utils.get_total_norm
    for step in range(3):
        optimizer.zero_grad()
        (model(inputs).square().mean() * weight).backward()
        values = {"weights_norm": norm(model.parameters())}
        values["gradients_norm"] = norm(parameter.grad for parameter in model.parameters())
        optimizer.step()
        values["first"] = values["all"] = model(inputs).sum()
        for key, value in values.items():
            curves.setdefault(key, []).append((step, pytest.approx(value.item(), rel=0.005)))
    return curves


def curves_of(data):
    return {key: data.metrics.get(key) for key in unsharded()}


def drawn_on():
    return sorted(int(path.name[-1]) for path in Path().glob("drawn-on-*"))


def test_fsdp_logs_the_whole_model_and_outlives_a_sample_that_fails():
    data, printed = fit("fsdp2", "--fails")
    whole = unsharded()
    assert curves_of(data) == {**whole, "first": whole["first"][1:], "all": whole["all"][1:]}
    assert printed.count("Cannot log the samples") == 1
    assert sum(data.media["gradients/first.weight"][0].counts) == 24
    assert sum(node["parameters"] for node in data.media["graph"][0].nodes) == 51
    assert "it is sharded" in printed

    assert data.metrics["clipped"] == whole["gradients_norm"]
    assert "Cannot log 'part': other ranks have parts of it; call its full_tensor()" in printed
    assert sum(data.media["own/shard_0"][0].counts) == 12


def test_tensor_parallelism():
    assert curves_of(fit("tensor")[0]) == unsharded()
    assert drawn_on() == [0, 1]


def test_the_first_fsdp_has_its_samples_and_says_that_its_norms_are_a_shards():
    data, _ = fit("fsdp1")
    assert curves_of(data) == {**unsharded(), "weights_norm": None, "gradients_norm": None}
    assert len(data.metrics["weights_norm/shard_0"]) == 3


def test_callbacks_that_only_rank_zero_has_hang_nothing():
    data, printed = fit("fsdp2", "--alone")
    assert "every rank needs this LogSamples" in printed
    assert drawn_on() == []
    assert sum(data.media["gradients/first.weight/shard_0"][0].counts) == 12


def test_ddp_draws_on_rank_zero_alone_and_its_wrapper_can_be_traced():
    data, _ = fit("ddp")
    assert (curves_of(data), drawn_on()) == (unsharded(), [0])
    operations = [node["operation"] for node in data.media["wrapped"][0].nodes]
    assert operations == ["Input", "Linear", "Tanh", "Linear", "Output"]


@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed")
@pytest.mark.parametrize(("stage", "ranks"), [(2, [0]), (3, [0, 1])])
def test_deepspeed_in_half_precision(stage, ranks):
    data, _ = fit(f"zero{stage}", "--precision=16-mixed", "--accumulate=2")
    # Lightning and DeepSpeed each divide the loss by the two batches.
    assert (curves_of(data), drawn_on()) == (unsharded(weight=0.5), ranks)
    assert sum(node["parameters"] for node in data.media["graph"][0].nodes) == 51
