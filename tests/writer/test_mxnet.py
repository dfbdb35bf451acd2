"""MXNet needs an old NumPy, so these run in the tox environment `mxnet`."""

import numpy as np
import pytest

from runcast.callbacks.writer import SummaryWriter
from support import trackers
from support.media import samples_and_rate

mx = pytest.importorskip("mxnet")


def test_ndarrays_in_mxboards_calls():
    with SummaryWriter(logdir="runs") as writer:
        writer.add_scalar("loss", mx.nd.array([0.5]), 1)
        writer.add_scalar("acc", ("train", mx.nd.array([1])), 1)
        writer.add_histogram("weights", mx.nd.array([0, 1, 1]), 1, bins=2)
        writer.add_image("batch", mx.nd.ones((2, 3, 4, 4)), 1)
        writer.add_audio("audio", mx.nd.array([0, 1]), 8000, 1)
        writer.add_embedding(
            "embedding",
            mx.nd.eye(2),
            mx.nd.array([3, 4], dtype="int32"),
            mx.nd.ones((2, 1, 2, 2)),
            1,
        )
        writer.add_pr_curve("pr", mx.nd.array([0, 1]), mx.nd.array([0.2, 0.8]), 3, 1)
        writer.add_hparams({"scale": mx.nd.array([2])})

    seen = trackers.TENSORBOARD.read("default")
    assert seen.scalars == {"loss": [(1, 0.5)], "acc/train": [(1, 1)]}
    assert seen.histograms == {"weights": [(1, ([1, 2], [0, 0.5, 1]))]}
    np.testing.assert_equal(seen.images["batch"], [(1, np.full((4, 8, 3), 255))])
    assert (seen.audio["audio"][0][0], samples_and_rate(seen.audio["audio"][0][1])[1]) == (1, 8000)
    assert seen.embeddings == {"embedding": [(1, ([["3"], ["4"]], [[1, 0], [0, 1]]))]}
    assert seen.curves == {"pr": [(1, ([1, 1, 0], [0.5, 1, 0]))]}


def symbol():
    return mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc_fwd")


def block(is_hybridized):
    net = mx.gluon.nn.Dense(2, prefix="fc_")
    net.initialize()
    net.hybridize(is_hybridized)
    net(mx.nd.ones((1, 3)))
    return net


@pytest.mark.parametrize("make", [symbol, lambda: block(True), lambda: block(False)])
def test_a_symbol_graph(make):
    with SummaryWriter(logdir="runs") as writer:
        writer.add_graph(make())
    data, weight, bias = trackers.TENSORBOARD.read("default").graph["fc_fwd"]
    assert (data, weight[-7:], bias[-5:]) == ("data", "_weight", "_bias")
