"""The same calls through Lightning's `TensorBoardLogger` and ours."""

import contextlib
import copy
import os
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import lightning
import lightning.pytorch.loggers as stock
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import ModelCheckpoint
from omegaconf import OmegaConf

import runcast
from runcast.callbacks.lightning import ResumeRun, RunLogger, TensorBoardLogger
from support import lit
from support.commands import command
from support.trackers.tensorboard import read_folder

NAMES = ("save_dir", "root_dir", "log_dir", "sub_dir", "name", "version")
THEIRS = ("*.ckpt", "hparams.yaml", "*tfevents*")


def fit(logger, *callbacks, epochs=1, ckpt_path=None):
    torch.manual_seed(0)
    trainer = lit.trainer(logger, max_epochs=epochs, callbacks=list(callbacks))
    trainer.fit(lit.Model(), lit.loader(), lit.loader(), ckpt_path=ckpt_path)
    return trainer


def outcome(logger):
    """Read as a script would, straight after the fit."""
    trainer, folder = fit(logger), Path(logger.log_dir)
    seen = read_folder(folder)
    return {
        **{name: getattr(logger, name) for name in NAMES},
        "trainer": (trainer.log_dir, trainer.checkpoint_callback.dirpath),
        "folders": {glob: sorted({p.parent for p in Path().rglob(glob)}) for glob in THEIRS},
        "hparams.yaml": (folder / "hparams.yaml").read_text(),
        "scalars": {key: points for key, points in seen.scalars.items() if "hp_metric" not in key},
    }


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"name": "a/b"},
        {"name": None, "version": 7},
        {"name": "", "version": ""},
        {"sub_dir": "train"},
        {"version": "first try/最好", "sub_dir": "a/b", "prefix": "p"},
    ],
    ids=str,
)
def test_the_paths_files_and_curves_are_lightnings(arguments, tmp_path, monkeypatch):
    outcomes = []
    for side, kind in enumerate((stock.TensorBoardLogger, TensorBoardLogger)):
        (tmp_path / f"{side}/logs/lightning_logs/version_1").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / str(side))
        outcomes.append(outcome(logger := kind("logs", **arguments)))
    assert outcomes[1] == outcomes[0]
    assert runcast.read(logger.log_dir).id == logger.run.id


def test_fabric_gives_the_folder_as_root_dir():
    outcomes = []
    for kind in (lightning.fabric.loggers.TensorBoardLogger, TensorBoardLogger):
        os.makedirs(f"{kind.__module__}/n/version_4")
        logger = kind(root_dir=Path(kind.__module__), name="n")
        lightning.Fabric(accelerator="cpu", loggers=logger).log_dict({"x": 1}, step=3)
        logger.finalize("success")
        assert logger.root_dir == kind.__module__
        folder = Path(logger.log_dir)
        outcomes.append((folder.relative_to(logger.root_dir), read_folder(folder).scalars))
    assert outcomes == [(Path("n/version_5"), {"x": [(3, 1)]})] * 2


def test_a_subclass_decides_the_folder():
    class Mine(TensorBoardLogger):
        def __init__(self, label):
            super().__init__("logs")
            self._label = label

        @property
        def version(self):
            return self._label

    assert outcome(Mine("mine"))["folders"]["*tfevents*"] == [Path("logs/lightning_logs/mine")]


def test_jobs_that_start_at_once_get_a_version_each():
    loggers = [TensorBoardLogger("logs") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda logger: logger.version, loggers)) == list(range(8))
    assert pickle.loads(pickle.dumps(loggers[3])).run.dir == loggers[3].run.dir
    loggers.clear()
    assert list(Path("logs/lightning_logs").iterdir()) == []


def test_a_disabled_logger_writes_nothing():
    logger = TensorBoardLogger("logs", disabled=True)
    lit.trainer(logger, max_epochs=1, enable_checkpointing=False).fit(lit.Model())
    assert list(Path().iterdir()) == []


def test_hparams_yaml_keeps_types_and_no_credentials():
    logger = TensorBoardLogger("logs")
    logger.log_hyperparams({"path": Path("data"), "api_key": "s3cr3t-value", "lr": 1})
    saved = yaml.unsafe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert saved == {"path": Path("data"), "api_key": runcast.backend.REDACTED, "lr": 1}


def test_lightnings_own_event_file_is_not_overshadowed():
    first = fit(stock.TensorBoardLogger("logs", version=0)).checkpoint_callback
    logger, saving = TensorBoardLogger("logs", version=0), ModelCheckpoint()
    fit(logger, saving, epochs=2, ckpt_path=first.best_model_path)
    folder = Path(logger.log_dir)
    assert read_folder(folder).steps("mark") == [0, 1, 2, 3]
    assert read_folder(folder / "tensorboard").steps("mark") == [4, 5, 6, 7]
    assert saving.dirpath == first.dirpath


