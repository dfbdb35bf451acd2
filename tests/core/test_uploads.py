import tracemalloc
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastError, RuncastWarning, download_checkpoint


def test_past_the_staging_cap_only_the_location_is_recorded(monkeypatch):
    monkeypatch.setenv("RUNCAST_STAGING_BYTES", "15")
    Path("model").write_bytes(bytes(10))
    with Run("clearml", delivery="later") as run:
        run.log_checkpoint("model")
        with pytest.warns(RuncastWarning, match="raise RUNCAST_STAGING_BYTES"):
            run.log_checkpoint("model")
    assert [checkpoint.upload for checkpoint in runcast.read(run.dir).checkpoints] == [True, False]
    assert len(list(run.dir.glob("staged/*/*"))) == 1


def test_a_checkpoint_is_never_held_in_memory():
    with Path("model").open("wb") as file:
        file.truncate(64 << 20)
    with Run("clearml", delivery="later") as run:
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
