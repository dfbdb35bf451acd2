import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.tensorboard
from matplotlib import pyplot

import runcast
from runcast.callbacks.writer import SummaryWriter
from support import trackers
from support.media import samples_and_rate
from support.processes import only_run


def write_everything(writer):
    image = torch.arange(36, dtype=torch.uint8).reshape(3, 4, 3)
    writer.add_scalar("loss", torch.tensor(0.5), 1, 1e9)
    writer.add_image("image", image, 2)
    writer.add_image("flat", image[0], 2, dataformats="WH")
    writer.add_images("batch", torch.stack([image] * 10), global_step=3)
    writer.add_histogram("histogram", torch.arange(10.0), 4, bins=[0, 5, 10])
    writer.add_pr_curve("pr", torch.tensor([0, 1, 1]), torch.tensor([0.1, 0.3, 0.8]), 5, 5)
    writer.add_audio("audio", torch.tensor([[0.0, 1.0, -1.0]]), 6, 8000)
    writer.close()


def test_tensorboard_shows_what_torchs_own_writer_gives():
    write_everything(torch.utils.tensorboard.SummaryWriter("stock/default/run/tensorboard"))
    write_everything(SummaryWriter("runs"))
    stock, ours = (trackers.TENSORBOARD.read("default", root) for root in ("stock", "runs"))

    assert ours.native.Scalars("loss") == stock.native.Scalars("loss")
    assert (ours.curves, ours.histograms) == (stock.curves, stock.histograms)
    np.testing.assert_array_equal(ours.images["flat"][0][1], stock.images["flat"][0][1][..., 0])
    for key in ("image", "batch"):
        np.testing.assert_equal(ours.images[key], stock.images[key])
    np.testing.assert_equal(
        *(samples_and_rate(seen.audio["audio"][0][1]) for seen in (ours, stock))
    )


@pytest.mark.parametrize("name", [name for name in vars(SummaryWriter) if name.startswith("add_")])
def test_each_method_binds_torchs_arguments(name):
    theirs = list(
        inspect.signature(getattr(torch.utils.tensorboard.SummaryWriter, name)).parameters
    )
    ours = list(inspect.signature(getattr(SummaryWriter, name)).parameters)
    assert ours[: len(theirs)] == theirs


def test_the_other_kinds():
    figure = pyplot.figure()
    with SummaryWriter(logdir="runs", backends=[]) as writer:
        writer.add_scalars("both", {"a": 1, "b": 2}, 1)
        writer.add_text("text", "hello", 1)
        writer.add_figure("figure", figure, 1)
        writer.add_video("video", torch.zeros(2, 3, 1, 4, 4), 1, fps=2)
        writer.add_embedding(torch.eye(2), [["a", "x"], ["b", "y"]], metadata_header=["l", "m"])
        writer.add_graph(torch.nn.Linear(2, 2), torch.ones(2))
        writer.add_hparams({"lr": 0.1}, {"best": 3})

    data = only_run()
    assert set(data.media) == {"text", "figure", "video", "default", "graph"}
    assert (set(data.metrics), data.hparams) == ({"both/a", "both/b", "best"}, {"lr": 0.1})
    assert not pyplot.fignum_exists(figure.number)
    assert data.status == "finished"


def test_mxboards_spellings_work_with_numpy_too():
    with SummaryWriter(logdir="runs", flush_secs=5, verbose=False, backends=[]) as writer:
        writer.add_scalar(tag="pair", value=("a", 1), global_step=1)
        writer.add_scalar("dict", {"b": 2}, 1)
        writer.add_image(tag="image", image=np.zeros((2, 1, 4, 4)))
        writer.add_audio("audio", np.zeros(5), 8000, global_step=2)
        writer.add_embedding("embedding", np.eye(2), ["a", "b"])
        writer.add_pr_curve("pr", [0, 1], [0.2, 0.8], 11, global_step=3)
        writer.export_scalars("scalars.json")

    media = only_run().media
    assert (media["pr"][0].step, len(media["pr"][0].thresholds), media["audio"][0].step) == (
        3,
        11,
        2,
    )
    assert media["embedding"][0].labels == [["a"], ["b"]]
    exported = json.loads(Path("scalars.json").read_text())
    assert {key: point[1:] for key, [point] in exported.items()} == {
        f"{writer.log_dir}/pair/a": [1, 1],
        f"{writer.log_dir}/dict/b": [1, 2],
    }


def test_set_step_gives_a_default_step_and_mode():
    with SummaryWriter(backends=[]) as writer:
        for step, mode in enumerate(["train", "valid"]):
            writer.set_step(step, mode)
            writer.add_scalar("loss", 1)
            writer.add_histogram("weights", [1])
    data = only_run()
    assert (data.metrics["loss/train"], data.metrics["loss/valid"]) == ([(0, 1)], [(1, 1)])
    assert "steps_per_sec/valid" in data.metrics
    assert [event.step for event in data.media["weights"]] == [0, 1]


def test_purge_step_drops_the_later_points():
    for purge_step in (None, 2):
        with SummaryWriter(id="same", purge_step=purge_step, backends=[]) as writer:
            for step in range(purge_step or 0, 3):
                writer.add_scalar("x", purge_step or 0, step)
    assert only_run().metrics["x"] == [(0, 0), (1, 0), (2, 2)]


def test_a_given_run_stays_open():
    run = runcast.Run([])
    with SummaryWriter(run=run) as writer:
        writer.add_scalar("x", 1)
    assert only_run().status == "running"


@pytest.mark.parametrize(
    "rest", [(1, "CHW", ["cat"]), ("CHW", "cat")], ids=["torch", "tensorboardX"]
)
def test_an_image_with_boxes(rest):
    with SummaryWriter(backends=[]) as writer:
        boxes = torch.tensor([[1, 2, 3, 4]])
        writer.add_image_with_boxes("found", torch.zeros(3, 5, 4), boxes, 2, 1e9, *rest)
    [image] = only_run().media["found"]
    assert (image.step, image.time, image.width, image.height) == (2, 1e9, 4, 5)
    [box] = image.layers[0]["boxes"]
    assert (box["points"], box["text"]) == ([[1, 2], [3, 4]], "cat")
