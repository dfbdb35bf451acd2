"""Boxes, masks and picture cells in W&B, and what only an offline run of the SDK's holds."""

import subprocess
import sys

import numpy as np
import pytest

from runcast import Run
from support.commands import command, standing, sync
from support.trackers import WANDB
from support.trackers.seen import pixels_of
from support.trackers.wandb import media_of
from support.wandb_runs import QUICK, log, open_run

IMAGE = np.full((8, 10, 3), 9, np.uint8)
MASK = np.repeat([[0], [1], [1], [200]], 20).reshape(8, 10)
BOXES = {"boxes": [[1, 2, 5, 6]], "labels": [1], "scores": [0.5]}


@pytest.mark.parametrize("key", ["val/boxes", "验证/框"])
def test_layers_are_overlays_with_their_class_names(key, server, project):
    polygon = {"boxes": [[[2, 1], [6, 2], [5, 7], [1, 6]]], "labels": ["文字"]}
    with open_run(project) as run:
        boxes = {"prediction": BOXES, "truth": polygon}
        run.log_image(key, IMAGE, 3, boxes=boxes, masks=MASK, classes={1: "cat", 200: "dog"})
    image = media_of(project)[key]
    [box], names = image["boxes"]["prediction"]
    assert box == {
        "position": {"minX": 1, "minY": 2, "maxX": 5, "maxY": 6},
        "domain": "pixel",
        "class_id": 1,
        "box_caption": "cat 0.50",
        "scores": {"score": 0.5},
    }
    [text], _ = image["boxes"]["truth"]
    assert (list(text["position"].values()), text["box_caption"]) == ([1, 1, 6, 7], "文字")
    mask, mask_names = image["masks"]["predictions"]
    np.testing.assert_equal(mask.reshape(8, 10, -1)[..., 0], MASK)
    assert (names, mask_names) == ({"1": "cat", "200": "dog"}, {"0": "background", **names})
    np.testing.assert_equal(WANDB.read(project).images[key], [(3, IMAGE)])


def test_a_mask_with_more_classes_than_wandb_holds_is_drawn(server, project):
    with open_run(project) as run:
        run.log_image("image", IMAGE, 0, masks=MASK * 3)
    [(_, pixels)] = WANDB.read(project).images["image"]
    assert (media_of(project)["image"]["masks"], (pixels != 9).any()) == ({}, True)


def test_an_overlays_file_is_confirmed_and_verified(server, project):
    with server.failing(403, r"/blobs/.*mask\.png"), open_run(project) as run:
        run.log_image("image", IMAGE, 0, boxes=BOXES, masks=MASK)
    assert standing()["waiting"] == 1
    sync()
    del server.blobs[next(n for n in server.blobs if n.startswith(project) and "boxes2D" in n)]
    assert "its file is missing" in str(sync("--verify")["differences"])
    image = media_of(project)["image"]
    assert (len(image["boxes"]), len(image["masks"])) == (1, 1)
    assert len(server.runs[project, run.id].history) == 1


def test_a_table_waits_until_its_pictures_are_stored(server, project):
    rows = [[{"image": IMAGE, "boxes": BOXES}, IMAGE, "a"], [None, "none", "b"]]
    with server.failing(403, "/blobs/artifact"), open_run(project) as run:
        run.log_table("table", rows, 0, columns=["picture", "mixed", "name"])
        log(run, [0])
    assert (standing()["waiting"], WANDB.read(project).steps("x")) == (1, [0])
    sync()
    [[picture, other, name], second] = media_of(project)["table"]["rows"]
    np.testing.assert_equal([pixels_of(cell["content"]) for cell in (picture, other)], [IMAGE] * 2)
    assert (picture["boxes"]["predictions"][0]["class_id"], name, second) == (1, "a", rows[1])
    assert len(server.runs[project, run.id].history) == 2


@pytest.mark.parametrize("is_direct", [False, True])
def test_what_only_the_sdks_offline_run_has_counts_as_lacking(is_direct, server, project):
    with Run({"wandb": {"settings": QUICK, "offline": True}}, project=project) as run:
        log(run, [0])
        native = run.native("wandb")
        run.flush()
        if is_direct:
            native.log({"direct": 1})
    sync(code=int(is_direct))
    [plan] = command("rm", run.dir, "--dry-run", code=int(is_direct))
    assert (standing()["given_up"], bool(plan["refusal"])) == (is_direct, is_direct)
    if is_direct:
        assert "wandb sync --id" in standing()["reasons"][0]["reason"]
        upload = [sys.executable, "-m", "wandb", "sync", "--id", "own", native.settings.sync_dir]
        subprocess.run(upload, check=True, capture_output=True)
        assert "direct" in server.runs[project, "own"].history[-1]
        sync("--retry")
        assert standing()["state"] == "delivered"
