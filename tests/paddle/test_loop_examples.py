"""The examples of hand-written loops run, and learn."""

from support import trackers
from support.processes import TESTS, only_run, python

EXAMPLES = TESTS.parent / "examples"


def test_the_experiment():
    python(EXAMPLES / "paddle_experiment.py", "--output=exp")
    step, accuracy = trackers.VISUALDL.read("digits", "exp/runs").scalars["valid/accuracy"][-1]
    assert step == 200
    assert accuracy > 0.8


def test_the_paddleocr_loop():
    python(EXAMPLES / "paddleocr_loop.py")
    assert trackers.VISUALDL.read("ocr").steps("TRAIN/loss") == list(range(1, 61))
    assert [c for c in only_run("ocr").checkpoints if "best" in c.aliases][-1].metadata["acc"] > 0.8


def test_the_train_platform():
    python(EXAMPLES / "train_platform.py")
    seen = trackers.TENSORBOARD.read("motion_diffusion", "runs/circle")
    assert seen.scalars["Loss/mse"][-1][1] < 0.001
    assert [step for step, _ in seen.videos["Samples/motion/fitted"]] == [20, 40]
