"""Each cell of the kind-by-tracker table in docs/media.md."""

import json
import uuid

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from matplotlib.figure import Figure

from runcast import Run
from runcast._media.overlays import colour_of
from support import trackers
from support.commands import sync
from support.media import frames_and_seconds, samples_and_rate

FRAMES = np.stack([np.full((16, 16, 3), 50 * index, np.uint8) for index in range(5)])
STEREO = np.array([[0, 100, -32768], [1, -100, 32767]], np.int16)
LABELS, SCORES = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]
VECTORS = [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0], [0.0, 0.0, 1.0]]
THUMBNAILS = np.arange(12, dtype=np.uint8).reshape(3, 1, 2, 2)
HAS_VIEWER_FOR_FILES = ("visualdl", "tensorboard")


@pytest.fixture(scope="module", params=trackers.ALL, ids=str)
def tracker(request):
    if request.config.getoption("live") and not request.param.is_set_up():
        pytest.skip(f"the environment names no server for {request.param}")
    return request.param


@pytest.fixture(scope="module")
def seen(tracker, tmp_path_factory):
    root, project = tmp_path_factory.mktemp("media"), f"runcast-test-{uuid.uuid4().hex[:8]}"
    (root / "data" / "inner").mkdir(parents=True)
    (root / "data" / "a.txt").write_bytes(b"a")
    (root / "data" / "inner" / "b.txt").write_bytes(b"b")
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.ReLU())
    with Run(tracker.backends, project=project, dir=root) as run:
        for step in range(105):
            run.log_image("many", np.full((2, 2), step, np.uint8), step)
        run.log_image("list", [FRAMES[0], FRAMES[1, :4]], 1, caption=["dark", "less so"])
        run.log_figure("matplotlib", Figure((2, 1), 50, facecolor="red"), 1)
        run.log_figure(
            "plotly", go.Figure(go.Scatter(x=np.arange(3), y=np.array([1, np.nan, 2]))), 1
        )
        run.log_video("video", FRAMES, 1, fps=10, caption="fade")
        run.log_audio("audio", STEREO, 1, sample_rate=8000)
        run.log_table("table", {"name": ["<b>", "é|"], "score": [1, 0.5]}, 1)
        run.log_histogram("histogram", [0, 1, 1, 4], 1, bins=2)
        run.log_embedding("embedding", VECTORS, 1, labels=[7, 8, 7], thumbnails=THUMBNAILS)
        run.log_pr_curve("pr", LABELS, SCORES, 1, thresholds=3)
        run.log_roc_curve("roc", LABELS, SCORES, 1, thresholds=3)
        run.log_confusion_matrix("confusion", [0, 0, 1], [0, 1, 1], 1, classes=["cat", "dog"])
        run.log_graph("graph", network, 1, inputs=torch.ones(1, 2))
        run.log_artifact("dataset", root / "data")
    return tracker.read(project, root)


def only(series):
    [(step, value)] = series
    assert step == 1
    return value


def cells(seen, tracker, key):
    """A table's header and rows as text, in whichever form the tracker has it."""
    if tracker.name == "wandb":
        rows = only(seen.tables[key])
    elif tracker.name == "clearml":
        [table] = only(seen.plots[key])["data"]
        rows = [table["header"]["values"], *zip(*table["cells"]["values"], strict=True)]
    else:
        header, _, *lines = only(seen.texts[key]).splitlines()
        rows = [
            line.removeprefix("| ").removesuffix(" |").split(" | ") for line in (header, *lines)
        ]
    return [[str(cell).strip() for cell in row] for row in rows]


def test_every_image_of_a_long_series_is_there(seen):
    assert [(step, pixels[0, 0]) for step, pixels in seen.images["many"]] == [
        (s, s) for s in range(105)
    ]


def test_a_list_of_images_with_captions(seen):
    np.testing.assert_array_equal(only(seen.images["list/1"]), FRAMES[1, :4])
    assert [only(seen.texts[f"runcast/captions/list/{i}"]) for i in "01"] == ["dark", "less so"]


def test_a_matplotlib_figure(seen):
    pixels = only(seen.images["matplotlib"])
    assert (pixels.shape, pixels[0, 0].tolist()) == ((50, 100, 4), [255, 0, 0, 255])


def test_a_plotly_figure(seen, tracker):
    if tracker.name in HAS_VIEWER_FOR_FILES:
        assert (only(seen.images["plotly"]) == (0x1F, 0x77, 0xB4)).all(-1).sum() > 500
    else:
        [trace] = only(seen.plots["plotly"])["data"]
        assert (trace["x"], trace["y"]) == ([0, 1, 2], [1, None, 2])


def test_a_video(seen, tracker):
    content = only(seen.videos["video"])
    assert content.startswith(b"GIF") == (tracker.name in HAS_VIEWER_FOR_FILES)
    frames, seconds = frames_and_seconds(content)
    np.testing.assert_allclose(frames, FRAMES, atol=4)
    assert seconds == 0.5
    assert only(seen.texts["runcast/captions/video"]) == "fade"


