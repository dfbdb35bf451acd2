"""W&B's media through `WandbLogger`, however the run is delivered."""

import multiprocessing

import numpy as np
import pytest

import runcast
from runcast._store.journal import read_events
from runcast.callbacks.lightning import WandbLogger
from runcast.events import Image
from support import trackers
from support.commands import standing, sync
from support.processes import only_run, python, script
from support.trackers.seen import pixels_of
from support.trackers.wandb import media_of
from support.wandb_media import CORNERS, IMAGE, log_everything, marks
from support.wandb_runs import QUICK


@pytest.mark.filterwarnings("error::runcast.RuncastWarning")
@pytest.mark.parametrize("how", ["online", "offline", "later", "child"])
def test_all_of_it_reaches_the_server(how, project):
    options = {"offline": {"offline": True}, "later": {"delivery": "later"}}.get(how, {})
    logger = WandbLogger(project=project, settings=QUICK, **options)
    if how == "child":
        spawning = multiprocessing.get_context("spawn")
        child = spawning.Process(target=log_everything, args=[logger])
        child.start()
        child.join()
        assert child.exitcode == 0
    else:
        log_everything(logger)
    logger.run.finish()
    sync()

    media, seen = media_of(project), trackers.WANDB.read(project)
    steps = {"val/plain": 1, "object": 2, "figure": 3, "table": 4, "spread": 5}
    assert {key: item["step"] for key, item in media.items()} == steps
    for image in (media["val/plain"], media["object"]):
        boxes, names = image["boxes"]["found"]
        assert [(box["position"], names[str(box["class_id"])], box["scores"]) for box in boxes] == [
            (CORNERS, "cat", {"score": 0.5}),
            (CORNERS, "dog", {}),
        ]
        assert [box["box_caption"] for box in boxes] == ["Tom", "dog"]
        mask, names = image["masks"]["truth"]
        assert [names[str(id)] for id in (mask.flat[0], mask.flat[-1])] == ["sky", "road"]
    [[picture, number]] = media["table"]["rows"]
    np.testing.assert_equal(pixels_of(picture["content"]), IMAGE)
    assert (list(picture["boxes"]), list(picture["masks"]), number) == (["found"], ["truth"], 1)
    assert (media["object"]["caption"], seen.histograms["spread"]) == (
        "a",
        [(5, ([2, 1], [1, 2, 3]))],
    )
    assert (seen.hparams, seen.summary["noted"]) == ({"size": 3}, 5)
    assert (seen.axes["score"], standing()["state"]) == ([(70, 0.5)], "delivered")


@pytest.mark.filterwarnings("error::runcast.RuncastWarning")
@pytest.mark.parametrize("options", [{}, {"offline": True}, {"delivery": "later"}], ids=str)
def test_several_images_share_their_key_where_the_sdk_is_online(options, project):
    import wandb

    logger = WandbLogger(project=project, settings=QUICK, **options)
    logger.log_image("marked", [IMAGE, IMAGE], 1, masks=[marks()["masks"]] * 2)
    logger.experiment.log({"objects": [wandb.Image(IMAGE), wandb.Image(IMAGE)]}, step=2)
    logger.run.finish()
    sync()
    counts = {key: item.get("count", 1) for key, item in media_of(project).items()}
    apart = {f"{key}/{index}": 1 for key in ("marked", "objects") for index in range(2)}
    assert counts == (apart if options else {"marked": 2, "objects": 2})


@pytest.mark.parametrize("image", [IMAGE / 1, IMAGE / 255], ids=["to 255", "to 1"])
def test_floats_with_wandbs_masks_keep_their_brightness(image, project):
    logger = WandbLogger(project=project, settings=QUICK, delivery="later")
    logger.log_image("image", [image], 1, masks=[marks()["masks"]])
    logger.run.finish()
    [event] = (e for e in read_events(logger.run.dir / "journal.bin") if isinstance(e, Image))
    np.testing.assert_equal(pixels_of((logger.run.dir / event.file).read_bytes()), IMAGE)


def test_what_has_no_event_is_kept_in_its_nearest_form(project):
    import wandb

    logger = WandbLogger(project=project, settings=QUICK, delivery="later")
    chart = wandb.plot.line(wandb.Table(["x", "y"], [[1, 2]]), "x", "y")
    with pytest.warns(runcast.RuncastWarning, match="is logged as") as caught:
        logger.log_metrics({"val": {"page": wandb.Html("<p>hi"), "chart": chart, "x": 1}}, 2)
    logger.run.finish()
    sync()
    seen = trackers.WANDB.read(project)
    [files] = seen.artifacts.values()
    ours = [warning for warning in caught if warning.category is runcast.RuncastWarning]
    assert (len(ours), b"<p>hi" in b"".join(files.values())) == (2, True)
    assert (seen.tables["val/chart"], seen.steps("val/x")) == ([(2, [["x", "y"], [1, 2]])], [2])


def test_offline_what_only_the_sdk_can_show_is_said_to_be_lacking(project):
    import wandb

    logger = WandbLogger(project=project, settings=QUICK, offline=True)
    logger.log_metrics({"phase": "warm-up"}, 1)
    with pytest.warns(runcast.RuncastWarning, match="only in its offline run"):
        logger.log_metrics({"page": wandb.Html("<p>")}, 2)
    logger.run.finish()
    sync(code=1)
    assert (standing()["state"], standing()["given_up"]) == ("behind", 1)
    assert trackers.WANDB.read(project).texts == {"phase": [(1, "warm-up")]}


def test_the_config_is_there_at_the_first_call_of_a_fresh_process(project, monkeypatch):
    monkeypatch.delenv("RUNCAST_DELIVERY")
    source = f"""
        import sys, numpy as np
        from runcast.callbacks.lightning import WandbLogger
        logger = WandbLogger(project="{project}", config={{"lr": 0.1}}, settings={QUICK})
        masks = [{{"truth": {{"mask_data": np.ones((4, 4))}}}}]
        logger.log_image("image", [np.zeros((4, 4))], masks=masks)
        print("wandb" in sys.modules, logger.experiment.config.get("lr"))
    """
    assert python(script(source)).stdout == "False 0.1\n"
    assert only_run(project).hparams == {"lr": 0.1}
