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
def test_a_training_and_its_resume_are_one_run(project):
    lines = (f"{name} {kind}\n" for name, kind in suites.write_images("data", 4))
    Path("data/list.txt").write_text("".join(lines))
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

    words = (*train, "-oGlobal.checkpoints=output/epoch_2", "-oGlobal.epochs=3")
    fork = suites.fork_of(project, lambda: suites.run(project, *words), "output", 4)
    assert "best/eval_acc" in fork.summary
