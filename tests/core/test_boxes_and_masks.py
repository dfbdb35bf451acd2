"""Boxes, masks and picture cells: what is stored, and what is drawn for a tracker."""

import enum
import json

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import runcast
from runcast import Backend, Run, RuncastError, RuncastWarning, events
from runcast._media import lettering
from runcast._media.overlays import colour_of
from runcast._store import journal
from support.processes import cli

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")

GREY = np.full((400, 600, 3), 100, np.uint8)
SMALL = GREY[:10, :12]
XYXY, CORNERS = [1, 2, 7, 8], [[1, 2], [7, 8]]
QUAD = [[1, 2], [7, 2], [7, 8], [1, 9]]
IDS = np.arange(120).reshape(10, 12) % 3
ONE_HOT = np.arange(3)[:, None, None] == IDS


class Viewer(Backend):
    """A plug-in that shows text and images."""

    name = "viewer"

    def __init__(self, interactive=False):
        self.interactive, self.shown = interactive, {}

    def open(self, context):
        self.forms = context.forms(events.Table)

    def write(self, batch):
        for event in batch:
            if isinstance(event, events.Media):
                forms = self.forms.of(event, interactive=self.interactive)
                self.shown.update({form.key: form for form in forms})


def pixels(run, file):
    with PIL.Image.open(run.dir / file) as image:
        return np.asarray(image)


def logged(image=SMALL, **options):
    with Run([]) as run:
        run.log_image("key", image, 1, **options)
    return run, {key: event for key, [event] in runcast.read(run.dir).media.items()}


def boxes_of(event):
    return [tuple(box.values()) for layer in event.layers for box in layer["boxes"]]


def shown(kind, value, interactive=False, **options):
    viewer = Viewer(interactive)
    with Run([viewer]) as run:
        getattr(run, f"log_{kind}")("key", value, 1, **options)
    return run, viewer.shown


@pytest.fixture
def no_fonts(monkeypatch):
    lettering._file_with.cache_clear()
    monkeypatch.setattr(lettering, "_font_files", list)
    yield
    lettering._file_with.cache_clear()


def in_format(name, box):
    """As torchvision's `BoundingBoxes`."""
    kind = type("Boxes", (np.ndarray,), {"format": enum.Enum("Format", name)[name]})
    return np.array([box]).view(kind)


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([XYXY], (CORNERS, None, None, None)),
        (XYXY, (CORNERS, None, None, None)),
        (np.array([[XYXY, [0, 0, 0, 0]]]), (CORNERS, None, None, None)),
        (in_format("XYWH", [1, 2, 6, 6]), (CORNERS, None, None, None)),
        (in_format("CXCYWH", [4, 5, 6, 6]), (CORNERS, None, None, None)),
        (np.array([QUAD]), (QUAD, None, None, None)),
        ([{"boxes": [XYXY], "labels": [1], "scores": [0.5], "area": 3}], (CORNERS, 1, None, 0.5)),
        ({"boxes": [XYXY], "labels": ["cat"]}, (CORNERS, 1, None, None)),
        ({"bbox": [[1, 0.5, *XYXY], [-1, 0, *XYXY]], "bbox_num": [2]}, (CORNERS, 1, None, 0.5)),
        ({"gt_bbox": np.array([[XYXY]]), "gt_class": np.ones((1, 1, 1))}, (CORNERS, 1, None, None)),
        ([{"points": QUAD, "transcription": "12", "score": 0.5}], (QUAD, None, "12", 0.5)),
        ([[{"points": QUAD, "transcription": "猫"}]], (QUAD, None, "猫", None)),
    ],
)
def test_each_librarys_boxes(boxes, expected):
    run, media = logged(boxes=boxes, classes=["sky", "cat"])
    assert boxes_of(media["key"]) == [expected]
    np.testing.assert_array_equal(pixels(run, media["key"].file), SMALL)


@pytest.mark.parametrize("boxes", [[], np.empty((0, 4)), {"boxes": [], "labels": [], "masks": []}])
def test_an_image_in_which_nothing_was_found(boxes):
    run, forms = shown("image", GREY, boxes=boxes)
    np.testing.assert_array_equal(pixels(run, forms["key"].file), GREY)


