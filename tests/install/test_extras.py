"""Each extra that tox installed works, and each that it left out names its install command."""

import os
import re
import shutil
from pathlib import Path

import pytest

import runcast
from support import trackers
from support.processes import TESTS, only_run, python, script

FRAMEWORKS = ["lightning", "paddle"]
OFFLINE = (
    trackers.VISUALDL,
    trackers.TENSORBOARD,
    trackers.WANDB_OFFLINE,
    trackers.CLEARML_OFFLINE,
)

# Told, not detected: an extra that fails to bring its package must fail, not be skipped.
EXTRAS = re.findall(r"\w+", os.environ["TEST_EXTRAS"])

LOOP = """
    import numpy as np
    import runcast

    with runcast.Run({backends}, project="{project}", on_error="raise") as run:
        run.log_hparams({{"optimizer": "adam"}})
        for step in range(3):
            run.log_metrics({{"train/loss": 1 / 2**step}}, step=step)
        run.log_text("note", "hello", step=2)
        run.log_image("sample", np.full((4, 4, 3), 200, "uint8"), step=2)
"""


def has(extra):
    return extra in EXTRAS or "all" in EXTRAS


def as_user(*arguments, **options):
    """Without the tests' folder on the path, whose `lightning` and `paddle` could be imported."""
    return python(*arguments, PYTHONPATH="", **options)


def log_to_the_journal_only():
    with runcast.Run([]) as run:
        run.log_metrics({"loss": 1})


@pytest.fixture(params=["empty", "beside a folder of its name"])
def missing(request):
    """Logs are often kept in ./wandb or ./tensorboard, which Python takes for a package."""

    def prepare(name):
        if request.param != "empty":
            Path(name).mkdir()

    return prepare


@pytest.mark.parametrize("framework", filter(has, FRAMEWORKS))
def test_the_demo_reaches_all_four_trackers(framework):
    example = shutil.copy(TESTS.parent / "examples" / f"digits_{framework}.py", ".")
    result = as_user(example, WANDB_MODE="offline", CLEARML_OFFLINE_MODE=1)
    assert float(re.search(r"accuracy: (.*)", result.stdout)[1]) > 0.9
    assert "RuncastWarning" not in result.stderr

    logged = only_run("digits").metrics
    assert len(logged["eval/acc"]) == 10
    assert len(logged["train/loss"]) >= 10
    for tracker in OFFLINE:
        seen = tracker.read("digits").scalars
        for key in ("train/loss", "eval/acc"):
            assert dict(seen[key]) == pytest.approx(dict(logged[key])), f"{key} in {tracker}"


@pytest.mark.parametrize("tracker", [each for each in trackers.ALL if has(each.name)], ids=str)
def test_a_plain_loop_reaches_the_tracker(tracker, project):
    as_user(script(LOOP.format(backends=tracker.backends, project=project)))
    seen = tracker.read(project)
    assert seen.scalars["train/loss"] == [(0, 1), (1, 0.5), (2, 0.25)]
    assert seen.hparams["optimizer"] == "adam"
    assert "hello" in seen.texts["note"][0][1]
    assert seen.images["sample"][0][1].tolist() == [[[200] * 3] * 4] * 4


@pytest.mark.parametrize("framework", [name for name in FRAMEWORKS if not has(name)])
def test_a_missing_framework_names_its_extra(framework, missing):
    missing(framework)
    result = as_user(script(f"import runcast.callbacks.{framework}"), code=1)
    assert f"pip install 'runcast[{framework}]'" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", [name for name in trackers.NAMES if not has(name)])
def test_a_missing_tracker_names_its_extra(name, missing):
    missing(name)
    log_to_the_journal_only()
    for arguments in (
        [script(f"import runcast; runcast.Run({name!r})")],
        ["-m", "runcast", "sync", "--to", name],
    ):
        result = as_user(*arguments, code=None)
        assert result.returncode != 0
        assert f"pip install 'runcast[{name}]'" in result.stdout + result.stderr


@pytest.mark.parametrize("name", [name for name in ("visualdl", "tensorboard") if not has(name)])
def test_a_missing_viewer_names_its_extra(name, missing):
    missing(name)
    log_to_the_journal_only()
    result = as_user("-m", "runcast", "view", "--with", name, code=1)
    assert f"pip install 'runcast[{name}]'" in result.stderr


@pytest.mark.skipif(has("video"), reason="the encoder is installed")
def test_a_missing_video_encoder_names_its_extra():
    clip = next((TESTS / "fixtures" / "format-1" / "media").glob("*.mp4"))
    source = f"""
        import runcast

        with runcast.Run([]) as run:
            run.log_video("clip", {str(clip)!r}, fps=2)
    """
    assert "pip install 'runcast[video]'" in as_user(script(source)).stderr
