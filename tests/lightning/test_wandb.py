"""The same calls through Lightning's `WandbLogger` and ours."""

import copy
import gc
import io
import os
import pickle
from pathlib import Path

import fsspec
import lightning.pytorch.loggers as stock
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import runcast
from runcast.callbacks.lightning import ResumeRun, RunLogger, WandbLogger
from support import lit, trackers
from support.commands import sync
from support.processes import only_run, python, script
from support.wandb_runs import QUICK

IMAGE = np.full((4, 4, 3), 9, np.uint8)

pytestmark = pytest.mark.filterwarnings("error::runcast.RuncastWarning")


class UsesTheSdk(lit.Model):
    def on_train_start(self):
        import wandb

        wandb.config.update({"twice": 2 * wandb.config.lr})
        wandb.run.summary["noted"] = 5

    def on_validation_epoch_end(self):
        import wandb

        if wandb.run is not None and not self.trainer.sanity_checking:
            wandb.log({"own": self.current_epoch, "picture": wandb.Image(IMAGE)})


def fit(logger, kind=lit.Model, *callbacks, epochs=4, ckpt_path=None):
    torch.manual_seed(0)
    trainer = lit.trainer(logger, max_epochs=epochs, callbacks=list(callbacks))
    trainer.fit(kind(), lit.loader(), lit.loader(), ckpt_path=ckpt_path)
    return trainer


def describe(model):
    theirs = ("score", "original_filename", "ModelCheckpoint")
    steps = {
        name: torch.load(io.BytesIO(data))["global_step"] for name, data in model.files.items()
    }
    return steps, {"best", "latest"} & {*model.aliases}, [model.metadata[key] for key in theirs]


@pytest.mark.parametrize(
    ("log_model", "top_k", "uploads"), [(True, 3, 3), (True, -1, 4), ("all", 1, 2)]
)
def test_the_folders_curves_and_artifacts_are_lightnings(log_model, top_k, uploads, project):
    import wandb

    outcomes = []
    for side, kind in (("theirs", stock.WandbLogger), ("ours", WandbLogger)):
        name, saving = f"{project}-{side}", ModelCheckpoint(monitor="score", save_top_k=top_k)
        logger = kind(None, Path.cwd(), name, project=name, log_model=log_model, settings=QUICK)
        fit(logger, UsesTheSdk, saving)
        assert wandb.run.id == name
        wandb.finish()
        assert wandb.run is None
        seen = trackers.WANDB.read(name)
        outcomes.append(
            {
                "names": [text.replace(side, "") for text in (logger.name, logger.version)],
                "folders": (logger.save_dir, saving.dirpath.replace(side, "")),
                "curves": {key: seen.scalars[key] for key in ("mark", "score", "train/loss_step")},
                "own": ([value for _, value in seen.scalars["own"]], len(seen.images["picture"])),
                "run": (seen.hparams, seen.summary["noted"], seen.status),
                "models": list(map(describe, seen.models)),
            }
        )
    assert outcomes[1] == outcomes[0]
    assert (len(seen.models), seen.steps("own")) == (uploads, [3, 7, 11, 15])
    for path in Path(saving.dirpath).iterdir():
        path.unlink()
    for run, source in ((logger.run, None), (name, "wandb")):
        path = runcast.download_checkpoint(run, "best", source=source, project=name)
        assert (path.name, torch.load(path)["global_step"]) == ("epoch=1-step=8.ckpt", 8)


def test_figures_and_text_are_logged_as_by_lightning(project):
    import wandb
    from matplotlib.figure import Figure

    outcomes = []
    for side, kind in (("theirs", stock.WandbLogger), ("ours", WandbLogger)):
        logger = kind(save_dir=Path.cwd(), project=f"{project}-{side}", settings=QUICK)
        logger.log_image("plots", [Figure((1, 1)), Figure((1, 1))], 2, caption=["a", "b"])
        logger.log_metrics({"phase": "warm-up"}, 2)
        wandb.finish()
        [run] = wandb.Api().runs(f"lab/{project}-{side}")
        rows = run.history(pandas=False)
        logged = {k: (row.get("trainer/global_step"), row[k]) for row in rows for k in row}
        outcomes.append((logged["phase"], logged["plots"][0], logged["plots"][1]["captions"]))
    assert outcomes == [((2, "warm-up"), 2, ["a", "b"])] * 2


def reading_the_config(make):
    logger = make(config={"lr": 1, "sizes": (1, 2)})
    config = logger.experiment.config
    first = dict(config)
    config.update({"lr": 2}, allow_val_change=True)
    logger.log_hyperparams({"later": 3})
    return first, config.lr, config.get("later"), repr(config)


def copying(make):
    logger = make(config={"lr": 1})
    copies = [copy.copy(logger), copy.deepcopy(logger), pickle.loads(pickle.dumps(logger))]
    for step, other in enumerate(copies):
        other.log_metrics({"x": step}, step)
    return [(other.version == logger.version, other.experiment.config.lr) for other in copies]