@pytest.mark.parametrize("classes", [["a", "b"], {0: "a", "1": "b"}, {"a": 0, "b": 1}])
def test_each_spelling_of_classes(classes):
    assert logged(masks=IDS, classes=classes)[1]["key"].classes == {"0": "a", "1": "b"}


def as_file(ids):
    image = PIL.Image.fromarray(ids.astype(np.uint8))
    image.putpalette([9, 9, 9, 50, 0, 0, 0, 50, 0])
    image.save("mask.png")
    return "mask.png"


@pytest.mark.parametrize(
    ("make", "ids", "background"),
    [
        (lambda: IDS, IDS, [0]),
        (lambda: IDS[None, None].astype(np.float32), IDS, [0]),
        (lambda: [as_file(IDS)], IDS, [0]),
        (lambda: ONE_HOT, IDS, [0]),
        (lambda: ONE_HOT * 3.0 - 1, IDS, [0]),
        (lambda: (IDS == 1) * 0.8 + 0.1, IDS == 1, [0]),
        (lambda: (IDS == 1) * 255, (IDS == 1) * 255, [0]),
        (lambda: IDS * 300, IDS * 300, [0]),
        (lambda: np.where(IDS == 2, -100, IDS), np.where(IDS == 2, 255, IDS), [0, 255]),
        (lambda: ONE_HOT[:2], np.where(IDS == 2, 255, IDS), [255]),
        (
            lambda: [{"masks": ONE_HOT[1:, None] * 0.9, "labels": [0, 7]}],
            np.choose(IDS, [255, 0, 7]),
            [255],
        ),
    ],
)
def test_each_librarys_masks(make, ids, background):
    run, media = logged(masks=make())
    [layer] = media["key"].layers
    np.testing.assert_array_equal(pixels(run, layer["mask"]), ids)
    assert layer["background"] == background


def test_a_batch_has_its_boxes_and_masks_on_its_grid():
    rows = {"bbox": [[0, 1, *XYXY], [1, 1, 1, 2, 99, 8]], "bbox_num": np.array([1, 0, 1])}
    masks = np.stack([IDS, IDS + 1, IDS + 2])
    run, media = logged(np.stack([SMALL] * 3), boxes={"found": rows}, masks={"truth": masks})
    assert [box[:2] for box in boxes_of(media["key"])] == [(CORNERS, 0), ([[25, 2], [36, 8]], 1)]
    found, truth = media["key"].layers
    assert (found["name"], found["mask"], truth["name"]) == ("found", None, "truth")
    np.testing.assert_array_equal(pixels(run, truth["mask"]), np.hstack(masks))


def test_each_image_of_a_list_has_its_own():
    targets = [{"boxes": [XYXY] * count, "labels": [count] * count} for count in (1, 2)]
    _, media = logged([SMALL, GREY], boxes={"truth": targets})
    assert [[box[1] for box in boxes_of(media[f"key/{i}"])] for i in "01"] == [[1], [2, 2]]


def test_the_caller_may_reuse_its_buffers():
    mask, boxes = IDS.astype(np.int32), np.array([XYXY], float)
    with Run([]) as run:
        run.log_image("busy", np.random.default_rng(0).random((500, 500)))
        run.log_image("key", SMALL, boxes=boxes, masks=mask)
        mask[:], boxes[:] = 9, 9
    [event] = runcast.read(run.dir).media["key"]
    assert boxes_of(event)[0][0] == CORNERS
    np.testing.assert_array_equal(pixels(run, event.layers[0]["mask"]), IDS)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (SMALL, {"boxes": np.ones((3, 5))}, r"shape \(3, 5\); give N x 4"),
        (SMALL, {"boxes": {"boxes": [XYXY], "labels": [1, 2]}}, "1 boxes or masks but 2 labels"),
        (SMALL, {"boxes": {"boxes": [XYXY], "labels": [0.5]}}, "0.5 is no class id"),
        (SMALL, {"boxes": {"bbox": [XYXY]}}, r"bbox has shape \(1, 4\)"),
        (SMALL, {"boxes": [{"boxes": [XYXY]}] * 2}, "one image, but boxes or masks for 2"),
        (SMALL, {"boxes": np.ones((10_001, 4))}, "10001 boxes"),
        (SMALL, {"masks": IDS.T}, r"shape \(12, 10\), but .* are \(10, 12\)"),
        (SMALL, {"masks": IDS * 1.5}, "neither class ids nor probabilities"),
        (SMALL, {"masks": IDS * 40_000}, "class id 80000"),
        (SMALL, {"masks": IDS, "classes": "cat"}, "classes= must be a list"),
        ([SMALL] * 2, {"masks": IDS}, r"each of its 2 images, not shape \(10, 12\)"),
    ],
)
def test_a_mistake_is_named_and_the_image_is_kept(image, options, message):
    with pytest.warns(RuncastWarning, match=f"the boxes and masks of 'key': .*{message}"):
        _, media = logged(image, **options)
    assert {(event.width, *event.layers) for event in media.values()} == {(12,)}
    with pytest.raises(RuncastError, match=message), Run([], on_error="raise") as run:
        run.log_image("key", image, **options)


