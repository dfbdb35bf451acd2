import argparse

import numpy as np
import pytest
import tensorboardX
import visualdl
from matplotlib.figure import Figure

import runcast
from runcast import RuncastWarning
from support import trackers
from support.trackers.seen import pixels_of

PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def points(run):
    return runcast.read(run.dir).metrics


def test_every_kind_of_visualdl_call(project, monkeypatch):
    monkeypatch.setattr(np, "float", float, raising=False)  # VisualDL's curves still use it.
    with runcast.autolog("visualdl", project=project) as capture, visualdl.LogWriter("log") as log:
        log.add_scalar("loss", 0.5, 7, walltime=1_700_000_000_000)
        log.add_scalar(tag="loss", value=np.array(0.25), step=3)
        log.add_scalars("acc", {"a": 1, "b": 2}, 4)
        log.add_image("image", PIXELS, 5)
        log.add_image_matrix("matrix", np.stack([PIXELS] * 4), 5)
        log.add_figure("figure", Figure(figsize=(1, 1)), 5)
        log.add_audio("sound", np.linspace(-1, 1, 80), 6)
        log.add_histogram("weights", [0, 1, 1, 2], 6, buckets=2)
        log.add_embeddings("vectors", [[1.0, 2.0], [3.0, 4.0]], [["a", "b"], ["x", "y"]])
        log.add_pr_curve("pr", [0, 1, 1], [0.2, 0.6, 0.9], 8)
        log.add_roc_curve("roc", [0, 1, 1], [0.2, 0.6, 0.9], 8)
        log.add_text("args", "{}")  # PaddleNLP gives no step, and no metrics.
        log.add_hparams({"lr": 0.5, "net": "mlp"}, metrics_list=[])

    seen, data = trackers.VISUALDL.read(project), runcast.read(capture.run.dir)
    assert data.metrics == {"loss": [(7, 0.5), (3, 0.25)], "acc/a": [(4, 1)], "acc/b": [(4, 2)]}
    assert seen.native.get_data("scalar", "loss")[1].timestamp == 1_700_000_000_000
    own = visualdl.LogReader(file_path=str(next(capture.run.dir.parents[2].glob("log/*"))))
    for key in ("image", "matrix", "figure"):
        [(step, pixels)], [record] = seen.images[key], own.get_data("image", key)
        assert step == 5
        assert np.array_equal(pixels, pixels_of(record.image.encoded_image_string))
    assert seen.audio["sound"] == [
        (6, own.get_data("audio", "sound")[0].audio.encoded_audio_string)
    ]
    assert seen.histograms["weights"] == [(6, ([1, 3], [0, 1, 2]))]
    assert data.media["vectors"][0].labels == [["a", "x"], ["b", "y"]]
    assert [(data.media[key][0].step, data.media[key][0].area) for key in ("pr", "roc")] == [
        (8, 1)
    ] * 2
    assert seen.texts["args"] == [(0, "{}")]
    assert seen.hparams == {"lr": 0.5, "net": "mlp"}


def test_every_kind_of_tensorboardx_call(project):
    with runcast.autolog("tensorboard", project=project), tensorboardX.SummaryWriter("log") as log:
        log.add_scalar("top 1 (%)", 0.5, 7)
        log.add_scalars("loss", {"train": 1, "eval": 2}, 3)
        with log.use_metadata(global_step=9):
            log.add_scalar("lr", 0.25)
        log.add_image("image", PIXELS, 5, dataformats="HWC")
        log.add_text("note", "hello", 2)
        log.add_histogram("weights", np.array([0.0, 1, 1, 2]), 6)
        log.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 8)
        log.add_embedding(np.eye(2), ["a", "b"], global_step=4, tag="vectors")
        log.add_hparams({"lr": 0.5}, {"best": 1}, global_step=1)
        with pytest.warns(RuncastWarning, match="cannot import TensorBoard's custom_scalars"):
            log.add_custom_scalars_multilinechart(["lr"])

    seen = trackers.TENSORBOARD.read(project)
    assert seen.scalars == {
        "top 1 (%)": [(7, 0.5)],
        "loss/train": [(3, 1)],
        "loss/eval": [(3, 2)],
        "lr": [(9, 0.25)],
        "best": [(1, 1)],
    }
    assert np.array_equal(dict(seen.images["image"])[5], PIXELS)
    assert seen.texts["note"] == [(2, "hello")]
    assert sum(dict(seen.histograms["weights"])[6][0]) == 4
    assert list(dict(seen.curves["pr"])) == [8]
    assert list(dict(seen.embeddings["vectors"])) == [4]
    assert seen.hparams == {"lr": 0.5}


