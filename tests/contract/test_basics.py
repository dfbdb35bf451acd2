"""What every backend owes, read back with the vendor's own reader."""

import json
import math
from importlib.metadata import entry_points

import numpy as np
import pytest

from runcast import Run, RuncastWarning
from support import trackers

pytestmark = pytest.mark.usefixtures("default_delivery")

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 3), dtype=np.uint8)


def test_the_suite_covers_every_built_in_backend():
    entries = entry_points(group="runcast.backends")
    assert {e.name for e in entries if e.module.startswith("runcast.")} == set(trackers.NAMES)


def test_scalars_text_and_images_arrive(tracker, project):
    with Run(tracker.backends, project=project) as run:
        for step in range(3):
            run.log_metrics({"train": {"loss": 1 / 2**step}, "a/b/c": step, "plain": -1}, step)
        run.log_text("notes", "<b>naïve</b> & 你好\nsecond line", step=1)
        run.log_image("samples", PIXELS, step=2)

    seen = tracker.read(project)
    assert seen.scalars == {
        "train/loss": [(0, 1), (1, 0.5), (2, 0.25)],
        "a/b/c": [(0, 0), (1, 1), (2, 2)],
        "plain": [(0, -1), (1, -1), (2, -1)],
    }
    assert seen.texts == {"notes": [(1, "<b>naïve</b> & 你好\nsecond line")]}
    [(step, pixels)] = seen.images["samples"]
    assert step == 2
    np.testing.assert_array_equal(pixels, PIXELS)


