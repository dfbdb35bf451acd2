"""After any faults and one `sync`, the vendor's reader finds exactly what `ls` claims.
A fork then has its whole curve, and changes nothing of its parent.

FAULT_SEEDS=300 runs more seeds, and FAULT_SEEDS=100-120 a range of them.
"""

import hashlib
import os
import random
from pathlib import Path

import PIL.Image
import pytest

import runcast
from support import trackers
from support.processes import TESTS
from support.simulation import ABOUT_AN_ITEM, History, command

SEEDS = range(*map(int, os.environ.get("FAULT_SEEDS", "4").split("-")))
STATUSES = {
    "wandb": {"finished": "finished", "crashed": "failed"},
    "clearml": {"finished": "completed", "crashed": "failed"},
}


def items_in_journal(data):
    items = [("row", step, value) for step, value in data.metrics["x"]]
    items += [("row", step, -value) for step, value in data.metrics.get("y", ())]
    for step, path in data.images.get("image", ()):
        with PIL.Image.open(path) as image:
            items.append(("image", step, image.tobytes()))
    return items + [
        ("checkpoint", c.step, c.files[0]["sha256"]) for c in data.checkpoints if c.upload
    ]


def items_in_tracker(seen):
    items = [("row", step, value) for step, value in seen.scalars["x"]]
    items += [("row", step, -value) for step, value in seen.scalars.get("y", ())]
    items += [("image", step, pixels.tobytes()) for step, pixels in seen.images["image"]]
    for model in seen.models:
        if content := model.files.get("model.ckpt"):
            items.append(
                ("checkpoint", model.metadata["step"], hashlib.sha256(content).hexdigest())
            )
    return items


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tracker_has_what_ls_says(seed, servers, project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    tracker = (trackers.WANDB, trackers.CLEARML)[seed % 2]
    history = History(random.Random(seed), servers[tracker.name], tracker.name, project)
    try:
        history.play()
        code, outcomes = command("sync")
    finally:
        print(*history.story, Path("stderr").read_text(errors="replace"), sep="\n")

    data = runcast.read(Path("runs", project, "job"))
    assert data.metrics["x"] == list(history.scalars.items())
    assert sorted(data.metrics.get("y", ())) == sorted(history.attached.items())
    on_board = trackers.TENSORBOARD.read(project).scalars
    assert on_board == {key: sorted(points) for key, points in data.metrics.items()}

    [listed] = command("ls")[1]
    claim = listed["trackers"][tracker.name]
    given_up = [r["kind"] for r in claim.get("reasons", ()) for _ in range(r["count"])]
    assert (claim["missing"], claim.get("waiting", 0)) == (0, 0), (claim, outcomes)
    assert (code, claim["state"]) == ((1, "behind") if given_up else (0, "delivered")), outcomes
    assert not given_up or history.faults & ABOUT_AN_ITEM, claim

    wanted, found = items_in_journal(data), items_in_tracker(tracker.read(project))
    missing = [kind for kind, *item in wanted if (kind, *item) not in found]
    assert sorted(missing) == sorted(k for k in given_up if k in ("row", "image", "checkpoint"))

    if given_up:
        assert command("sync", "--retry")[0] == 0
    seen = tracker.read(project)
    found = items_in_tracker(seen)
    assert [item for item in wanted if found.count(item) != 1] == []
    assert (seen.hparams, seen.status) == (data.hparams, STATUSES[tracker.name][data.status])
    if data.checkpoints:
        assert seen.model("latest").metadata["step"] == data.checkpoints[-1].step

    journal = (data.dir / "journal.bin").read_bytes()
    history.fork(other := f"{project}-fork")
    command("sync", "--retry")
    assert sorted(tracker.read(other).scalars["x"]) == list(history.scalars.items())
    assert (data.dir / "journal.bin").read_bytes() == journal
    assert items_in_tracker(tracker.read(project)) == found