@pytest.mark.parametrize(
    ("box", "message", "kept"),
    [
        ([7, 8, 1, 2], "ends before it begins", [CORNERS]),
        ([1, 2, np.nan, 8], "NaN or inf", []),
        ([0, 0, 0.5, 1], "look like fractions", [[[0, 0], [0.5, 1]]]),
    ],
)
def test_a_doubtful_box_gets_a_warning(box, message, kept):
    with pytest.warns(RuncastWarning, match=message):
        _, media = logged(boxes=[box])
    assert [box[0] for box in boxes_of(media["key"])] == kept


def has_colour(area, label):
    return (area == colour_of(label)).all(-1).any()


def test_a_class_has_one_colour_in_its_box_its_mask_and_the_legend():
    mask = np.zeros((400, 600), int)
    mask[200:300, 300:400], mask[:50, :50] = 2, 255
    found = {"boxes": [[100, 100, 200, 1e12]], "labels": [1]}
    run, forms = shown("image", GREY, boxes=found, masks=mask, classes=["_background_", "a", "b"])
    picture = pixels(run, forms["key"].file)
    assert tuple(picture[150, 100]) == colour_of(1)
    assert tuple(picture[200, 350]) == colour_of(2)
    np.testing.assert_allclose(picture[250, 350], (np.array(colour_of(2)) + 100) / 2, atol=8)
    assert {tuple(picture[at]) for at in [(150, 150), (20, 20), (390, 590)]} == {(100, 100, 100)}
    assert [has_colour(picture[400:], number) for number in range(3)] == [False, True, True]
    assert (picture[80:100, 100:115] == 255).all(-1).any(), "the label has no letters"
    assert len({colour_of(number) for number in range(150)}) == 150


def test_each_layer_has_a_panel_of_its_own():
    layers = {name: {"boxes": [[1, 2, 7, 8]], "labels": [i]} for i, name in enumerate("ab")}
    run, forms = shown("image", SMALL, boxes=layers)
    halves = np.array_split(pixels(run, forms["key"].file)[:350], 2, axis=1)
    assert [[has_colour(half, i) for i in (0, 1)] for half in halves] == [[1, 0], [0, 1]]


def test_an_interactive_tracker_gets_the_data():
    run, forms = shown("image", SMALL, interactive=True, boxes=[XYXY])
    assert [forms["key"]] == runcast.read(run.dir).media["key"]


def test_text_that_no_font_has_goes_to_the_caption(no_fonts):
    def picture(text):
        found = {"boxes": [[100, 100, 200, 200]], "labels": [0]}
        run, forms = shown("image", GREY, boxes=found, classes=[text], caption="a.jpg")
        return pixels(run, forms["key"].file), forms["runcast/captions/key"].text

    with pytest.warns(RuncastWarning, match="no font for some text"):
        chinese, caption = picture("猫")
    assert caption == "a.jpg\n[1] 猫"
    np.testing.assert_array_equal(chinese, picture("[1]")[0])


