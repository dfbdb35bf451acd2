"""The manual's snippets and the docstrings' examples run as they are written."""

import argparse
import contextlib
import importlib
import re
import textwrap
from pathlib import Path

import click
import optuna
import paddle
import pytest
import torch
import visualdl

import runcast
from runcast._autolog.switch import current
from runcast.callbacks import lightning as for_lightning
from runcast.callbacks import paddle as for_paddle
from support import lit, manual, pad, surface, trackers
from support.processes import TESTS

README = (TESTS.parent / "README.md").read_text("utf-8")
SNIPPETS = dict(re.findall(r"\*\*(.+)\*\*\n\n```python\n((?s:.*?))```", README))
EXAMPLES = {
    name: textwrap.dedent(thing.__doc__.partition("Example::")[2])
    for name, thing in surface.public_objects().items()
    # These need their trainers, so tests/suites and tests/setups run them.
    if "Example::" in (thing.__doc__ or "")
    and not name.endswith((".DetectionCallback", ".TrainerCallback"))
}


def taken_for_granted(is_paddle):
    """The names that a reader has in their own script."""
    common = {
        "config": {"training": {"max_iteration": 2, "valid_interval": 1, "save_interval": 1}},
        "args": argparse.Namespace(output="output", save_dir="output"),
        "loader": [1, 2],
        "update": lambda batch: 1 / batch,
        "loss": 0.5,
        "step": 1,
    }
    if is_paddle:
        data = {"train": pad.Data(), "valid": pad.Data(), "noise": paddle.ones([2, 2])}
        return {**common, **data, "model": (model := pad.model()), "network": model.network}
    data = {"train": lit.loader(), "valid": lit.loader(), "noise": torch.ones(2, 2)}
    return {**common, **data, "Trainer": lit.trainer, "Classifier": lit.Model, "model": lit.Model()}


@contextlib.contextmanager
def ending_runs(names):
    try:
        yield names
    finally:
        if capture := current():
            capture.stop()
        for thing in list(names.values()):
            if isinstance(
                run := getattr(getattr(thing, "logger", thing), "run", thing), runcast.Run
            ):
                run.finish()


def execute(code, names):
    with ending_runs(names):
        exec(code, names)


def earlier_run(id, **options):
    with runcast.Run([], project="digits", id=id, tags=["baseline"], **options) as run:
        run.log_metrics({"val/loss": 0.5, "val/acc": 0.9, "eval/acc": 0.9}, 1)
        run.define_metric("val/loss", goal="min")
    return run


def for_autolog(names):
    Path("examples").symlink_to(manual.TOP / "examples")


def for_checkpoints(names):
    Path("data/vocab").mkdir(parents=True)
    for name in ("best.pdparams", "best.pdopt", "data/vocab/words.txt"):
        Path(name).write_text(name)
    with runcast.Run("wandb", project="digits", id="my-id", delivery="thread") as run:
        run.log_checkpoint("best.pdparams", aliases=["best"])
    names["run"] = run


def for_loops(names):
    Path("pyproject.toml").write_text('[tool.runcast]\nbackends = ["visualdl"]\n')
    names["config"]["runcast"] = {"backends": ["visualdl"]}
    names.update(is_train=True, loggers=[], update=lambda *given: 0.5, score=lambda model: 0.9)


def for_results(names):
    earlier_run("my-id")
    names.update(epoch=0, accuracy=0.9)


def for_sweeps(names):
    names.update(run=earlier_run("my-id", group="my-study"), build=lambda lr: pad.model(lr))


GIVEN = {
    "autolog": for_autolog,
    "checkpoints": for_checkpoints,
    "delivery": lambda names: earlier_run("RUN"),
    "loops": for_loops,
    "monitoring": lambda names: earlier_run("RUN"),
    "results": for_results,
    "sweeps": for_sweeps,
    "troubleshooting": lambda names: earlier_run("RUN"),
}
"""The files, runs and names that a page takes for granted beyond the usual ones."""
PADDLE_PAGES = ("loops", "paddle", "sweeps")
STANDALONE_PAGES = ("README", "tutorial")