def test_audio(seen):
    samples, rate = samples_and_rate(only(seen.audio["audio"]))
    assert (samples.T.tolist(), rate) == (STEREO.tolist(), 8000)


def test_a_table_whose_text_stays_text(seen, tracker):
    markup, bar = {"tensorboard": ("&#60;b&#62;", "é&#124;"), "clearml": ("&lt;b&gt;", "é|")}.get(
        tracker.name, ("<b>", "é|")
    )
    assert cells(seen, tracker, "table") == [["name", "score"], [markup, "1"], [bar, "0.5"]]
    assert ("runcast/tables/table" in seen.images) == (tracker.name == "visualdl")


def test_a_histogram(seen, tracker):
    if tracker.name == "clearml":
        [bars] = only(seen.plots["histogram"])["data"]
        assert (bars["y"], bars["x"], bars["width"]) == ([3, 1], [1, 3], [2, 2])
    else:
        assert only(seen.histograms["histogram"]) == ([3, 1], [0, 2, 4])


def test_an_embedding(seen, tracker):
    labels = [["7"], ["8"], ["7"]]
    if tracker.name == "clearml":
        seven, eight = only(seen.plots["embedding"])["data"]
        assert (seven["text"], eight["text"]) == (["7", "7"], ["8"])
        gap = np.hypot(seven["x"][0] - eight["x"][0], seven["y"][0] - eight["y"][0])
        assert gap == pytest.approx(27**0.5)
    elif tracker.name == "wandb":
        assert only(seen.tables["embedding"])[1:] == [
            [*k, v] for k, v in zip(labels, VECTORS, strict=True)
        ]
    else:
        [series] = seen.embeddings.values()
        assert only(series) == (labels, VECTORS)
    sheet = only(seen.images["runcast/thumbnails/embedding"])
    assert sheet.tolist() == [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 0, 0], [10, 11, 0, 0]]


def test_a_pr_curve(seen, tracker):
    if tracker.name in HAS_VIEWER_FOR_FILES:
        assert only(seen.curves["pr"]) == ([1, 0.5, 0], [0.5, 0.5, 0])
    else:
        [line] = only(seen.plots["pr"])["data"]
        assert (line["x"], line["y"]) == ([1, 0.5], [0.5, 0.5])


def test_an_roc_curve(seen, tracker):
    if tracker.name == "visualdl":
        assert only(seen.curves["roc"]) == ([1, 0.5, 0], [1, 0.5, 0])
    elif tracker.name == "tensorboard":
        assert (only(seen.images["roc"]) == (0x1F, 0x77, 0xB4)).all(-1).sum() > 500
    else:
        figure = only(seen.plots["roc"])
        assert figure["data"][0]["x"] == figure["data"][0]["y"] == [1, 0.5, 0, 0]
        assert "AUC 0.7500" in str(figure["layout"]["title"])


def test_a_confusion_matrix(seen, tracker):
    if tracker.name in HAS_VIEWER_FOR_FILES:
        assert cells(seen, tracker, "confusion")[1:] == [["cat", "1", "1"], ["dog", "0", "1"]]
    else:
        [heatmap] = only(seen.plots["confusion"])["data"]
        assert (heatmap["z"], heatmap["x"]) == ([[1, 1], [0, 1]], ["cat", "dog"])


def test_a_graph(seen, tracker):
    assert cells(seen, tracker, "graph")[2] == ["0", "Linear", "input", "1 x 3", "9"]
    if tracker.name in HAS_VIEWER_FOR_FILES:
        assert (seen.graph["0"], seen.graph["1"]) == (["input"], ["0"])


def test_an_artifact(seen, tracker):
    if tracker.name in HAS_VIEWER_FOR_FILES:
        record = json.loads(seen.texts["runcast/artifacts"][0][1])
        assert [file["name"] for file in record["files"]] == ["a.txt", "inner/b.txt"]
    else:
        assert seen.artifacts == {"dataset": {"a.txt": b"a", "inner/b.txt": b"b"}}


def test_a_forks_boxes_masks_and_picture_cells_are_drawn(tracker, project):
    if tracker.name == "wandb":
        pytest.skip("W&B has a viewer for them")
    mask = np.tri(16, dtype=int) * 2
    with Run([], project=project) as parent:
        found = {"boxes": [[2, 2, 9, 9]], "labels": [1]}
        parent.log_image("found", FRAMES[1], 1, boxes=found, masks=mask, caption="a.jpg")
        parent.log_table("cells", [{"n": 7, "image": {"image": FRAMES[1], "masks": mask}}], 1)
    with Run(tracker.backends, project=project, fork_from=parent, fork_step=1) as run:
        run.log_metrics({"x": 1}, 2)
    seen = tracker.read(project)
    for key, classes in (("found", [1, 2]), ("runcast/tables/cells", [2])):
        pixels = only(seen.images[key])
        assert [n for n in range(4) if (pixels == colour_of(n)).all(-1).any()] == classes
    assert only(seen.texts["runcast/captions/found"]) == "a.jpg"
    assert cells(seen, tracker, "cells")[1][0] == "7"
    if not tracker.is_offline:
        assert sync(run.dir, "--verify")["differences"] == []
