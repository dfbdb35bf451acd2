"""What the suites' hooks share. The suites' own tests run their scripts."""

import numpy as np
import PIL.Image
import pytest

from runcast import Run, RuncastWarning
from runcast._store.journal import read_events
from runcast.callbacks.paddle._suites.results import Results, speed_in
from runcast.events import Image
from support import trackers
from support.processes import only_run


def test_a_large_photo_is_turned_upright_and_shrunk_with_its_marks():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # The camera was held on its side.
    PIL.Image.new("RGB", (3001, 100)).save("photo.jpg", exif=exif)
    results, box = Results(), {"boxes": np.array([[10, 20, 90, 3000]])}
    mask = np.ones((3001, 100), int)
    results.add_picture("photo.jpg", "photo", boxes={"found": box}, masks={"found": mask})
    with Run([]) as run:
        results.log(run, "test/", 1)
    [image] = [event for event in read_events(run.dir / "journal.bin") if isinstance(event, Image)]
    assert (image.width, image.height) == (50, 1501)
    assert image.layers[0]["boxes"][0]["points"] == [[5, 10], [45, 1500]]
    assert PIL.Image.open(run.dir / image.layers[0]["mask"]).size == (50, 1501)


def test_an_undefined_score_is_left_out_and_raises_no_alarm():
    results = Results()
    results.scores = {"Kappa": np.nan, "mIoU": 0.5}
    with Run([]) as run:
        results.log(run, "test/", 1)
    assert (only_run().metrics, only_run().alerts) == ({"test/mIoU": [(1, 0.5)]}, [])


def test_a_cap_that_is_no_number_lets_no_picture_out(monkeypatch):
    monkeypatch.setenv("RUNCAST_PREDICTIONS", "few")
    with pytest.warns(RuncastWarning, match="must be a number of pictures"):
        assert Results().room == 0


def test_the_speed_is_read_with_or_without_a_unit():
    line = "[Iter: 3/9]loss: 1.5, batch_cost: 0.25s, ips: 8.0 samples/s, eta: 0:00:07"
    assert speed_in(line) == {"batch_cost": 0.25, "ips": 8.0}


def test_a_prediction_that_is_only_a_caption_is_written_above_its_picture(project):
    results = Results()
    PIL.Image.new("RGB", (400, 400), "grey").save("a.png")
    for caption in ("cat (truth: dog)", "dog (truth: dog)"):
        results.add_picture("a.png", caption)
    with Run("tensorboard", project=project) as run:
        results.log(run, "test/", 1)
    [[(_, cat)], [(_, dog)]] = trackers.TENSORBOARD.read(project).images.values()
    assert (cat[:-400] != dog[:-400]).any()
    assert (cat[-400:, :, :3] == 128).all()