def test_only_a_key_that_two_writers_use_is_changed():
    with runcast.autolog([]) as capture:
        for value, folder in enumerate(["train/log", "eval/log", "train/log"]):
            with visualdl.LogWriter(folder) as log:
                log.add_scalar("loss", value, value)
                log.add_scalar(f"/only {folder}", value, 0)  # As PaddleOCR's, with no prefix.
        with tensorboardX.SummaryWriter("train/log") as log:
            log.add_scalar("loss", 9, 0)
    assert points(capture.run) == {
        "loss": [(0, 0), (2, 2)],
        "loss/eval": [(1, 1)],
        "loss/tensorboardX": [(0, 9)],
        "/only train/log": [(0, 0), (0, 2)],
        "/only eval/log": [(0, 1)],
    }


def test_it_covers_earlier_writers_is_not_doubled_and_can_be_undone():
    def functions():
        return dict(vars(visualdl.LogWriter)), dict(vars(tensorboardX.SummaryWriter))

    before = functions()
    with visualdl.LogWriter("log") as log:
        add = log.add_scalar
        add("x", 0, 0)
        with runcast.autolog([]) as capture:
            assert runcast.autolog([]) is capture
            add("x", 1, 1)
        add("x", 2, 2)
    assert points(capture.run) == {"x": [(1, 1)]}
    assert runcast.read(capture.run.dir).status == "finished"
    assert functions() == before


def test_the_writers_own_errors_pass_and_ours_do_not():
    run = runcast.Run([], on_error="raise")
    with runcast.autolog(run=run), visualdl.LogWriter("log") as log:
        with pytest.raises(RuntimeError, match="%"):
            log.add_scalar("100%", 1, 0)
        with pytest.warns(RuncastWarning, match="NaN.*The script goes on"):
            log.add_embeddings("vectors", [[float("nan")]], ["a"])
        log.add_scalar("x", 1, 0)
    assert runcast.read(run.dir).status == "running"  # The user's own run stays open.
    run.finish()
    assert points(run) == {"x": [(0, 1)]}


def test_arguments_become_hyperparameters():
    parser = argparse.ArgumentParser()
    parser.add_argument("--api-key")
    parser.add_subparsers(dest="mode").add_parser("train").add_argument("--lr", type=float)
    with runcast.autolog([]) as capture:
        args, rest = parser.parse_known_args(["--api-key=hunter2hunter2", "train", "--lr=2", "-x"])
        args.lr = "changed later"
    assert (args.api_key, rest) == ("hunter2hunter2", ["-x"])
    hparams = runcast.read(capture.run.dir).hparams
    assert "hunter2" not in hparams.pop("api_key")
    assert hparams == {"mode": "train", "lr": 2}


def test_a_graph_gives_the_models_layers():
    import torch

    with runcast.autolog([]) as capture, tensorboardX.SummaryWriter("log") as log:
        log.add_graph(torch.nn.Sequential(torch.nn.Linear(2, 3)), torch.ones(1, 2))
    [graph] = runcast.read(capture.run.dir).media["graph"]
    assert [(node["operation"], node["parameters"]) for node in graph.nodes] == [
        ("Sequential", 0),
        ("Linear", 9),
    ]
