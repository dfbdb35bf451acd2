"""PaddleClas's own `tools/train.py`, from the clone that PADDLECLAS names. No wheel can train."""

import os
import re
from pathlib import Path

import pytest

from support import suites
from support.suites import PROGRAMS, files, models, numbers, values

LOSS, ACCURACY = r"\[Train\].*\[Iter.*? loss: ([\d.]+)", r"\[Eval\].*\[Avg\].*top1: ([\d.]+)"
CLONE = os.environ.get("PADDLECLAS")


@pytest.mark.skipif(not CLONE, reason="PADDLECLAS names no clone of PaddleClas")
def test_a_training_its_resume_and_the_uses_of_its_model_are_one_run(project):
    lines = (f"{name} {kind}\n" for name, kind in suites.write_images("data", 4))
    Path("data/list.txt").write_text("".join(lines))
    Path("data/names.txt").write_text("0 dark\n1 bright\n")
    train = (f"{CLONE}/tools/train.py", "-c", PROGRAMS / "classify.yml")
    printed = suites.run(project, *train)
    more = ("checkpoints=output/latest", "epochs=3", "use_visualdl=True")
    printed += suites.run(project, *train, *(f"-oGlobal.{setting}" for setting in more))

    seen = suites.read(project)
    assert (seen.name, seen.status) == ("classify", "completed")
    assert (seen.hparams["Global/epochs"], seen.hparams["Arch/class_num"]) == (3, 2)
    assert seen.steps("train_loss") == [1, 2, 3, 4, 5, 6]
    assert values(seen, "train_loss") == numbers(LOSS, printed, places=5)
    assert seen.steps("eval_acc") == [2, 4, 6]
    assert values(seen, "eval_acc") == numbers(ACCURACY, printed, places=5)
    assert list(Path("output").glob("vdlrecords*"))

    assert len(seen.models) == len(re.findall("Already save model in", printed))
    regular = [model[:2] for model in models(seen) if model[0] != "best_model"]
    assert regular == [("latest", 2), ("epoch_2", 4), ("latest", 4), ("latest", 6)]
    assert seen.model("best").files == files("output/best_model.*")
    assert seen.model("latest").files == files("output/latest.*")

    assert seen.model("latest").metadata["classes"] == ["dark", "bright"]
    assert values(seen, "train_ips") == numbers(r"\[Train\].*ips: ([\d.]+)", printed)
    assert values(seen, "train_batch_cost") == numbers(r"Train.*batch_cost: ([\d.]+)", printed)
    assert values(seen, "eval_loss") == numbers(r"\[Eval\].*\[Avg\].* loss: ([\d.]+)", printed)
    shown = [p.caption for p in suites.pictures(project, "eval_") if p.step == 4]
    assert [re.sub(r": \w+ ", " ", caption) for caption in shown] == [
        f"{index}.png (truth: {name})" for index, name in enumerate(["dark", "bright"] * 2)
    ]

    given = (*train[1:], "-oGlobal.pretrained_model=output/epoch_2")
    printed = suites.run(project, f"{CLONE}/tools/eval.py", *given)
    suites.run(project, f"{CLONE}/tools/infer.py", *given)
    suites.run(project, f"{CLONE}/tools/export_model.py", *given, "-oGlobal.save_inference_dir=out")
    seen = suites.read(project)
    assert seen.steps("test/top1") == seen.steps("test/ips") == [4]
    assert values(seen, "test/top1") == numbers(ACCURACY, printed)
    classes = suites.table(seen, "test/classes", 4)
    assert (classes["class"], classes["images"]) == (["dark", "bright"], [2, 2])
    assert [sum(classes["recall"]) / 2] == numbers(ACCURACY, printed)
    [picture] = suites.pictures(project, "infer/")
    assert re.fullmatch(r"1.png: (dark|bright) [\d.]+", picture.caption)
    assert "export-inference-at-4" in seen.artifacts

    words = (*train, "-oGlobal.checkpoints=output/epoch_2", "-oGlobal.epochs=3")
    fork = suites.fork_of(project, lambda: suites.run(project, *words), "output", 4)
    assert "best/eval_acc" in fork.summary
