"""The calls, and the layouts of the saves, are those of PaddleOCR's `tools/program.py`."""

from pathlib import Path

import numpy as np
import paddle
import pytest

from runcast import RuncastWarning, read
from runcast.callbacks.paddle import PaddleOCRLogger
from support import trackers
from support.processes import only_run


def config(**settings):
    return {"Global": {"save_model_dir": "output", **settings}, "runcast": {"backends": []}}


def save(prefix):
    paddle.save(paddle.nn.Linear(2, 2).state_dict(), f"output/{prefix}.pdparams")
    Path(f"output/{prefix}.states").write_bytes(b"states")
    return Path(f"output/{prefix}.pdparams").read_bytes()


def log_steps(logger, steps, value=0):
    for step in steps:
        logger.log_metrics(metrics={"loss": np.float32(value)}, prefix="TRAIN", step=step)


def test_metrics_config_and_models_reach_every_tracker(project):
    logger = PaddleOCRLogger(trackers.NAMES, config=config(epoch_num=2), project=project)
    log_steps(logger, [1])
    best = save("best_accuracy")
    for step in (2, 3):
        logger.log_metrics({"acc": 0.5}, "EVAL", step)
        logger.log_model(is_best=True, prefix="best_accuracy", metadata={"acc": 0.5})
    logger.log_metrics({"fps": 8})
    latest = save("latest")
    logger.log_model(is_best=False, prefix="latest")
    logger.close()

    for tracker in trackers.FOUR:
        seen = tracker.read(project)
        assert seen.scalars == {
            "TRAIN/loss": [(1, 0)],
            "EVAL/acc": [(2, 0.5), (3, 0.5)],
            "fps": [(3, 8)],
        }
        assert seen.hparams["Global/epoch_num"] == 2
        if tracker in (trackers.WANDB, trackers.CLEARML):
            assert len(seen.models) == 2
            assert seen.model("best").files["best_accuracy.pdparams"] == best
            assert seen.model("latest").files["latest.pdparams"] == latest
    assert only_run(project).status == "finished"


@pytest.mark.parametrize("file", ["latest/latest", "latest/model_state"])
def test_saves_in_a_folder_of_their_own_are_found(file):
    logger = PaddleOCRLogger([], save_dir="output")
    save(file)
    logger.log_model(False, "latest")
    logger.close()
    [checkpoint] = only_run().checkpoints
    assert str(Path(f"output/{file}.pdparams").absolute()) in [
        f["source"] for f in checkpoint.files
    ]


def test_log_model_true_uploads_only_the_best_and_the_last():
    logger, best = PaddleOCRLogger(config=config(), log_model=True), {"acc": 1}
    for name in ("best_accuracy", "iter_epoch_1", "iter_epoch_2"):
        save(name)
        logger.log_model(name == "best_accuracy", name, best)
        best["acc"] += 1
    logger.close()
    uploads = [(c.name, c.metadata["acc"]) for c in only_run().checkpoints]
    assert uploads == [("best_accuracy-at-0", 1), ("iter_epoch_2", 3)]


@pytest.mark.parametrize("steps", [[1, 2], [4, 5]], ids=["counts anew", "counts on"])
def test_a_resume_continues_the_run_and_its_steps(steps):
    logger = PaddleOCRLogger(config=config())
    log_steps(logger, [1, 2, 3])
    for name in ("best_accuracy", "latest"):
        save(name)
        logger.log_model(name != "latest", name)
    log_steps(logger, [4])
    logger.run.finish("interrupted")

    logger = PaddleOCRLogger(config=config(checkpoints="output/latest"))
    log_steps(logger, steps, value=1)
    logger.log_model(True, "best_accuracy")
    logger.close()
    assert only_run().metrics["TRAIN/loss"] == [(1, 0), (2, 0), (3, 0), (4, 1), (5, 1)]
    assert len(only_run().checkpoints) == 2


def test_a_fork_is_given_a_folder_of_its_own_and_ranks_its_own_saves():
    def train(settings, steps, accuracy):
        logger = PaddleOCRLogger(config={**settings, "Metric": {"main_indicator": "acc"}})
        for step in steps:
            logger.log_metrics({"acc": accuracy}, "EVAL", step)
            folder = Path(settings["Global"]["save_model_dir"]).relative_to("output")
            save(folder / f"iter_epoch_{step}")
            logger.log_model(True, f"iter_epoch_{step}")
        logger.close()
        return read(logger.run.dir)

    first = train(config(), [1, 2], 0.5)
    weights = Path("output/iter_epoch_2.pdparams").read_bytes()
    fork = train(config(checkpoints="output/iter_epoch_1"), [2], 0.25)
    assert (fork.parent.id, Path("output/iter_epoch_2.pdparams").read_bytes()) == (
        first.id,
        weights,
    )
    assert [(c.score, c.goal) for c in fork.checkpoints] == [(0.25, "max")]


def test_a_logger_that_is_never_called_leaves_nothing():
    PaddleOCRLogger(config=config()).close()
    assert not list(Path().iterdir())


def test_a_missing_save_warns_with_the_fix():
    with pytest.warns(RuncastWarning, match="save_dir="):
        PaddleOCRLogger([]).log_model(True, "best_accuracy")