def test_a_link_in_place_of_the_event_file_is_not_followed():
    logger = TensorBoardLogger("logs", version=0)
    logger.log_metrics({"x": 1}, 0)
    logger.run.finish()
    [file] = logger.run.dir.glob("*tfevents*")
    Path("mine").write_bytes(content := bytes(file.stat().st_size + 1))
    file.unlink()
    file.symlink_to(Path("mine").absolute())
    logger.log_metrics({"x": 2}, 1)
    with pytest.warns(runcast.RuncastWarning, match="is a link"):
        logger.run.finish()
    assert Path("mine").read_bytes() == content


def test_rm_spares_a_folder_that_is_not_the_runs_own():
    logger = TensorBoardLogger("project", name="", version="")
    logger.log_metrics({"x": 1}, 0)
    logger.run.finish()
    Path("project/train.py").touch()
    assert (
        "may hold files of yours" in command("rm", "project", "-y", "--force", code=1)[0]["refusal"]
    )
    assert Path("project/train.py").exists()


def resumed(first, second):
    """Two fits, of which the second must keep the first's best checkpoint and its run."""
    savings = [ModelCheckpoint(monitor="score", save_last=True) for _ in "12"]
    fit(first, ResumeRun(), savings[0], epochs=2)
    first.run.finish()
    logger = second()
    fit(logger, ResumeRun(), savings[1], epochs=3, ckpt_path=savings[0].last_model_path)
    logger.run.finish()
    assert (savings[1].dirpath, savings[1].best_model_score) == (savings[0].dirpath, 1)
    [data] = runcast.read_runs(".")
    assert (logger.run.dir, [step for step, _ in data.metrics["mark"]]) == (
        first.run.dir,
        [*range(12)],
    )
    return logger


@pytest.mark.parametrize("arguments", [{}, {"sub_dir": "s"}, {"name": "", "version": ""}], ids=str)
def test_a_resume_goes_on_in_its_version(arguments):
    first = TensorBoardLogger("logs", **arguments)
    second = resumed(first, lambda: TensorBoardLogger("logs", **arguments))
    assert (second.version, second.log_dir) == (first.version, first.log_dir)
    assert read_folder(Path(second.log_dir)).steps("mark") == list(range(12))
    assert not list(Path().rglob("version_1"))


@pytest.mark.parametrize(
    ("arguments", "earlier"),
    [
        ({"name": "a/b", "version": 3}, {"project": "a/b", "id": "version_3"}),
        ({"name": "", "version": "a b"}, {"project": "lightning_logs", "id": "a_b"}),
        ({"version": 3, "sub_dir": "s"}, {"project": "lightning_logs", "id": "version_3.s"}),
        ({"name": "n", "version": 3}, {"project": "n", "id": "version_3"}),
        ({"name": "n"}, {"project": "n"}),
    ],
    ids=str,
)
def test_a_run_of_the_first_release_goes_on_where_it_is(arguments, earlier):
    first = RunLogger("tensorboard", dir="logs", **earlier)  # That is all that it made of them.
    second = resumed(first, lambda: TensorBoardLogger("logs", **arguments))
    assert read_folder(Path(second.log_dir, "tensorboard")).steps("mark") == list(range(12))


def test_a_checkpoint_continues_no_other_run_with_its_number():
    saving = ModelCheckpoint("kept")
    for top, callbacks in (("gone", [saving]), ("logs", [])):
        fit(logger := TensorBoardLogger(top), ResumeRun(), *callbacks)
        logger.run.finish()
    command("rm", "gone", "--yes")
    logger = TensorBoardLogger("logs")
    fit(logger, ResumeRun(), epochs=2, ckpt_path=saving.best_model_path)
    assert (logger.version, runcast.read("logs/lightning_logs/version_0").last_step) == (1, 3)


@pytest.fixture
def bucket():
    yield (url := f"memory://{uuid.uuid4().hex}")
    with contextlib.suppress(FileNotFoundError):
        fsspec.filesystem("memory").rm(url, recursive=True)


def fetched(url, to):
    fsspec.filesystem("memory").get(f"{url}/", to, recursive=True)
    return Path(to)


@pytest.mark.parametrize("delivery", ["thread", "process"])
def test_a_remote_save_dir_gets_lightnings_files_and_the_journal_stays_here(bucket, delivery):
    listings = []
    for side, kind in (("theirs", stock.TensorBoardLogger), ("ours", TensorBoardLogger)):
        options = {"delivery": delivery, "log_model": True} if side == "ours" else {}
        fit(logger := kind(f"{bucket}/{side}", **options))
        assert logger.log_dir == f"{bucket}/{side}/lightning_logs/version_0"
        folder = fetched(logger.log_dir, side)
        assert read_folder(folder).steps("mark") == [0, 1, 2, 3]
        listings.append(sorted(path.name.partition(".")[0] for path in folder.rglob("*")))
    assert listings[1] == listings[0]
    assert TensorBoardLogger(f"{bucket}/ours").version == 1
    [data] = runcast.read_runs("runs")
    assert torch.load(runcast.download_checkpoint(data.dir))["global_step"] == 4