def test_hyperparameters_merge_and_stand_beside_real_metrics(tracker, project):
    with Run(tracker.backends, project=project) as run:
        run.log_hparams({"lr": 0.5, "model": {"depth": 2}, "db": "postgres://me:pw@host/db"})
        run.log_metrics({"loss": 1}, 0)
        run.flush()
        run.log_hparams({"model": {"name": "mlp"}, "lr": 0.25, "api_key": "hunter2", "amp": True})
        run.log_metrics({"accuracy": 1}, 1)

    seen = tracker.read(project)
    assert seen.hparams == {
        "lr": 0.25,
        "model/depth": 2,
        "model/name": "mlp",
        "db": "postgres://[redacted]@host/db",
        "api_key": "[redacted]",
        "amp": "True" if tracker.name == "visualdl" else True,
    }
    assert set(seen.scalars) == {"loss", "accuracy"}
    if tracker.name == "visualdl":
        assert seen.hparam_metrics == ["loss", "accuracy"]
    files = [path for path in run.dir.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_steps_may_come_in_any_order_or_not_at_all(tracker, project):
    with Run(tracker.backends, project=project) as run:
        for step in (5, np.int64(0), 3):
            run.log_metrics({"x": step}, step)
            run.flush()
        run.log_metrics({"x": 6})
        run.log_metrics({"y": 6})

    scalars = tracker.read(project).scalars
    points = sorted(scalars["x"]) if tracker.name == "wandb" else scalars["x"]
    assert points == [(0, 0), (3, 3), (5, 5), (6, 6)]
    assert scalars["y"] == [(6, 6)]


@pytest.mark.filterwarnings("ignore:clearml.*cannot store:runcast.RuncastWarning")
def test_what_is_not_finite_never_shows_as_zero(tracker, project):
    with Run(tracker.backends, project=project) as run:
        for step, value in enumerate([1, math.nan, math.inf, -math.inf, 1e39]):
            run.log_metrics({"loss": value, "other": 2}, step)

    seen = tracker.read(project)
    assert seen.scalars["other"] == [(step, 2) for step in range(5)]
    if tracker.name == "clearml":
        assert seen.scalars["loss"] == [(0, 1)]
        assert seen.steps("runcast/not finite/loss") == [1, 2, 3, 4]
    else:
        one, nan, high, low, huge = (value for _, value in seen.scalars["loss"])
        assert (one, math.isnan(nan), high, low, huge >= 1e39) == (
            1,
            True,
            math.inf,
            -math.inf,
            True,
        )


KEYS = [
    *("损失/é", "top%5", "top/5", "top\N{FULLWIDTH PERCENT SIGN}5"),
    *("../up", "/root", "a-b/c", "a/b-c"),
    *("x", "x/x", "_step", "trainer/global_step", "hparam", "a*b", "a.b", "", " ", "k" * 300),
    *("k" * 301, "runcast/checkpoints", 'q"<>|?\\'),
]  # fmt: skip


def test_any_key_works_and_no_two_collide(tracker, project, tmp_path):
    with Run(tracker.backends, project=project) as run:
        for index, key in enumerate(KEYS):
            run.log_metrics({key: index}, 1)
            run.log_image(key, np.full((2, 2), index, np.uint8), 1)

    seen = tracker.read(project)
    assert sorted(seen.scalars.values()) == [[(1, index)] for index in range(len(KEYS))]
    shades = [[pixels[0, 0] for _, pixels in points] for points in seen.images.values()]
    assert sorted(shades) == [[index] for index in range(len(KEYS))]
    assert seen.scalars["损失/é"] == [(1, 0)]
    assert tracker.name == "clearml" or not seen.scalars.keys() & seen.images.keys()
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_a_checkpoint_is_the_bytes_at_the_call(tracker, project, tmp_path):
    file = tmp_path / "model.ckpt"
    with Run(tracker.backends, project=project) as run:
        file.write_bytes(b"first")
        run.log_checkpoint(file, 1, aliases=["best"], metadata={"score": 0.5})
        file.write_bytes(b"second")
        run.log_checkpoint(file, 2)
        file.write_bytes(b"third")

    assert file.read_bytes() == b"third"
    assert not list(run.dir.glob("staged/*"))
    seen = tracker.read(project)
    if tracker.name in ("wandb", "clearml"):
        assert seen.model("best").files == {"model.ckpt": b"first"}
        assert seen.model("best").metadata == {"step": 1, "score": 0.5, "location": str(file)}
        assert seen.model("latest").files == {"model.ckpt": b"second"}
    else:
        first, second = (json.loads(text) for _, text in seen.texts["runcast/checkpoints"])
        assert (first["location"], first["metadata"]) == (str(file), {"score": 0.5})
        assert [record["files"][0]["size"] for record in (first, second)] == [5, 6]
        assert first["files"][0]["sha256"].startswith("a7937b64b8caa58f")


def test_the_same_id_continues_the_run(tracker, project):
    for step in (0, 1):
        with Run(tracker.backends, project=project, id="same") as run:
            run.log_hparams({f"leg{step}": step})
            run.log_metrics({"x": step}, step)
    run.log_metrics({"x": 2}, 2)
    run.finish()

    seen = tracker.read(project)
    assert seen.scalars == {"x": [(0, 0), (1, 1), (2, 2)]}
    assert seen.hparams == {"leg0": 0, "leg1": 1}


def test_a_rewind_leaves_the_later_values(tracker, project):
    with Run(tracker.backends, project=project, id="same") as run:
        for step in range(5):
            run.log_metrics({"x": 1}, step)
    with Run(tracker.backends, project=project, id="same") as run:
        run.rewind(2)
        for step in range(3, 6):
            run.log_metrics({"x": 2}, step)

    points = tracker.read(project).scalars["x"]
    # W&B cannot take a row back, so it has both.
    superseded = [(3, 1), (4, 1)] if tracker.name == "wandb" else []
    assert points == [(0, 1), (1, 1), (2, 1), *superseded, (3, 2), (4, 2), (5, 2)]


@pytest.mark.parametrize(
    ("status", "in_wandb", "in_clearml"),
    [
        ("finished", "finished", "completed"),
        ("failed", "failed", "failed"),
        ("interrupted", "killed", "stopped"),
        ("pruned", "finished", "stopped"),
    ],
)
def test_name_tags_and_status_arrive(tracker, project, status, in_wandb, in_clearml):
    if tracker.name not in ("wandb", "clearml"):
        pytest.skip("it has no status")
    run = Run(tracker.backends, project=project, name="my run", tags=["a"])
    run.log_metrics({"x": 1})
    run.finish(status)

    seen = tracker.read(project)
    assert (seen.name, seen.tags[0]) == ("my run", "a")
    if tracker.name == "wandb":
        assert seen.status == in_wandb
        assert tracker.is_offline or seen.native.summary_metrics["runcast/status"] == status
    elif tracker.is_offline:
        assert seen.tags[1:] == ([] if status == "finished" else [status])
    else:
        assert (seen.status, seen.native.data.status_reason) == (in_clearml, status)


def test_one_bad_value_costs_only_itself(tracker, project):
    with Run(tracker.backends, project=project) as run, pytest.warns(RuncastWarning, match="'bad'"):
        run.log_metrics({"bad": "text", "good": 1}, 0)

    assert tracker.read(project).scalars == {"good": [(0, 1)]}
