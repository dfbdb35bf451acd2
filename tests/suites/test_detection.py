"""PaddleDetection's own trainer. PADDLEDET may name a clone, whose `tools/train.py` is then run."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support import suites
from support.processes import TESTS, python, script
from support.suites import PROGRAMS, files, models, numbers, values

LOSS, RATE = r"Epoch: \[.*? loss: ([\d.]+)", r"learning_rate: ([\d.]+)"
AP50 = r"IoU=0.50 +\| area= +all \| maxDets=100 \] = ([\d.]+)"
CLONE = os.environ.get("PADDLEDET")
SAVES = "output" if CLONE else "output/detect"
CONFIG = ("-c", PROGRAMS / "detect.yml")
PATH = os.pathsep.join(filter(None, (str(TESTS), str(PROGRAMS), CLONE)))


@pytest.fixture(autouse=True)
def boxes():
    images = suites.write_images("data/images", 4)
    box = {"bbox": [4, 4, 24, 24], "area": 576, "iscrowd": 0}
    coco = {
        "info": {},
        "categories": [{"id": 1, "name": "dark"}, {"id": 2, "name": "bright"}],
        "images": [
            {"id": id, "file_name": name, "width": 32, "height": 32}
            for id, (name, _) in enumerate(images, 1)
        ],
        "annotations": [
            {"id": id, "image_id": id, "category_id": kind + 1, **box}
            for id, (_, kind) in enumerate(images, 1)
        ],
    }
    Path("data/boxes.json").write_text(json.dumps(coco))


def assert_has_three_epochs(seen, printed):
    assert (seen.name, seen.status) == ("detect", "completed")
    assert seen.steps("train/loss") == [1, 2, 3, 4, 5, 6]
    assert values(seen, "train/loss") == numbers(LOSS, printed, places=4)
    assert values(seen, "train/lr") == numbers(RATE, printed)
    assert seen.steps("eval/bbox-mAP") == [2, 4, 6]
    assert values(seen, "eval/bbox-AP50") == numbers(AP50, printed, places=3)
    assert (seen.hparams["epoch"], seen.hparams["MobileNet/scale"]) == (3, 0.25)
    assert "PiecewiseDecay" in str(seen.hparams["LearningRate/schedulers"])
    assert not any(key.startswith("FasterRCNN") for key in seen.hparams)
    assert len(seen.models) == len(re.findall("Save checkpoint", printed))
    assert seen.model("best").metadata["classes"] == ["dark", "bright"]
    assert values(seen, "train/ips") == numbers(r"ips: ([\d.]+)", printed, places=4)
    assert values(seen, "eval/fps") == numbers(r"FPS: ([\d.]+)", printed, places=3)
    assert values(seen, "eval/bbox-AR10") == numbers(r"maxDets= 10 \] = ([\d.]+)", printed, 3)
    assert "= -1.000" in printed
    assert not [key for key in seen.scalars if key.endswith(("-medium", "-large"))]
    assert seen.model("best").files == files(f"{SAVES}/best_model.*")
    assert seen.model("latest").files == files(f"{SAVES}/model_final.*")


def assert_uses_are_attached(project, shown_box):
    """The box that was shown in the second image becomes the only truth, so it must be found."""
    coco, ((x, y), (right, bottom)) = (
        json.loads(Path("data/boxes.json").read_text()),
        shown_box["points"],
    )
    box = {"bbox": [x, y, right - x, bottom - y], "category_id": shown_box["class_id"] + 1}
    coco["annotations"] = [coco["annotations"][1] | box]
    Path("data/one.json").write_text(json.dumps(coco))
    tools = Path(CLONE, "tools") if CLONE else PROGRAMS / "detection"
    given = (*CONFIG, "-o", f"weights={SAVES}/0.pdparams")
    more = ("classwise=true", "EvalDataset.anno_path=one.json")
    printed = suites.run(project, tools / "eval.py", *given, *more, PYTHONPATH=PATH)
    given += ("infer_dir=data/images", "draw_threshold=0.01")
    given += (
        ("--infer_dir=data/images", "--visualize=False", "--draw_threshold=0.01") if CLONE else ()
    )
    suites.run(project, tools / "infer.py", *given, PYTHONPATH=PATH, RUNCAST_PREDICTIONS=3)
    seen = suites.read(project)
    assert seen.steps("test/bbox-AP50") == seen.steps("test/fps") == [2]
    assert values(seen, "test/bbox-AP50") == numbers(AP50, printed, places=3)
    classes = suites.table(seen, "test/bbox-classes", 2)
    assert classes["class"] == ["dark", "bright"]
    [found] = [value for value in classes["AP"] if value]
    assert [found] == numbers(r"\| (?:dark|bright) +\| ([\d.]+)", printed, places=3)
    assert classes["AP"].index(found) == shown_box["class_id"]
    shown = suites.pictures(project, "infer/")
    assert [p.step for p in shown] == [2, 2, 2]
    assert len({p.caption for p in shown} & {f"{index}.png" for index in range(4)}) == 3
    assert shown[0].classes == {"0": "dark", "1": "bright"}
    assert shown[0].layers[0]["boxes"]


def test_a_training_its_resume_and_the_uses_of_its_model_are_one_run(project):
    program = [f"{CLONE}/tools/train.py", "--eval"] if CLONE else [PROGRAMS / "detect.py"]
    printed = suites.run(project, *program, *CONFIG, PYTHONPATH=PATH)
    more = (f"--resume={SAVES}/model_final", "-o", "epoch=3", "use_vdl=true")
    printed += suites.run(project, *program, *CONFIG, *more, PYTHONPATH=PATH)
    seen = suites.read(project)
    assert_has_three_epochs(seen, printed)
    assert list(Path("vdl_log_dir/scalar").iterdir())
    assert "loss" not in seen.scalars
    # ClearML wants three characters in a name.
    regular = [model[:2] for model in models(seen) if model[0] != "best_model"]
    assert regular == [("0", 2), ("model_final", 4), ("model_final", 6)]
    assert seen.model("best").metadata["score"] == pytest.approx(seen.summary["best/eval/bbox-mAP"])

    shown = suites.pictures(project, "eval/")
    assert [(p.step, p.caption) for p in shown] == [
        (step, f"{index}.png") for step in (2, 4, 6) for index in range(4)
    ]
    prediction, truth = shown[1].layers
    assert [(b["points"], b["class_id"]) for b in truth["boxes"]] == [([[4, 4], [28, 28]], 1)]
    assert suites.table(seen, "eval/bbox-classes", 6)["class"] == ["dark", "bright"]
    assert_uses_are_attached(project, prediction["boxes"][0])

    words = (*program, *CONFIG, f"--resume={SAVES}/0")
    suites.fork_of(project, lambda: suites.run(project, *words, PYTHONPATH=PATH), SAVES, 2)


def test_the_example_of_the_callbacks_docstring(project):
    source = """
        import textwrap
        from detect import build
        from runcast.callbacks.paddle import DetectionCallback

        trainer = build()
        exec(textwrap.dedent(DetectionCallback.__doc__.partition("Example::")[2]))
    """
    environ = {"PYTHONPATH": PATH, "RUNCAST_PROJECT": project}
    printed = python(script(source), *CONFIG, **environ).stdout
    more = (f"--resume={SAVES}/model_final", "-o", "epoch=3")
    # Under `exec` it still reports alone.
    printed += suites.run(project, "script.py", *CONFIG, *more, **environ)
    seen = suites.read(project)
    assert_has_three_epochs(seen, printed)


def test_an_agent_trains_with_the_edited_config(project, agent):
    shutil.copytree(PROGRAMS, ".", dirs_exist_ok=True)
    words = ("detect.py", "-c", "detect.yml", "-o", "epoch=1")
    edits = {"General/LearningRate/base_lr": 0.0005, "General/TrainReader/batch_size": 4}
    seen = suites.run_edited_clone(agent, project, words, edits)
    assert values(seen, "train/lr") == pytest.approx([0.0005])
