"""A run that goes on where its folder is not."""

import contextlib
import os
import shutil
import threading
from pathlib import Path

import pytest

import runcast
from runcast import Run
from runcast._delivery import worker
from runcast._mirror.place import Place
from runcast.adapter import Adapter
from support import trackers
from support.backends import Recording
from support.commands import command
from support.processes import wait_until

SERVERS = [trackers.WANDB, trackers.CLEARML]


def train(tracker, project, disk, losses, **options):
    with Run(tracker.backends, project=project, id="job", dir=disk, **options) as run:
        run.define_metric("loss", goal="min")
        for step, loss in losses.items():
            run.log_metrics({"loss": loss, "acc": step}, step)
            Path(f"{step}.pt").write_text(f"weights of {step}")
            run.log_checkpoint(f"{step}.pt", step, monitor="loss", keep=2)


@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_a_resume_on_an_empty_disk_keeps_the_name_the_best_and_the_count(tracker, project, recwarn):
    def shown():
        seen = tracker.read(project)
        best = [seen.summary[name] for name in ("best/loss", "best_step/loss", "at_best/loss/acc")]
        steps = sorted(int(model.metadata["step"]) for model in seen.models)
        holders = [int(seen.model(alias).metadata["step"]) for alias in ("best", "latest")]
        return seen.name, sorted(seen.tags), best, holders, steps

    train(tracker, project, "first", {0: 5, 1: 1, 2: 3, 3: 4}, name="mine", tags=["t"])
    train(tracker, project, "second", {4: 2, 5: 6})
    assert shown() == ("mine", ["t"], [1, 1, 1], [1, 5], [1, 4, 5])
    ours = [str(w.message) for w in recwarn if w.category is runcast.RuncastWarning]
    assert len(ours) == 1
    assert "The earlier part of run job is not on this disk" in ours[0]
    assert [outcome["differences"] for outcome in command("sync", "second", "--verify")] == [[]]

    train(tracker, project, "third", {6: 0.5, 7: 7})
    assert shown() == ("mine", ["t"], [0.5, 6, 6], [6, 7], [6, 7])
    assert tracker.read(project).steps("loss") == list(range(8))


@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_a_tracker_that_is_ahead_of_the_mirror_still_gets_what_follows(tracker, project):
    mirror = Path("mirror").absolute().as_uri()
    train(tracker, project, "first", {0: 5, 1: 1}, mirror=mirror)
    with Run(tracker.backends, project=project, id="job", dir="first") as run:
        for step in range(2, 200):  # The machine dies before the mirror has these.
            run.log_metrics({"lost": step}, step)
    train(tracker, project, "second", {2: 3, 3: 4}, mirror=mirror)

    seen = tracker.read(project)
    assert seen.scalars["loss"] == [(0, 5), (1, 1), (2, 3), (3, 4)]
    assert sorted(int(model.metadata["step"]) for model in seen.models) == [1, 2, 3]
    assert [o["result"] for o in command("sync", "second", "--verify")] == ["unchanged"] * 2


@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_a_checkpoint_that_was_stored_as_its_machine_died_stays_stored(tracker, project):
    mirror = Path("mirror").absolute().as_uri()
    train(tracker, project, "first", {0: 1}, mirror=mirror, delivery="later")
    command("sync", "first", "--to", tracker.name)
    shutil.rmtree(Path("mirror", project, "job", "staged"))
    os.unlink("0.pt")
    train(tracker, project, "second", {1: 2}, mirror=mirror)

    seen = tracker.read(project)
    assert (seen.steps("loss"), len(seen.models)) == ([0, 1], 2)
    assert list(seen.model("best").files.values()) == [b"weights of 0"]


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_sync_of_a_shorter_copy_undoes_nothing(tracker, is_resumed, project):
    with Run(tracker.backends, project=project, id="job", dir="node") as run:
        run.define_metric("loss", goal="min")
        run.log_metrics({"loss": 5}, 0)
        run.flush()
        shutil.copytree(
            "node", "copy", ignore=shutil.ignore_patterns("run-*", "latest-run", "debug*")
        )
        run.log_metrics({"loss": 4 if is_resumed else 1}, 1)
    if is_resumed:
        train(tracker, project, "another", {2: 1})
    before = tracker.read(project).status

    [outcome] = command("sync", "copy")
    assert (outcome["result"], "a later part" in outcome["detail"]) == ("skipped", True)
    seen = tracker.read(project)
    assert (seen.status, seen.summary["best/loss"]) == (before, 1)


def test_sync_of_a_url_leaves_a_live_job_its_trackers(project):
    with Run(
        "clearml", project=project, mirror=(mirror := Path("mirror").absolute().as_uri())
    ) as run:
        for step in range(2):
            run.log_metrics({"loss": 5}, step)
            run.flush()
        assert [outcome["detail"] for outcome in command("sync", mirror)] == ["its job delivers it"]


def test_sync_of_a_url_waits_for_a_checkpoint_that_is_on_its_way(project, monkeypatch):
    may_upload, upload = threading.Event(), Place.upload
    monkeypatch.setattr(Place, "upload", lambda *file: may_upload.wait(60) and upload(*file))
    Path("model.pt").write_text("weights")
    with Run(
        "clearml", project=project, mirror=(mirror := f"memory://{project}"), delivery="later"
    ) as run:
        run.log_checkpoint("model.pt", 0)
        os.unlink("model.pt")
        run.flush()
        assert "sync again" in command("sync", mirror, code=1)[0]["detail"]
        may_upload.set()
    command("sync", mirror)
    assert list(trackers.CLEARML.read(project).model("latest").files.values()) == [b"weights"]


@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_a_laptop_sends_a_mirrored_run_with_its_checkpoints(tracker, project):
    mirror = Path("mirror").absolute().as_uri()
    train(tracker, project, "node", {0: 5, 1: 1}, mirror=mirror, delivery="later")
    for lost in ("node", "0.pt", "1.pt"):
        os.rename(lost, f".{lost}")
    assert command("ls", mirror)[0]["trackers"][tracker.name]["state"] == "behind"

    assert [outcome["result"] for outcome in command("sync", mirror)] == ["delivered"]
    seen = tracker.read(project)
    assert seen.scalars["loss"] == [(0, 5), (1, 1)]
    assert list(seen.model("best").files.values()) == [b"weights of 1"]
    assert command("ls", mirror)[0]["trackers"][tracker.name]["state"] == "delivered"


@pytest.mark.parametrize("tracker", SERVERS, ids=str)
def test_the_mirror_knows_what_a_server_has_and_keeps_no_checkpoint_for_it(tracker, project):
    train(tracker, project, "node", {0: 5}, mirror=(mirror := Path("mirror").absolute().as_uri()))
    assert [outcome["result"] for outcome in command("sync", mirror)] == ["unchanged"]
    assert not list(Path("mirror").rglob("*.pt"))


@pytest.mark.parametrize("saves", ["log_checkpoint", "resume_point"])
def test_a_checkpoint_wakes_delivery(saves, monkeypatch):
    monkeypatch.setattr(worker, "_WAKE_SECONDS", 3600)
    Path("model.pt").touch()
    with contextlib.closing(Adapter(backend := Recording())) as adapter:
        adapter.run.log_metrics({"x": 0}, 0)
        adapter.run.flush()
        adapter.run.log_metrics({"x": 1}, 1)
        adapter.resume_point(1) if saves == "resume_point" else adapter.run.log_checkpoint(
            "model.pt"
        )
        wait_until(lambda: backend.steps == [0, 1], 30)
