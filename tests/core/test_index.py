"""The snapshot of the journal's index: it changes no answer, and spares the reading."""

import math
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runcast
from runcast import Run, RuncastError
from runcast._store import curves, journal, snapshot
from runcast._store.curves import CurveIndex
from runcast._store.index import JournalIndex
from runcast.adapter import Adapter
from support.commands import command

STEPS = 20_000

values = st.sampled_from([0.0, 1.0, 2.0, 3.0, math.nan, -math.inf])
rows = st.tuples(st.dictionaries(st.sampled_from("abc"), values, min_size=1), st.integers(0, 6))
calls = st.one_of(rows, rows, rows, st.integers(0, 6), st.sampled_from(["text", "snapshot"]))


def contents(index):
    plain = {**vars(index), "definitions": index.definitions.all, "steps": vars(index.steps)}
    latest = {key: row.position for key, row in index.latest.items()}
    return {**plain, "latest": latest, "series": list(index.series)}


def replayed(path):
    index = JournalIndex()
    for event in journal.read_events(path):
        index.apply(event)
    return index


@given(st.lists(calls, min_size=1, max_size=25), st.integers(1, 200))
def test_snapshots_and_segments_give_what_reading_everything_does(calls, segment_bytes):
    with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshot, "SMALLEST_GAIN", 0)
        patch.setattr(curves, "_SEGMENT_BYTES", segment_bytes)
        patch.setattr(curves, "_MOST_SEGMENTS", 4)
        patch.setattr(curves, "_KEYS_FOR_A_PART", 2)
        with Run([], dir=root) as run:
            run.log_hparams({"sizes": [1, 2]})
            path = run.dir / "journal.bin"
            for call in calls:
                if isinstance(call, tuple):
                    run.log_metrics(*call)
                elif isinstance(call, int):
                    run.rewind(call)
                elif call == "text":
                    run.log_text("a", "words")
                else:
                    CurveIndex(path).save()
            run.flush()
            found, whole = CurveIndex(path), replayed(path)
            assert contents(JournalIndex().catch_up(path)) == contents(whole)
        data = runcast.read(run.dir)
        for key, points in data.metrics.items():
            assert repr(found.index.last_point(path, key)) == repr(points[-1])
            for goal in ("min", "max"):
                best = data.best(key, goal)
                assert found.best(key, goal) == (best and (best.step, best.value))
            for step in range(7):
                earlier = sorted((p for p in points if p[0] <= step), key=lambda p: p[0])
                assert repr(found.as_of(step).get(key)) == repr(earlier[-1] if earlier else None)
        assert list(found.as_of(math.inf)) == list(data.metrics)


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("long")
    (root / "model").write_text("weights")
    with Adapter([], dir=root, id="long") as adapter:
        run = adapter.run
        run.define_metric("loss", goal="min")
        run.log_hparams({"rate": 0.1})
        run.log_checkpoint(root / "model", 0, ["best"])
        run.log_summary({"f1": 0.5})
        run.add_tags("long")
        adapter.add_bookmark("abc", 7)
        for step in range(STEPS):
            run.log_metrics({"loss": abs(step - 900), "epoch": step // 10, "x" * 200: 0}, step)
    return run.dir


@pytest.fixture
def folder(long_run):
    return Path(shutil.copytree(long_run, "runs/default/long")).absolute()


@pytest.fixture
def decoded(monkeypatch):
    """The position of each record that is decoded."""
    positions, decode = [], journal._decode
    monkeypatch.setattr(journal, "_decode", lambda *a: positions.append(a[1]) or decode(*a))
    return positions


def test_a_resume_reads_only_the_end(folder, decoded):
    with Adapter([], id="long") as adapter:
        adapter.run.rewind(STEPS - 100)
        assert adapter.last_point("epoch") == (STEPS - 100, (STEPS - 100) // 10)
        assert (adapter.find_bookmark("abc"), adapter.checkpoints.has("nowhere")) == (7, False)
        adapter.run.log_metrics({"loss": 5})
        assert adapter.run.last_step == STEPS - 99
    assert len(decoded) < STEPS / 5


def test_many_keys_are_not_gone_through_for_every_few_rows(monkeypatch):
    with Run([]) as run:
        for step in range(40):
            run.log_metrics({f"layer/{key}": float(step) for key in range(6000)}, step)
    snapshot.snapshot_path(run.dir / "journal.bin").unlink()
    passes, extremes_of = [], curves._extremes_of
    monkeypatch.setattr(curves, "_extremes_of", lambda rows: passes.append(1) or extremes_of(rows))
    assert CurveIndex(run.dir / "journal.bin").best("layer/5999", "max") == (39, 39)
    assert len(passes) <= 3


def test_ranking_reads_only_around_the_best_step(folder, decoded):
    (row,) = command("ls", "--best=loss", "--metric=epoch")
    assert (row["value"], row["best_step"], row["metrics"]) == (0, 900, {"epoch": 90})
    (data,) = runcast.read_runs()
    assert (data.summary["at_best/loss/epoch"], data.summary["f1"]) == (90, 0.5)
    assert data.best("loss", "max").step == STEPS - 1
    assert len(decoded) < STEPS / 2


def test_a_long_runs_series_are_those_of_the_call(folder):
    (data,), (unused,), whole = runcast.read_runs(), runcast.read_runs(), runcast.read(folder)
    assert data.best("loss") == whole.best("loss")
    with Run([], id="long") as run:
        run.rewind(5)
    assert pickle.loads(pickle.dumps(data)) == data == whole
    assert not hasattr(data, "metric")
    shutil.rmtree(folder)
    with pytest.raises(RuncastError, match="moved or deleted after read_runs"):
        unused.to_pandas()


@pytest.mark.parametrize("fault", ["gone", "damaged", "rubbish", "ahead", "foreign"])
def test_a_snapshot_that_does_not_fit_is_ignored_and_rebuilt(folder, fault):
    path, cache = folder / "journal.bin", folder / "index.bin"
    if fault == "gone":
        cache.unlink()
    elif fault == "damaged":
        cache.write_bytes(cache.read_bytes().replace(b"0.1", b"0.2"))
    elif fault == "rubbish":
        cache.write_bytes(b"\x93\x01")
    elif fault == "ahead":
        path.write_bytes(path.read_bytes()[: 300 << 10])
    else:
        with Run([], id="other") as other:
            other.log_text("notes", "x" * path.stat().st_size)
        shutil.copy(other.dir / "journal.bin", path)
    assert snapshot.read_snapshot(path, 0, None) is None
    assert contents(JournalIndex().catch_up(path)) == contents(replayed(path))
    with Run([], id="long") as run:
        run.log_hparams({})
    assert snapshot.read_snapshot(path, 0, None).position == path.stat().st_size
    assert contents(JournalIndex().catch_up(path)) == contents(replayed(path))
