import hashlib
import shutil
import threading
import tracemalloc
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastError, RuncastWarning, download_checkpoint
from runcast._store import digests, hashing, staging
from runcast._store.folder import RunFolder
from support.commands import sync


@pytest.mark.filterwarnings("ignore:.*raise RUNCAST_STAGING_BYTES:runcast.RuncastWarning")
def test_under_the_staging_cap_the_best_and_the_latest_stay(monkeypatch):
    monkeypatch.setenv("RUNCAST_STAGING_BYTES", "25")
    with Run("clearml", delivery="later") as run:
        for step in range(5):
            Path("model").write_text(str(step) * 10)
            run.log_checkpoint("model", step, ["best"] if step == 1 else [])
        Path("model").write_bytes(bytes(30))
        with pytest.warns(RuncastWarning, match="not copied for upload"):
            run.log_checkpoint("model")
    assert sorted(path.read_text()[0] for path in run.dir.glob("staged/*/*")) == ["1", "4"]
    assert [c.upload for c in runcast.read(run.dir).checkpoints] == [True] * 6


def test_a_second_download_replaces_the_first():
    with Run([]) as run:
        for names in ("ab", "ac"):
            run.log_checkpoint([shutil.copy(__file__, name) for name in names])
            assert sorted(path.name for path in download_checkpoint(run).iterdir()) == list(names)


def test_a_checkpoint_is_never_held_in_memory():
    with Path("model").open("wb") as file:
        file.truncate(64 << 20)
    with Run("clearml", delivery="later") as run:
        run.log_checkpoint(__file__)  # What these two import must not count.
        download_checkpoint(run)
        tracemalloc.start()
        run.log_checkpoint("model")
        download_checkpoint(run)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 8 << 20


def test_a_download_says_why_it_cannot():
    Path("model").write_text("1")
    with Run([]) as run:
        run.log_checkpoint("model", aliases="best")
    assert download_checkpoint(run.dir, "best").read_text() == "1"
    with pytest.raises(RuncastError, match="It has: best, latest"):
        download_checkpoint(run.dir, "worst")
    Path("model").write_text("2")
    with pytest.raises(RuncastError, match="has changed or gone"):
        download_checkpoint(run.dir, "best")


def test_a_missing_file_warns():
    with Run([]) as run, pytest.warns(RuncastWarning, match="log it after it is saved"):
        run.log_checkpoint("nowhere.ckpt")


@pytest.fixture
def slow_hashing(monkeypatch):
    """Every file counts as large, and the job's hashing waits until the event is set."""
    may_go, save = threading.Event(), hashing.Hashing.save
    monkeypatch.setattr(digests, "LARGE_BYTES", 1)
    monkeypatch.setattr(hashing.Hashing, "save", lambda self: may_go.wait(60) and save(self))
    return may_go


def sha256_of(run_dir):
    return [file["sha256"] for c in runcast.read(run_dir).checkpoints for file in c.files]


FIRST = hashlib.sha256(b"first").hexdigest()


@pytest.mark.parametrize(
    ("backends", "immutable", "then"),
    [("clearml", False, "write"), ("clearml", True, "replace"), ([], False, "replace")],
)
def test_the_call_does_not_wait_for_the_hash_of_its_bytes(backends, immutable, then, slow_hashing):
    (model := Path("model")).write_text("first")
    with Run(backends, delivery="later") as run:
        run.log_checkpoint(model, immutable=immutable)
        assert model.stat().st_nlink == 1 + immutable
        assert sha256_of(run.dir) == [FIRST]
        if then == "replace":
            model.unlink()
        model.write_text("other")
        slow_hashing.set()
    assert [path.read_text() for path in run.dir.glob("staged/*/*")] == ["first"] * bool(backends)
    shutil.rmtree(run.dir / "staged", ignore_errors=True)
    assert sha256_of(run.dir) == [FIRST]


@pytest.mark.parametrize("backends", ["clearml", []])
def test_a_file_that_is_written_into_too_soon_never_passes_for_the_logged_one(
    backends, slow_hashing
):
    (model := Path("model")).write_text("first")
    run = Run(backends, delivery="later")
    run.log_checkpoint(model, immutable=True)
    model.write_text("other")
    with pytest.warns(RuncastWarning, match="hash is not known"):
        slow_hashing.set(), run.finish()
    assert sha256_of(run.dir) == [""]
    with pytest.raises(RuncastError, match="has changed or gone"):
        download_checkpoint(run)


def test_sync_hashes_what_a_killed_job_has_not(slow_hashing):
    Path("model").write_text("first")
    with Run(["clearml", "tensorboard"], delivery="later", dir="elsewhere") as run:
        run.log_checkpoint("model")
        Path("model").write_text("other")
        run.flush()
        copy = Path(shutil.copytree(run.dir, "runs/default/copy", copy_function=shutil.copy))
        slow_hashing.set()
    sync("--to=tensorboard")
    assert FIRST.encode() in next(copy.glob("tensorboard/events*")).read_bytes()
    assert sync("--to=tensorboard", "--verify")["differences"] == []
    assert download_checkpoint(copy).read_text() == "first"


def test_the_call_hashes_only_the_smallest_of_many_files(slow_hashing, monkeypatch):
    monkeypatch.setattr(digests, "LARGE_BYTES", 10)
    for name, size in {"a": 6, "b": 5, "c": 1}.items():
        Path(name).write_text("x" * size)
    with Run([]) as run:
        run.log_checkpoint(["a", "b", "c"])
        [logged] = run._state.index().checkpoints
        slow_hashing.set()
    assert [bool(file["sha256"]) for file in logged.files] == [False, True, True]
    assert all(sha256_of(run.dir))


@pytest.mark.parametrize("is_hashed", [False, True])
def test_a_copy_that_is_cut_short_never_passes_for_the_logged_file(is_hashed, slow_hashing):
    Path("model").write_text("first")
    slow_hashing.set()
    with Run("clearml", delivery="later") as run:
        run.log_checkpoint("model")
    if not is_hashed:
        shutil.rmtree(run.dir / "digests")
    next(run.dir.glob("staged/*/model")).write_text("fir")
    [checkpoint] = runcast.read(run.dir).checkpoints
    assert checkpoint.files[0]["sha256"] == (FIRST if is_hashed else "")
    assert staging.locate(RunFolder(run.dir), checkpoint) is None
