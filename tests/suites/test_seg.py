"""PaddleSeg's own loop. PADDLESEG may name a clone, whose `tools/train.py` is then run instead."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from visualdl import LogReader

from runcast import Run
from support import suites, trackers
from support.processes import TESTS, only_run
from support.suites import PROGRAMS, files, models, numbers, values

LOSS, MIOU = r"\[TRAIN\].*?loss: ([\d.]+)", r"\[EVAL\] #Images.*?mIoU: ([\d.]+)"
CLONE = os.environ.get("PADDLESEG")
PATH = os.pathsep.join(filter(None, (str(TESTS), str(PROGRAMS), CLONE)))


@pytest.fixture
def train(project):
    lines = []
    for name, kind in suites.write_images("data", 4, size=64):
        PIL.Image.new("L", (64, 64), kind).save(f"data/mask-{name}")
        lines.append(f"{name} mask-{name}\n")
    Path("data/list.txt").write_text("".join(lines))
    script = [f"{CLONE}/tools/train.py", "--device=cpu"] if CLONE else [PROGRAMS / "segment.py"]
    words = (*script, "--config", PROGRAMS / "segment.yml", "--seed=1", "--save_interval=2")
    Path("data/labels.txt").write_text("dark\nbright\n")
    return lambda *more, **options: suites.run(project, *words, *more, **options, PYTHONPATH=PATH)


def use(project, name, *more):
    script = f"{CLONE}/tools/{name}" if CLONE else PROGRAMS / "segmentation" / name
    words = (script, "--config", PROGRAMS / "segment.yml", *["--device=cpu"] * bool(CLONE), *more)
    return suites.run(project, *words, PYTHONPATH=PATH)


def test_a_training_its_resume_and_the_uses_of_its_model_are_one_run(train, project):
    printed = train("--iters=4", "--do_eval", "--log_iters=1")
    assert not list(Path("output").glob("vdlrecords*"))
    printed += train(
        "--iters=6", "--do_eval", "--log_iters=1", "--resume_model=output/iter_4", "--use_vdl"
    )
    seen = suites.read(project)
    assert (seen.name, seen.status) == ("segment", "completed")
    assert (seen.hparams["iters"], seen.hparams["model/type"]) == (6, "FastSCNN")
    assert seen.steps("Train/loss") == [1, 2, 3, 4, 5, 6]
    assert values(seen, "Train/loss") == numbers(LOSS, printed, places=4)
    assert seen.steps("Evaluate/mIoU") == [2, 4, 6]
    assert values(seen, "Evaluate/mIoU") == numbers(MIOU, printed, places=4)
    [own] = Path("output").glob("vdlrecords*")
    assert [r.id for r in LogReader(file_path=str(own)).get_data("scalar", "Train/loss")] == [5, 6]

    best = max(values(seen, "Evaluate/mIoU"))
    assert seen.model("best").metadata["score"] == pytest.approx(best)
    bests = dict.fromkeys(map(int, re.findall(r"was saved at iter (\d+)", printed)))
    expected = [*(("best_model", step) for step in bests), *((f"iter_{n}", n) for n in (2, 4, 6))]
    assert sorted(model[:2] for model in models(seen)) == expected
    assert seen.model("latest").files == files("output/iter_6/*")
    assert seen.model("latest").metadata["classes"] == ["dark", "bright"]
    assert seen.native.get_models()["output"][-1].labels == {"dark": 0, "bright": 1}

    assert values(seen, "Train/ips") == numbers(r"ips: ([\d.]+)", printed)
    for name in ("Dice", "Kappa"):
        assert seen.steps(f"Evaluate/{name}") == [2, 4, 6]
        assert values(seen, f"Evaluate/{name}") == numbers(rf"{name}: (\S+)", printed, places=4)
    shown = suites.pictures(project, "Evaluate/")
    assert [(p.step, p.caption) for p in shown] == [
        (step, f"{index}.png") for step in (2, 4, 6) for index in range(4)
    ]
    assert [layer["name"] for layer in shown[0].layers] == ["prediction", "truth"]
    truths = (PIL.Image.open(only_run(project).dir / p.layers[1]["mask"]) for p in shown[:4])
    assert [np.unique(mask).tolist() for mask in truths] == [[0], [1], [0], [1]]

    weights = "--model_path=output/iter_4/model.pdparams"
    printed = use(project, "val.py", weights)
    use(project, "predict.py", weights, "--image_path=data/3.png")
    seen = suites.read(project)
    assert seen.steps("test/mIoU") == [4]
    assert values(seen, "test/mIoU") == numbers(MIOU, printed, places=4)
    classes = suites.table(seen, "test/classes", 4)
    assert classes == suites.table(seen, "Evaluate/classes", 4)
    assert classes["class"] == ["dark", "bright"]
    for name in ("IoU", "precision", "recall"):
        [row] = re.findall(rf"(?i)Class {name}: \n\[(.*)\]", printed)
        assert classes[name] == numbers(r"\S+", row, places=4)
    assert [(p.step, p.caption) for p in suites.pictures(project, "infer/")] == [(4, "3.png")]


def test_keep_spares_the_best_and_saves_between_points_have_their_step(train, project):
    printed = train("--iters=6", "--do_eval", "--log_iters=5", flags=["--keep=1"])
    best = int(re.findall(r"was saved at iter (\d+)", printed)[-1])
    assert models(suites.read(project)) == [("best_model", best, "best"), ("iter_6", 6, "latest")]


def test_a_save_that_is_cut_short_is_not_uploaded(train, project):
    Path("output/iter_4/model.pdopt").mkdir(parents=True)  # The weights can be written, but not it.
    train("--iters=4", "--log_iters=1", code=1)
    seen = suites.read(project)
    assert Path("output/iter_4/model.pdparams").is_file()
    assert (seen.status, models(seen)) == ("failed", [("iter_2", 2, "latest")])


def test_a_resume_that_scores_worse_leaves_the_best_alone(train, project):
    train("--iters=4", "--do_eval", "--log_iters=1", flags=["--keep=1"])
    best = suites.read(project).model("best")
    for mask in Path("data").glob("mask-*"):  # Whatever it has learnt is now wrong.
        PIL.Image.fromarray(np.indices((64, 64)).sum(0).astype("uint8") % 2).save(mask)
    more = ("--iters=6", "--do_eval", "--log_iters=1", "--resume_model=output/iter_4")
    train(*more, flags=["--keep=1"])
    seen = suites.read(project)
    assert values(seen, "Evaluate/mIoU")[-1] < best.metadata["score"]
    assert files("output/best_model/*") != best.files == seen.model("best").files


def test_a_resume_forks_a_run_that_is_finished_or_still_going(train, project):
    train("--iters=4", "--log_iters=1")
    with Run([], project=project, id=only_run(project).id) as going:
        going.log_hparams({})
        words = ("--iters=3", "--log_iters=1", "--resume_model=output/iter_2")
        suites.fork_of(project, lambda: train(*words), "output", 2)
        train("--iters=5", "--log_iters=1", "--resume_model=output/iter_4", warns="still running")
    steps = sorted(seen.steps("Train/loss") for seen in trackers.VISUALDL.runs(project))
    assert steps == [[1, 2, 3], [1, 2, 3, 4], [5]]


def test_an_agent_trains_with_the_edited_config(train, project, agent):
    shutil.copytree(PROGRAMS, ".", dirs_exist_ok=True)
    flags = ("--config=segment.yml", "--seed=1", "--save_interval=9", "--log_iters=1", "--iters=1")
    edits = {"General/lr_scheduler/learning_rate": 0.5, "Args/iters": 2}
    seen = suites.run_edited_clone(agent, project, ("segment.py", *flags), edits)
    assert (seen.steps("Train/lr"), values(seen, "Train/lr")[0]) == ([1, 2], 0.5)
