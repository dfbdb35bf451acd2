"""What a person sees first: `ls` and `show` in a terminal, and the last lines of a run."""

import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from runcast import Run
from runcast._cli import main
from runcast._values.text import width_of
from runcast.adapter import Adapter
from support.commands import command


@pytest.fixture
def in_terminal(monkeypatch):
    for module in ("ls", "show", "output"):
        monkeypatch.setattr(sys.modules[f"runcast._cli.{module}"], "terminal_width", lambda: 80)
    return lambda *words: (
        CliRunner().invoke(main, words, catch_exceptions=False).stdout.splitlines()
    )


def train(name, backends=(), **options):
    with Run(backends, name=name, **options) as run:
        run.define_metric("val/acc", goal="max")
        for step, accuracy in enumerate([0.5, 0.9, 0.7]):
            run.log_metrics({"epoch": step, "loss": 1 / (step + 1), "val/acc": accuracy}, step)
            Path(f"{step}.pt").write_text(str(step))
            run.log_checkpoint(f"{step}.pt", step, monitor="val/acc", keep=np.int64(2))
    return run


def test_ls_gives_a_line_for_each_run_and_marks_only_what_is_behind(in_terminal):
    train("whole", "tensorboard")
    train("很长的名字" * 20 + "-end", "tensorboard", delivery="later")
    twins = [train("twin") for _ in range(2)]
    with Run([]) as unnamed:
        unnamed.log_metrics({"epoch": 1, "train/loss": 0.25}, 7)

    header, *lines = in_terminal("ls")
    assert header.split() == ["name", "id", "status", "step", "age", "metric", "value", "behind"]
    assert len(lines) == 5
    assert max(map(width_of, lines)) <= 80
    assert lines[0].split()[:3] + lines[0].split()[-1:] == ["whole", "finished", "2", "0.9"]
    assert lines[1].split()[0].endswith("-end")
    assert lines[1].endswith("tensorboard")
    assert [command("show", line.split()[1])["id"] for line in lines[2:4]] == [r.id for r in twins]
    assert command("show", lines[4].split()[0])["id"] == unnamed.id
    assert lines[4].split()[-2:] == ["train/loss", "0.25"]


@pytest.mark.parametrize("name", ["lr0.05-s0", "lr=0.1 depth=4", "resnet/50"])
def test_a_name_works_wherever_an_id_does(name):
    run, _ = train(name), train(f"{name}1")
    assert command("show", name)["id"] == run.id
    with Run([], fork_from=name) as fork:
        assert fork.last_step == 2
    assert command("rm", name, "--yes")[0]["dir"] == str(run.dir)


def test_show_begins_with_the_outcome(in_terminal, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "train.py", raising=False)
    lines = in_terminal("show", train("mine").id)
    assert [line.split()[0] for line in lines[:5]] == [
        "status",
        "result",
        "best",
        "duration",
        "command",
    ]
    assert lines[1:3] == [
        "result    best val/acc 0.9 at step 1",
        f"best      {Path('1.pt').absolute()}, of step 1",
    ]
    assert ("loss" in lines, "epoch" in lines) == (True, False)


def test_the_duration_leaves_out_the_time_between_jobs(monkeypatch):
    for began in (1000, 5000):
        monkeypatch.setattr(time, "time", lambda: began)  # noqa: B023
        with Adapter([], id="job", capture=()) as adapter:
            adapter.run.log_metrics({"x": 1})
            began += 100
    assert command("show", "job")["seconds"] == 200


def test_a_run_ends_with_its_best_its_links_and_a_command(project, capsys):
    run = train("mine", "clearml", project=project)
    run.finish()
    assert capsys.readouterr().err.splitlines()[-4:] == [
        "runcast: mine finished, best val/acc 0.9 at step 1.",
        f"runcast:   checkpoint  {Path('1.pt').absolute()}",
        f"runcast:   clearml     {run.urls['clearml']}",
        f"runcast:   details     runcast show {run.id}",
    ]