def test_a_remote_run_is_resumed_with_one_event_file(bucket):
    second = resumed(TensorBoardLogger(bucket), lambda: TensorBoardLogger(bucket))
    second.run.rewind(9)
    second.run.finish()
    folder = fetched(f"{bucket}/lightning_logs/version_0", "copy")
    assert (len(list(folder.rglob("*tfevents*"))), read_folder(folder).steps("mark")[-1]) == (1, 9)


def test_a_job_on_another_machine_replaces_no_remote_file(bucket, monkeypatch):
    for step in range(2):
        monkeypatch.setenv("RUNCAST_DIR", f"machine{step}")
        logger = TensorBoardLogger(bucket, version=0)
        logger.log_metrics({"x": 1}, step)
        logger.run.finish()
    files = fetched(bucket, "copy").rglob("*tfevents*")
    assert sorted(read_folder(file.parent).steps("x") for file in files) == [[0], [1]]


def test_a_remote_event_file_goes_in_parts_that_are_sent_once(bucket, monkeypatch):
    monkeypatch.setattr("runcast.integrations.tensorboard._remote.PART_BYTES", 2000)
    sent, pipe = [], (store := type(fsspec.filesystem("memory"))).pipe_file
    monkeypatch.setattr(store, "pipe_file", lambda *a: sent.append(len(a[2])) or pipe(*a))
    logger = TensorBoardLogger(bucket)
    for step in range(5000):
        logger.log_metrics({"x": step}, step)
        if step % 250 == 0:
            logger.run.flush()
    logger.run.finish()
    folder = fetched(logger.log_dir, "copy")
    assert read_folder(folder).steps("x") == list(range(5000))
    assert sum(sent) < 1.5 * sum(file.stat().st_size for file in folder.glob("*tfevents*"))


def test_a_remote_checkpoint_is_read_only_from_a_place_that_the_user_chose(bucket, monkeypatch):
    for name in ("a", "deep/b"):
        fsspec.filesystem("memory").pipe(f"{bucket}/sharded/{name}", name.encode())
    with runcast.Run([]) as run:
        run.log_checkpoint(f"{bucket}/sharded", 1, ["best"])
        run.log_checkpoint(f"{bucket}/sharded", 2)
    with pytest.raises(runcast.RuncastError, match="step 2 has replaced it"):
        runcast.download_checkpoint(run, "best")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("someone-else").absolute()))
    with pytest.raises(runcast.RuncastError, match="RUNCAST_ALLOW"):
        runcast.download_checkpoint(run)
    monkeypatch.setenv("RUNCAST_ALLOW", bucket)
    assert (runcast.download_checkpoint(run) / "deep/b").read_text() == "deep/b"


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


def fit_copies(kind, clone):
    """As a cross-validation does, and then a copy of a logger that has its version."""
    template = kind("logs")
    loggers = [clone(template), clone(lit.trainer(template)).logger]
    assert not Path("logs").exists()
    for logger in loggers:
        fit(logger)
    later = clone(loggers[0])
    later.log_metrics({"mark": 2}, 9)
    later.save()
    return [(logger.log_dir, dict(logger.hparams)) for logger in (*loggers, later)]


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_has_a_version_of_its_own_until_one_is_chosen(clone, tmp_path, monkeypatch):
    ours = fit_copies(TensorBoardLogger, clone)
    steps = [read_folder(Path(folder)).steps("mark") for folder, _ in ours[:2]]
    assert steps == [[0, 1, 2, 3, 9], [0, 1, 2, 3]]
    (tmp_path / "stock").mkdir()
    monkeypatch.chdir(tmp_path / "stock")
    assert ours == fit_copies(stock.TensorBoardLogger, clone)


@pytest.mark.parametrize("kind", [stock.TensorBoardLogger, TensorBoardLogger])
def test_the_hyperparameters_read_back_as_in_lightning(kind):
    held = (logger := kind("logs")).hparams
    logger.log_hyperparams({"lr": 0.1})
    assert held == {"lr": 0.1}
    for part in ({"depth": 2}, {"width": 3}):
        logger.log_hyperparams(OmegaConf.create({"net": part}))
    logger.save()
    assert (logger.hparams.lr, logger.hparams.net.depth) == (0.1, 2)
    saved = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert saved == {"lr": 0.1, "net": {"depth": 2, "width": 3}}