def test_a_font_of_the_machine_is_used(no_fonts, monkeypatch):
    from matplotlib import font_manager

    monkeypatch.setattr(lettering, "_font_files", lambda: [font_manager.findfont("DejaVu Sans")])
    drawings = []
    for text in ("кот", "пёс"):
        run, forms = shown("image", GREY, masks=GREY[..., 0], classes={100: text})
        assert list(forms) == ["key"]
        drawings.append(pixels(run, forms["key"].file))
    assert not np.array_equal(*drawings)
    assert not lettering.can_write("猫")


@pytest.mark.parametrize(
    "table",
    [
        lambda: [{"n": 1, "image": PIL.Image.fromarray(SMALL)}],
        lambda: {"n": [1], "image": SMALL.transpose(2, 0, 1)[None] / 255},
        lambda: pd.DataFrame({"n": [1], "image": [SMALL]}),
        lambda: [{"n": 1, "image": {"image": SMALL / 50, "value_range": (0, 5.1)}}],
    ],
)
def test_a_cell_may_be_a_picture(table):
    run, forms = shown("table", table())
    [(place, image)] = forms["key"].images.items()
    assert (place, forms["key"].rows) == ((0, 1), [[1, image.file]])
    np.testing.assert_array_equal(pixels(run, image.file), SMALL)
    assert (pixels(run, forms["runcast/tables/key"].file) == 100).all(-1).sum() > 50 * 60


def test_other_arrays_and_mappings_stay_text():
    _, forms = shown("table", [[np.ones((1, 2, 3)), {"image": "gone.jpg", "caption": "a dog"}]])
    assert (list(forms), forms["key"].pictures) == (["key"], [])


def test_a_long_table_is_drawn_in_pages():
    cells = [[{"image": SMALL, "masks": IDS * 0 + row + 1}] for row in range(11)]
    run, forms = shown("table", cells)
    pages = [pixels(run, forms[f"runcast/tables/key{end}"].file) for end in ("", "/page 2")]
    assert [[has_colour(page, n) for n in (1, 10, 11)] for page in pages] == [[1, 1, 0], [0, 0, 1]]


def test_a_mask_that_is_gone_leaves_the_plain_image():
    run, media = logged(masks=IDS)
    (run.dir / media["key"].layers[0]["mask"]).unlink()
    viewer = Viewer()
    with pytest.warns(runcast.RuncastWarning, match="drawn from is gone"):  # noqa: SIM117
        with Run([viewer], id=run.id) as again:
            again.log_metrics({"x": 1})
    assert viewer.shown["key"].file == media["key"].file


def test_a_fork_has_every_file():
    with Run([]) as parent:
        parent.log_image("image", SMALL, 1, masks=IDS)
        parent.log_table("table", [[{"image": SMALL + 1, "masks": IDS + 1}]], 1)
    with Run([], fork_from=parent, fork_step=1) as fork:
        fork.log_metrics({"x": 1}, 2)
    files = {file for [event] in runcast.read(fork.dir).media.values() for file in event.files}
    assert [(fork.dir / file).is_file() for file in files] == [True] * 4


def test_export_gives_the_data():
    run, media = logged(boxes={"boxes": [XYXY], "labels": [0]}, classes=["cat"])
    [row] = map(json.loads, cli("export", "--json", "--only=media", run.dir).stdout.splitlines())
    assert (row["kind"], row["key"], row["step"]) == ("image", "key", 1)
    assert events.Image(row["time"], 1, "key", **row["value"]) == media["key"]


def test_the_records_of_earlier_releases_open(tmp_path):
    records = [("image", 0, 1, "a", "media/a.png", 2, 2, 3, None), ("table", 0, 1, "b", ["c"], [])]
    (tmp_path / "old").write_bytes(b"".join(journal._frame(journal.pack(r)) for r in records))
    image, table = journal.read_events(tmp_path / "old")
    assert (image.layers, image.files, table.images) == ([], ["media/a.png"], {})


def test_a_drawn_table_has_six_digits_and_the_table_has_all():
    def drawn(number):
        run, forms = shown("table", [[SMALL, number]])
        return pixels(run, forms["runcast/tables/key"].file), forms["key"].rows[0][1]

    (picture, number), (rounded, _) = drawn(1 / 3), drawn(0.333333)
    assert (np.array_equal(picture, rounded), number) == (True, 1 / 3)
