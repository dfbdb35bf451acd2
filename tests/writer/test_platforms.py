import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from omegaconf import OmegaConf

from runcast import Run, read
from runcast.callbacks import platforms
from support import trackers
from support.media import frames_and_seconds
from support.processes import only_run
from support.wandb_runs import QUICK

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), dtype=np.uint8)
SINGLE = {
    "clearml": platforms.ClearmlPlatform,
    "tensorboard": platforms.TensorboardPlatform,
    "visualdl": platforms.VisualDLPlatform,
    "wandb": platforms.WandbPlatform,
}


@pytest.fixture
def samples():
    """A folder with an MP4, a GIF and a file that is no video."""
    with Run([], dir="scratch") as run:
        run.log_video("clip", FRAMES)
    folder = Path("samples")
    folder.mkdir()
    shutil.copy(run.dir / read(run.dir).media["clip"][0].file, folder / "walk.mp4")
    first, *rest = map(PIL.Image.fromarray, FRAMES)
    first.save(folder / "jump.GIF", save_all=True, append_images=rest, duration=100)
    (folder / "results.npy").write_bytes(b"numbers")
    return folder


def test_the_combined_platform_reports_everything_to_all_four(project, samples):
    platform = platforms.CombinedPlatform("save/my_model", project=project)
    platform.report_args(Namespace(lr=0.5), name="Args")
    platform.report_scalar(name="mse", value=np.float32(2), iteration=1, group_name="Loss")
    platform.report_scalar("plain", 3, 2)
    platform.report_video("one", samples / "walk.mp4", 3, "Eval")
    platform.report_video_list("all", samples, 4)
    platform.report_media(title="Motion", series="new", iteration=5, local_path=samples)
    platform.close()

    for tracker in trackers.FOUR:
        seen = tracker.read(project, "save/my_model")
        assert seen.scalars == {"Loss/mse": [(1, 2)], "plain": [(2, 3)]}
        assert seen.hparams == {"Args/lr": 0.5}
        steps = {key: step for key, [(step, _)] in seen.videos.items()}
        folders = {"all/walk": 4, "all/jump": 4, "Motion/new/walk": 5, "Motion/new/jump": 5}
        assert steps == {"Eval/one": 3, **folders}
        assert len(frames_and_seconds(seen.videos["all/jump"][0][1])[0]) == 3


@pytest.mark.parametrize("tracker", [*trackers.FOUR, trackers.WANDB_OFFLINE], ids=str)
def test_each_platform_reports_to_its_tracker(tracker, project):
    with SINGLE[tracker.name]("save/my_model/", project=project, **tracker.options) as platform:
        platform.report_scalar("mse", 2, 1, "Loss")
    assert tracker.read(project, "save/my_model").scalars == {"Loss/mse": [(1, 2)]}
    assert only_run(project, "save/my_model").name == "my_model"


def test_the_same_folder_and_name_continue_the_run():
    for step, name in enumerate([None, "eval", None]):
        with platforms.TensorboardPlatform("save", name=name) as platform:
            platform.report_args({"attempt": step}, "Args")
            platform.report_scalar("x", 0, step)
    runs = {run.name: run for run in map(read, Path("save/motion_diffusion").iterdir())}
    assert runs["save"].metrics == {"x": [(0, 0), (2, 0)]}
    assert runs["save"].hparams == {"Args": {"attempt": 2}}
    assert runs["eval"].metrics == {"x": [(1, 0)]}


def test_a_script_can_still_refuse_a_folder_that_exists():
    def train(step, overwrite=False):
        with platforms.VisualDLPlatform("save") as platform:
            platform.report_args({"attempt": step}, "Args")
            Path("save").mkdir(exist_ok=overwrite)
            platform.report_scalar("x", 0, step)
        return platform.run.dir

    first = train(1)
    with pytest.raises(FileExistsError):
        train(2)
    assert (read(first).status, read(first).hparams) == ("finished", {"Args": {"attempt": 1}})
    assert train(3, overwrite=True) == first


def test_no_platform_and_other_ranks_write_nothing():
    for platform in (platforms.NoPlatform("a", name="x"), platforms.WandBPlatform("b", rank=1)):
        platform.report_args(Namespace(lr=1), "Args")
        platform.report_scalar("x", 1, 1)
        platform.report_video_list("all", "nowhere", 1)
        platform.close()
    assert not list(Path().iterdir())


def test_a_misspelt_option_is_named():
    with pytest.raises(ValueError, match="Did you mean 'entity'"):
        platforms.WandbPlatform("save", entiti="lab")


def test_wandb_and_clearml_share_the_project_of_an_omegaconf_node(project, samples):
    wandb_cfg = {"project": "${title}", "tags": ["a"], "id": None, "settings": QUICK}
    cfg = OmegaConf.create({"title": project, "adam": {"lr": 0.5}, "wandb": wandb_cfg})
    cfg.wandb.update(name="first", resume="allow", job_type="train")
    platform = platforms.Wandb_ClearML_Platform("save", cfg.wandb, cfg, open_cleanml=True)
    platform.report_args(Namespace(seed=1), name="Args")
    assert not Path("save").exists()
    platform.report_scalar("mse", 2, 1, "Loss")
    platform.report_video("one", samples / "walk.mp4", 3, "Eval")
    platform.close()

    for tracker in (trackers.CLEARML, trackers.WANDB):
        seen = tracker.read(project, "save")
        assert (seen.name, seen.tags, list(seen.videos)) == ("first", ["a"], ["Eval/one"])
        assert seen.scalars == {"Loss/mse": [(1, 2)]}
        assert (seen.hparams["adam/lr"], seen.hparams["Args/seed"]) == (0.5, 1)
    assert seen.status == "finished"


def test_clearml_is_off_by_default_and_the_folder_continues_the_run(project):
    names = {}
    exec("from runcast.callbacks.platforms import *", names)
    wandb_cfg = {"project": project, "mode": "offline", "config_exclude_keys": ["private"]}
    for step in range(2):
        with names["Wandb_ClearML_Platform"]("save", wandb_cfg, {"lr": 1, "private": 2}) as each:
            each.report_scalar("x", 0, step)
    seen = trackers.WANDB_OFFLINE.read(project, "save")
    assert (seen.name, seen.steps("x"), seen.hparams) == ("save", [0, 1], {"lr": 1})
    assert [path.name for path in (each.run.dir / "delivery").glob("*/")] == ["wandb"]


def test_a_disabled_wandb_leaves_clearml_on(project):
    wandb_cfg = {"project": project, "mode": "disabled"}
    with platforms.Wandb_ClearML_Platform("save", wandb_cfg, None, True) as platform:
        platform.report_scalar("x", 2, 1)
    assert trackers.CLEARML.read(project, "save").scalars == {"x": [(1, 2)]}
    assert not (platform.run.dir / "wandb").exists()