def pickling_with_a_run_of_ones_own(make):
    import wandb

    own = wandb.init(project=make().name, settings=QUICK)
    other = pickle.loads(pickle.dumps(make(experiment=own)))
    other.log_metrics({"x": 1}, 0)
    return other.experiment.id == own.id


def looking_after_the_end(make):
    import wandb

    logger = make(config={"lr": 1})
    with logger.experiment as run:
        logger.log_metrics({"x": 1}, 0)
        url = run.url
    return run.url == url, run.id == logger.version, run.config.lr, wandb.run


@pytest.mark.parametrize(
    "use", [reading_the_config, copying, pickling_with_a_run_of_ones_own, looking_after_the_end]
)
def test_other_uses_than_a_fit_go_as_with_lightnings(use, project):
    import wandb

    outcomes = []
    for side, kind in (("theirs", stock.WandbLogger), ("ours", WandbLogger)):
        name, made = f"{project}-{side}", []

        def make(kind=kind, name=name, made=made, **options):
            made.append(kind(save_dir=Path.cwd(), project=name, settings=QUICK, **options))
            return made[-1]

        result = use(make)
        wandb.finish()
        seen = trackers.WANDB.read(name)
        outcomes.append((result, seen.hparams, seen.scalars, seen.status))
    made[-1].run.finish()
    assert outcomes[1] == outcomes[0]


@pytest.mark.parametrize("variables", [{}, {"WANDB_PROJECT": "from-the-job"}], ids=str)
def test_the_defaults_are_lightnings(variables, monkeypatch):
    import wandb

    monkeypatch.setattr(wandb.setup().settings, "mode", "offline")  # As WANDB_MODE has it.
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    theirs, logger = stock.WandbLogger(), WandbLogger(offline=False)
    assert (logger.name, logger.save_dir) == (theirs.name, theirs.save_dir)
    assert (logger.experiment.project, logger.experiment.offline) == (theirs.name, True)
    assert isinstance(logger.experiment, type(logger.run.native("wandb")))
    logger.run.finish()


@pytest.mark.parametrize("delivery", ["process", "later"])
def test_the_sdks_functions_work_however_the_run_is_delivered(delivery, project):
    logger = WandbLogger(project=project, delivery=delivery, settings=QUICK)
    fit(logger, UsesTheSdk, epochs=2)
    assert (logger.experiment.id, logger.experiment.project) == (logger.version, project)
    assert os.path.isdir(logger.experiment.dir)
    logger.run.finish()
    if delivery == "later":
        sync()

    seen = trackers.WANDB.read(project)
    assert (seen.scalars["own"], seen.hparams["twice"], seen.summary["noted"]) == (
        [(3, 0), (7, 1)],
        0.2,
        5,
    )
    np.testing.assert_equal(seen.images["picture"], [(3, IMAGE), (7, IMAGE)])


def test_the_sdks_functions_work_when_it_is_disabled_and_imported_late():
    source = """
        import sys
        from runcast.callbacks.lightning import WandbLogger
        logger = WandbLogger(config={"lr": 1})
        logger.experiment, print("wandb" in sys.modules)
        import wandb
        wandb.define_metric("x", summary="max")
        wandb.log({"x": wandb.config.lr}, step=4)
        print(wandb.run.id == logger.version)
        wandb.finish()
    """
    result = python(script(source), WANDB_MODE="disabled")
    assert (result.stdout, "Warning" in result.stderr) == ("False\nTrue\n", False)
    assert only_run().metrics == {"x": [(4, 1)]}


@pytest.mark.parametrize("how", ["argument", "variable", "later"])
def test_the_usual_calls_work_without_the_sdks_run(how, monkeypatch):
    import wandb

    options = {"argument": {"mode": "disabled"}, "variable": {}, "later": {"delivery": "later"}}
    if how == "variable":
        monkeypatch.setenv("WANDB_MODE", "disabled")
    logger = WandbLogger(tags=["kept", "old"], config={"lr": 1}, **options[how])
    logger.log_metrics({"x": 5}, 3)
    wandb.config.setdefaults({"lr": 2, "size": 3})
    wandb.run.name, wandb.run.tags = "renamed", (*wandb.run.tags[:1], "new")
    assert (wandb.run.name, wandb.run.tags, wandb.run.step) == ("renamed", ("kept", "new"), 3)
    assert (wandb.summary["x"], wandb.run.disabled) == (5, how != "later")
    if wandb.run.disabled:  # W&B's own disabled run takes these in silence too.
        wandb.log({"page": wandb.Html("<p>"), "list": [1, 2], "nothing": None})
    wandb.finish()
    data = only_run()
    assert (data.name, list(data.tags)) == ("renamed", ["kept", "new"])
    assert (data.hparams, data.metrics) == ({"lr": 1, "size": 3}, {"x": [(3, 5)]})


