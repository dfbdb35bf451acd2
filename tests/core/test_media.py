import gc
import warnings
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from matplotlib import pyplot
from sklearn import metrics

import runcast
from runcast import Run, RuncastWarning
from runcast._media import video
from support import trackers
from support.logged import FRAMES, RGB, event_of, file_of, log_all
from support.media import frames_and_seconds, samples_and_rate
from support.trackers.seen import pixels_of


def saved(name):
    PIL.Image.fromarray(RGB).save(name)
    return name


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: RGB, {}),
        (lambda: RGB / 255, {}),
        (lambda: RGB.astype(int).tolist(), {}),
        (lambda: RGB / 127.5 - 1, {"value_range": (-1, 1)}),
        (lambda: RGB.transpose(1, 2, 0), {"layout": "wch"}),
        (lambda: PIL.Image.fromarray(RGB), {}),
        (lambda: saved("IMAGE.PNG"), {}),
        (lambda: [RGB], {}),
    ],
)
def test_every_spelling_of_an_image_gives_the_same_pixels(make, options):
    np.testing.assert_array_equal(pixels_of(file_of("image", make(), **options)), RGB)


@pytest.mark.parametrize(
    ("value", "shade"), [(True, 255), (np.uint8(1), 1), (0.5, 128), (1.0, 255)]
)
def test_the_type_decides_the_range(value, shade):
    assert pixels_of(file_of("image", np.full((2, 2), value))).tolist() == [[shade] * 2] * 2


def test_what_is_out_of_range_is_clipped_with_a_warning():
    with pytest.warns(RuncastWarning, match="'key', values outside 0 to 1 are clipped"):
        content = file_of("image", np.array([[-1, 2], [np.nan, 0.2]]))
    assert pixels_of(content).tolist() == [[0, 255], [0, 51]]


def test_a_batch_is_a_grid():
    batch = np.arange(1, 11, dtype=np.uint8).reshape(10, 1, 1, 1)
    assert pixels_of(file_of("image", batch)).tolist() == [[*range(1, 9)], [9, 10, *[0] * 6]]


@pytest.mark.parametrize("kind", ["image", "video", "audio", "histogram", "embedding", "table"])
def test_the_caller_may_reuse_its_buffer(kind, monkeypatch):
    monkeypatch.setattr(video, "has_encoder", lambda: False)  # MP4's bytes vary from run to run.
    shape = {"video": (2, 8, 8), "audio": (2, 50)}.get(kind, (8, 8))
    buffer = np.full(shape, 0.5)
    with Run([]) as run:
        # This keeps the background busy while the buffer changes.
        run.log_image("slow", np.random.default_rng(0).random((1000, 1000)))
        getattr(run, f"log_{kind}")("key", buffer)
        buffer.fill(0)
    [event], expected = runcast.read(run.dir).media["key"], event_of(kind, np.full(shape, 0.5))
    for field in ("file", "edges", "rows"):
        assert getattr(event, field, None) == getattr(expected, field, None)


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "message"),
    [
        ("image", [np.zeros((5, 5, 5))], {}, "give layout="),
        ("image", [RGB], {"layout": "HW"}, "does not fit"),
        ("image", ["missing.png"], {}, "missing.png"),
        ("image", [[RGB, RGB]], {"caption": ["one"]}, "2 items but 1 captions"),
        ("figure", [3], {}, "not a figure"),
        ("video", [FRAMES], {"fps": 0}, "over 0"),
        ("video", ["clip.avi"], {}, "convert it"),
        ("video", ["."], {}, "holds no .mp4"),
        ("audio", [np.zeros((20, 20))], {}, "up to 8 channels"),
        ("table", [[[1, 2], [3]]], {}, "a row of 1 cells"),
        ("table", [np.zeros((1001, 1000))], {}, "over 1000000 cells"),
        ("histogram", [[1]], {"bins": 513}, "from 1 to 512"),
        ("embedding", [np.zeros((2, 2))], {"labels": [1]}, "2 vectors but 1 labels"),
        ("pr_curve", [[0, 2], [0.1, 0.2]], {}, "must be 0 or 1"),
        ("confusion_matrix", [[0, 1], [0.1, 0.2]], {}, "fractions"),
        ("graph", [3], {}, "not a torch Module"),
    ],
)
def test_bad_media_warns_with_the_fix(kind, arguments, options, message):
    with pytest.warns(RuncastWarning, match=f"Cannot log the .* 'key': .*{message}"):
        assert log_all(kind, *arguments, **options) == {}


def test_a_figure_is_left_open_and_not_kept_alive():
    figure, axes = pyplot.subplots()
    with Run([]) as run:
        run.log_figure("key", axes)
        assert pyplot.fignum_exists(figure.number)
        reference = weakref.ref(figure)
        pyplot.close(figure)
        del figure, axes
        gc.collect()
        assert reference() is None
    assert len(runcast.read(run.dir).images["key"]) == 1


@pytest.mark.parametrize("has_encoder", [True, False])
def test_frames_play_at_their_rate_with_or_without_the_encoder(has_encoder, monkeypatch):
    monkeypatch.setattr(video, "has_encoder", lambda: has_encoder)
    event, content = log_all("video", FRAMES.transpose(0, 3, 1, 2), fps=30)["key"]
    frames, seconds = frames_and_seconds(content)
    assert event.file.endswith(".mp4" if has_encoder else ".gif")
    assert seconds == pytest.approx(0.2)
    np.testing.assert_allclose(frames[:, :8, :8], FRAMES[:, :8, :8], atol=8)