@pytest.mark.parametrize("page", [page for page in manual.PAGES if page not in STANDALONE_PAGES])
def test_the_snippets_of_a_page_run_without_a_warning(page, monkeypatch, recwarn):
    monkeypatch.setenv("RUNCAST_DELIVERY", "later")
    is_paddle = page in PADDLE_PAGES
    names = {
        **vars(for_paddle if is_paddle else for_lightning),
        **taken_for_granted(is_paddle),
        **{module.__name__: module for module in (runcast, optuna)},
    }
    with ending_runs(names):
        GIVEN.get(page, lambda names: None)(names)
        manual.follow(manual.PAGES[page], names)
    assert [str(w.message) for w in recwarn if w.category is runcast.RuncastWarning] == []


@pytest.mark.timeout(900)  # It starts Lightning three times.
def test_the_tutorial_runs_as_it_stands(monkeypatch):
    monkeypatch.delenv("RUNCAST_DELIVERY")
    manual.follow(manual.PAGES["tutorial"], {})
    runs = runcast.read_runs()
    assert {run.name: run.status for run in runs} == {"baseline": "finished", "slow": "finished"}
    assert "had reached step 99, and continues from step 91" in runs[-1].console


def test_the_commands_of_the_readme_exist():
    for snippet in manual.PAGES["README"]:
        manual.check(snippet)


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("python", "1 / 0", ZeroDivisionError),
        ("python", "# Needs a GPU.\nfrom runcast import Nothing", ImportError),
        ("sh", "false\ntrue", AssertionError),
        ("sh", "# Needs a server.\nruncast sync --no-such-flag", click.NoSuchOption),
        ("bash", "true", AssertionError),
    ],
)
def test_a_broken_snippet_is_caught(language, code, error):
    fenced = textwrap.indent(f"```{language}\n{code}\n```\n", "    ")
    Path("page.md").write_text(f"- An item:\n\n{fenced}")
    with pytest.raises(error):
        manual.follow(manual.snippets_of(Path("page.md")), {})


@pytest.mark.parametrize("title", ["Any loop", "Lightning", "Paddle"])
def test_a_snippet_of_the_readme_runs_as_it_stands(title, project):
    assert len(SNIPPETS) == README.count("```python") == 3
    execute(SNIPPETS[title].replace('"demo"', repr(project)), {})
    named = [tracker for tracker in trackers.FOUR if f'"{tracker.name}"' in SNIPPETS[title]]
    assert [len(tracker.read(project).scalars["train/loss"]) for tracker in named] == [20] * 3


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_a_docstring_runs_without_a_warning(name, project, monkeypatch, recwarn):
    if name != "runcast.download_checkpoint":
        monkeypatch.setenv("RUNCAST_DELIVERY", "later")
    Path("model.ckpt").write_bytes(b"weights")
    # In a project of its own, since the server still has the run "my-id" of a page's snippets.
    with runcast.Run("wandb", project=project, id="my-id") as run:
        run.log_metrics({"train/loss": 0.5}, 1)
        run.log_checkpoint("model.ckpt", aliases=["best"])
    is_paddle = ".paddle." in name
    names = {
        **vars(runcast.events),
        **vars(for_paddle if is_paddle else for_lightning),
        **vars(importlib.import_module(name.rpartition(".")[0])),
        **taken_for_granted(is_paddle),
        **{module.__name__: module for module in (runcast, optuna, visualdl)},
        "run": run,
        "path": None,
        "trial": optuna.create_study().ask(),
        "logger": for_lightning.RunLogger([]),
        "callback": for_paddle.RunCallback([]),
    }
    execute(EXAMPLES[name].replace("digits", project), names)
    assert [str(w.message) for w in recwarn if w.category is runcast.RuncastWarning] == []