def test_the_users_own_run_keeps_the_sdks_functions_and_names_the_version(project):
    import wandb

    with wandb.init(project=project, settings=QUICK) as own:
        logger = WandbLogger(project=project)
        saving = fit(logger, epochs=1).checkpoint_callback
        assert (wandb.run, wandb.log) == (own, own.log)
        assert saving.dirpath == os.path.join(".", project, own.id, "checkpoints")
        logger.run.finish()


def test_a_run_of_the_first_release_keeps_its_checkpoints_folder_and_artifacts(project):
    savings = [ModelCheckpoint(monitor="score", save_last=True) for _ in "12"]
    first = RunLogger({"wandb": {"set_global": True}}, project=project, log_model=True)
    fit(first, lit.Model, ResumeRun(), savings[0], epochs=2)
    first.run.finish()
    second = WandbLogger(project=project, delivery="later")
    fit(second, lit.Model, ResumeRun(), savings[1], epochs=3, ckpt_path=savings[0].last_model_path)
    assert (savings[1].dirpath, savings[1].best_model_score) == (savings[0].dirpath, 1)
    path = runcast.download_checkpoint(first.run.id, "best", source="wandb", project=project)
    assert path.name == "epoch=1-step=8.ckpt"


def test_a_remote_save_dir_gets_the_checkpoints(project):
    logger = WandbLogger(project=project, save_dir=f"memory://{project}", log_model=True)
    fit(logger, epochs=1)
    logger.run.finish()
    memory = fsspec.filesystem("memory")
    assert memory.find(project) == [
        f"/{project}/{project}/{logger.version}/checkpoints/epoch=0-step=4.ckpt"
    ]
    path = runcast.download_checkpoint(logger.version, source="wandb", project=project)
    assert torch.load(path)["global_step"] == only_run(project).checkpoints[0].step == 4
    memory.rm(project, recursive=True)


def test_the_sdks_functions_work_under_the_default_delivery(project, monkeypatch):
    """The SDK is first imported in a hook, when the child process already has W&B's run open."""
    monkeypatch.delenv("RUNCAST_DELIVERY")
    source = """
        import os, sys
        import numpy as np
        from runcast.callbacks.lightning import WandbLogger
        from support import lit
        from support.wandb_runs import QUICK

        class Model(lit.Model):
            def on_train_epoch_end(self):
                self.logger.run.flush()
                print("wandb" in sys.modules)
                import wandb
                wandb.log({"own": self.current_epoch, "picture": wandb.Image(np.zeros((4, 4)))})
                wandb.config.update({"twice": 2 * wandb.config.lr})
                assert wandb.run.id == self.logger.experiment.id == self.logger.version
                assert os.path.isdir(self.logger.experiment.dir)

        logger = WandbLogger(project=sys.argv[1], settings=QUICK, log_model=True)
        lit.trainer(logger).fit(Model())
    """
    result = python(script(source), project)
    assert (result.stdout, "RuncastWarning" in result.stderr) == ("False\nTrue\n", False)
    seen = trackers.WANDB.read(project)
    assert (seen.steps("mark"), seen.scalars["own"]) == (list(range(8)), [(3, 0), (7, 1)])
    assert (len(seen.images["picture"]), len(seen.models)) == (2, 1)
    assert (seen.hparams["twice"], seen.status) == (0.2, "finished")


@pytest.mark.parametrize("name", ["_path", "_caption"])
def test_without_a_private_name_of_an_image_the_stand_in_loses_only_that(name, monkeypatch):
    import wandb

    image = wandb.Image(IMAGE)
    monkeypatch.delattr(image, name)
    monkeypatch.delattr(wandb.Image, name, raising=False)
    logger = WandbLogger(mode="disabled")
    with pytest.warns(runcast.RuncastWarning, match=name) as caught:
        [logger.experiment.log({"picture": image, "x": step}, step) for step in range(2)]
    logger.experiment.finish()
    ours = [found for found in caught if found.category is runcast.RuncastWarning]
    assert (len(ours), only_run().metrics) == (1, {"x": [(0, 0), (1, 1)]})


@pytest.mark.parametrize("ending", ["finish", "collection"])
def test_the_sdks_module_is_as_it_was_after_the_last_logger(ending):
    import wandb

    def snapshot():
        return {name: v for name, v in vars(wandb).items() if not isinstance(v, type(wandb))}

    WandbLogger(mode="disabled").experiment.finish()  # It displaces any other test's logger.
    before = snapshot()
    loggers = [WandbLogger(mode="disabled") for _ in range(2)]
    assert [logger.experiment.id == wandb.run.id for logger in loggers] == [True, True]
    loggers[0].experiment.finish()
    assert loggers[1].experiment is wandb.run
    if ending == "finish":
        wandb.finish()
    else:
        loggers.clear()
        gc.collect()
    assert snapshot() == before


def test_a_run_that_the_user_opens_later_keeps_the_sdks_functions(project):
    import wandb

    logger = WandbLogger(mode="disabled")
    assert logger.experiment is wandb.run
    with wandb.init(project=project, settings=QUICK) as own:
        del logger
        gc.collect()
        assert (vars(wandb)["run"], wandb.log, "finish" in vars(wandb)) == (own, own.log, True)