def test_a_folder_of_videos_keeps_its_files_unless_a_rate_is_given():
    Path("clips").mkdir()
    Path("clips/notes.txt").write_text("no video")
    Path("clips/walk.MP4").write_bytes(file_of("video", FRAMES))
    first, *rest = map(PIL.Image.fromarray, FRAMES)
    first.save("clips/run.gif", save_all=True, append_images=rest, duration=500)

    kept = {key: content for key, (_, content) in log_all("video", "clips").items()}
    assert kept == {
        "key/walk": Path("clips/walk.MP4").read_bytes(),
        "key/run": Path("clips/run.gif").read_bytes(),
    }
    retimed = log_all("video", ["clips/walk.MP4", "clips/run.gif"], fps=20).values()
    assert [frames_and_seconds(content)[1] for _, content in retimed] == [0.3, 0.3]


def test_a_video_that_cannot_be_decoded_blocks_nothing():
    Path("broken.mp4").write_bytes(b"no video")
    with pytest.warns(RuncastWarning, match="cannot be decoded"), Run("visualdl") as run:  # noqa: PT031
        run.log_video("key", "broken.mp4")
        run.flush()
        run.log_metrics({"x": 1}, 0)
    seen = trackers.VISUALDL.read("default")
    assert (list(seen.texts), list(seen.scalars)) == (["runcast/files/key"], ["x"])


@pytest.mark.parametrize(
    "value",
    [
        [0.0, 0.5, -1.0],
        np.array([[0, 0.5, -1]], np.float32),
        np.array([[0], [16384], [-32767]], np.int16),
        np.array([0, 16384 << 16, -32767 << 16], np.int32),
    ],
)
def test_every_spelling_of_a_sound_gives_the_same_samples(value):
    samples, rate = samples_and_rate(file_of("audio", value))
    assert (samples.tolist(), rate) == ([[0], [16384], [-32767]], 44100)


def test_a_sound_file_is_kept_as_it_is():
    Path("sound.wav").write_bytes(file_of("audio", [0.5], sample_rate=8000))
    assert file_of("audio", "sound.wav") == Path("sound.wav").read_bytes()


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ([["x", 1], ("y", np.array(2))], {"columns": ["a", "b"]}),
        ([{"a": "x", "b": 1}, {"b": 2, "a": "y"}], {}),
        ({"a": ["x", "y"], "b": np.array([1, 2])}, {}),
        (pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}), {}),
        (pd.DataFrame({"a": ["x", "y"], "b": [1, 2]}).set_index("a"), {}),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_rows(value, options):
    table = event_of("table", value, **options)
    assert (table.columns, table.rows) == (["a", "b"], [["x", 1], ["y", 2]])


@given(arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), st.integers(0, 20)))
def test_a_histogram_counts_every_finite_value_between_rising_edges(values):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In the histogram", RuncastWarning)
        histogram = event_of("histogram", values)
    assert sum(histogram.counts) == np.isfinite(values).sum()
    assert len(histogram.edges) == len(histogram.counts) + 1
    assert np.isfinite(histogram.edges).all()
    assert sorted(set(histogram.edges)) == histogram.edges


@pytest.mark.parametrize("scale", [1, 30])
def test_curves_agree_with_scikit_learn(scale):
    random = np.random.default_rng(0)
    labels, weights = random.integers(0, 2, 300), random.random(300)
    scores = (0.3 * labels + 0.7 * random.random(300)).round(2) * scale - (scale > 1)
    pr, roc = (
        event_of(kind, labels, scores, weights=weights) for kind in ("pr_curve", "roc_curve")
    )

    assert pr.area == pytest.approx(
        metrics.average_precision_score(labels, scores, sample_weight=weights)
    )
    assert roc.area == pytest.approx(metrics.roc_auc_score(labels, scores, sample_weight=weights))
    for index in range(0, 127, 9):
        taken = (labels, scores >= pr.thresholds[index])
        options = {"sample_weight": weights, "zero_division": 0}
        assert pr.precision[index] == pytest.approx(metrics.precision_score(*taken, **options))
        assert pr.recall[index] == pytest.approx(metrics.recall_score(*taken, **options))
        specificity = metrics.recall_score(*taken, pos_label=0, **options)
        assert roc.false_positive_rate[index] == pytest.approx(1 - specificity)


def test_a_score_per_class_gives_a_curve_per_class_and_a_matrix():
    random = np.random.default_rng(0)
    labels, scores = random.integers(0, 3, 50), random.random((50, 3))
    curves = log_all("roc_curve", labels, scores, classes="abc")
    assert curves["key/c"][0].area == pytest.approx(
        metrics.roc_auc_score(labels == 2, scores[:, 2])
    )
    expected = metrics.confusion_matrix(labels, scores.argmax(1)).tolist()
    assert event_of("confusion_matrix", labels, scores).counts == expected


def test_classes_may_be_text():
    matrix = event_of("confusion_matrix", ["dog", "cat"], ["dog", "dog"], classes=["dog", "owl"])
    assert (matrix.classes, matrix.counts) == (
        ["dog", "owl", "cat"],
        [[1, 0, 0], [0, 0, 0], [1, 0, 0]],
    )


@pytest.mark.parametrize("frames", [list(FRAMES), [PIL.Image.fromarray(frame) for frame in FRAMES]])
def test_a_list_of_frames_is_one_video(frames):
    decoded, _ = frames_and_seconds(file_of("video", frames))
    np.testing.assert_allclose(decoded[:, :8, :8], FRAMES[:, :8, :8], atol=8)


def test_columns_pick_from_a_data_frame_by_name():
    assert event_of("table", pd.DataFrame({"a": [1], "b": [2]}), columns=["b", "a"]).rows == [
        [2, 1]
    ]
