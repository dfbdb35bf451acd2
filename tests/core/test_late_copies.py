"""A copy that is made after its call has the bytes of the call, or does not exist."""

import errno
import hashlib
import os
import threading
import uuid
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast._mirror.copies import cached_run
from runcast._store import late_copies, lock
from runcast._store.folder import RunFolder
from runcast._store.hashing import hashed_once
from runcast.adapter import Adapter
from support.slow_copies import slow_copies

MODEL = Path("model")
FIRST = hashlib.sha256(b"first").hexdigest()


@pytest.fixture
def held(monkeypatch):
    """A run that has logged a file, and the event that its copy waits for."""
    slow_copies(monkeypatch, (go := threading.Event()).wait)
    run = Run("clearml", delivery="later")
    checkpoints = Adapter(run=run, log_model="all").checkpoints
    MODEL.write_text("first")
    with checkpoints._copying_later():
        checkpoints.add([MODEL], 1)
    assert not list(run.dir.glob("staged/*/*"))
    yield run, go
    go.set()


def outcome(run, go):
    go.set()
    run.finish()
    copies = sorted(path.read_text() for path in run.dir.glob("staged/*/*"))
    return copies, runcast.read(run.dir).checkpoints[0].files[0]["sha256"]


def test_only_a_write_to_that_file_waits(held):
    run, go = held
    Path("other").touch()
    late_copies.wait_to_write(["other", "absent", "s3://bucket/model"])
    Path("link").symlink_to(MODEL)
    threading.Timer(0.1, go.set).start()
    late_copies.wait_to_write(["link"])
    MODEL.write_text("later")
    assert outcome(run, go) == (["first"], FIRST)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_copy_outlasts_deletion(held, is_replaced):
    run, go = held
    MODEL.unlink()
    if is_replaced:
        MODEL.write_text("later")
    assert outcome(run, go) == (["first"], FIRST)


def test_an_unforeseen_write_leaves_no_copy(held):
    run, go = held
    MODEL.write_text("later")
    with pytest.warns(RuncastWarning, match="overwritten just after"):
        assert outcome(run, go) == ([], "")


def test_on_a_full_disk_the_original_serves(held, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run, go = held
    monkeypatch.setattr(late_copies.shutil, "copyfileobj", refuse)
    with pytest.warns(RuncastWarning, match="not copied for upload.*No space"):
        assert outcome(run, go) == ([], FIRST)


def test_the_limit_counts_a_copy_that_is_under_way(held):
    run, go = held
    threading.Timer(0.1, go.set).start()
    Path("other").write_text("other")
    run.log_checkpoint("other")
    assert sorted(path.read_text() for path in run.dir.glob("staged/*/*")) == ["first", "other"]
    run.finish()


def test_with_no_locks_a_worker_still_waits_for_the_copy(monkeypatch, request):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(lock, "_lock", refuse)
    run, go = request.getfixturevalue("held")
    [upload] = run._state.index().uploads
    threading.Timer(0.2, go.set).start()
    assert hashed_once(RunFolder(run.dir), upload).files[0]["sha256"] == FIRST
    assert [path.read_text() for path in run.dir.glob("staged/*/*")] == ["first"]
    run.finish()


def test_the_mirror_does_not_wait_for_a_copy_that_has_failed(monkeypatch, request, tmp_path):
    def is_awaited():
        return bool(cached_run(f"{mirror}/default/{run.id}").head.uploading)

    monkeypatch.setenv("RUNCAST_MIRROR", mirror := f"memory://{uuid.uuid4().hex}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    run, go = request.getfixturevalue("held")
    MODEL.write_text("later")
    with pytest.warns(RuncastWarning, match="overwritten just after"):  # noqa: PT031
        go.set()
        run.flush()
        assert not is_awaited()
        run.finish()
