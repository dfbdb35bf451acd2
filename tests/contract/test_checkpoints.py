"""What the trackers that store checkpoints owe."""

import shutil
from pathlib import Path

import pytest

from runcast import Run, RuncastError, RuncastWarning, download_checkpoint
from runcast._store import staging
from support.processes import IS_WINDOWS


@pytest.fixture
def store(tracker):
    if tracker.name not in ("wandb", "clearml"):
        pytest.skip("it keeps only a record")
    return tracker


def save(content, *names):
    for name in names or ["model.ckpt"]:
        Path(name).write_text(content)
    return list(names or ["model.ckpt"])


def test_companions_travel_together_and_come_back(store, project):
    with Run(store.backends, project=project) as run:
        run.log_checkpoint(save("1", "m.pdparams", "m.pdopt"), aliases=["best"])
        run.log_checkpoint(save("2", "m.pdparams"))
    save("overwritten", "m.pdparams", "m.pdopt")

    assert store.read(project).model("best").files == {"m.pdparams": b"1", "m.pdopt": b"1"}
    best = download_checkpoint(run.dir, "best")
    assert {path.name: path.read_text() for path in best.iterdir()} == {
        "m.pdparams": "1",
        "m.pdopt": "1",
    }
    assert download_checkpoint(run).read_text() == "2"
    if not store.is_offline:
        # W&B's service may keep its own log open, which Windows then cannot delete.
        shutil.rmtree("runs", ignore_errors=IS_WINDOWS)
        assert {file.name for file in Path("runs").rglob("*.*")} <= {"debug-internal.log"}
        by_id = {"source": store.name, "project": project, "to": "elsewhere"}
        assert download_checkpoint(run.id, **by_id) == Path("elsewhere/m.pdparams")
        assert Path("elsewhere/m.pdparams").read_text() == "2"
        with pytest.raises(RuncastError, match="Cannot get checkpoint 'worst'"):
            download_checkpoint(run.id, "worst", **by_id)


def test_a_reference_uploads_no_bytes(store, project):
    with Run(store.backends, project=project) as run:
        run.log_checkpoint("nostore://key:s3cr3t@bucket/model.ckpt", 3)

    model = store.read(project).model("latest")
    assert model.metadata == {"step": 3, "location": "nostore://bucket/model.ckpt"}
    assert set(model.files) <= {"runcast-reference.json"}
    with pytest.raises(RuncastError, match="only its location"):
        download_checkpoint(run.dir)


@pytest.mark.filterwarnings("ignore:wandb. keep= cannot:runcast.RuncastWarning")
def test_keep_prunes_older_versions_but_not_the_best(store, project):
    with Run(store.backends, project=project) as run:
        for step in range(5):
            run.log_checkpoint(save(str(step)), step, ["best"] if step == 1 else [], keep=2)

    kept = [model.files["model.ckpt"] for model in store.read(project).models]
    if store.name == "wandb" and store.is_offline:
        assert len(kept) == 5
    else:
        assert sorted(kept) == [b"1", b"3", b"4"]
    assert Path("model.ckpt").read_text() == "4"


def test_class_names_are_a_clearml_models_labels(store, project):
    if store.name != "clearml" or store.is_offline:
        pytest.skip("it has no labels")
    names = ["cat", "St. Bernard", "$", "", ".", "道路"]
    with Run(store.backends, project=project) as run:
        run.log_checkpoint(save("1"), metadata={"classes": names})
    [model] = store.read(project).native.get_models()["output"]
    assert model.labels == {"cat": 0, "St. Bernard": 1, ".": 4, "道路": 5}


def test_an_original_that_is_overwritten_during_its_upload_is_given_up(
    store, project, in_threads, monkeypatch
):
    def locate_and_train_on(*arguments, locate=staging.locate):
        files = locate(*arguments)
        save("later")
        return files

    monkeypatch.setenv(staging.LIMIT_VARIABLE, "1")  # No copy is made.
    monkeypatch.setattr(staging, "locate", locate_and_train_on)
    with pytest.warns(RuncastWarning, match="given up|not copied") as warned:  # noqa: SIM117
        with Run(store.backends, project=project) as run:
            run.log_checkpoint(save("first"))
    assert any("its files have changed" in str(warning.message) for warning in warned)
    assert b"later" not in (store.read(project).model("latest").files or {}).values()
