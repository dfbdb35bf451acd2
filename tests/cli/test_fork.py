"""`runcast fork`."""

import json
import tracemalloc
from pathlib import Path

import plotly.graph_objects as go
import pytest
from click.testing import CliRunner

import runcast
from runcast import Run
from runcast._cli import main
from support.commands import command
from support.processes import python, script

SECRET = "hunter\"2'é"


def fork(*arguments, code=0, text=None):
    result = CliRunner().invoke(main, ["fork", *arguments], input=text, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return runcast.read(result.stdout.strip()) if code == 0 else result.output


@pytest.fixture
def run():
    with Run([], id="run", name="base", tags=["a"]) as run:
        run.define_metric("val/los", goal="min")
        for step in range(4):
            run.log_metrics({"val/los": 97 if step == 2 else step, "debug/a": 0, "x=y": 1}, step)
            run.log_text("debug/note", "text", step)
        run.log_summary({"debug/total": 1})
    return run


def test_drop_rename_and_step(run):
    edits = ("--drop=debug/*", "--drop=val/los@2", "--rename=val/los=val/loss", "--rename=x=y=z")
    copy = fork("run", "--id=clean", *edits)
    assert copy.metrics == {"val/loss": [(0, 0), (1, 1), (3, 3)], "z": [(s, 1) for s in range(4)]}
    assert (copy.texts, copy.summary["best/val/loss"]) == ({}, 0)
    assert "debug/total" not in copy.summary
    assert (copy.id, copy.name, copy.tags, copy.status) == ("clean", "base", ("a",), "finished")

    assert fork("run", "--id=short", "--step=1").last_step == 1
    assert command("show", "short")["parent"] == {"id": "run", "step": 1}
    assert "parent    run, up to step 1" in CliRunner().invoke(main, ["show", "short"]).stdout


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--drop=val/los@9", "the run has no 'val/los' at step 9"),
        ("--rename=val/lost=x", "give OLD=NEW"),
        ("--redact-hparam=db", "no hyperparameter 'db'"),
        ("--step=9", "from 0 to 3"),
        ("--before-rewind=1", "no rewind 1"),
        ("--id=run", "exists"),
        ("--id=../out", "cannot name a folder"),
        ("--redact-from=-", "one text on each line"),
    ],
)
def test_a_mistake_makes_no_copy(argument, message, run):
    assert message in fork("run", argument, code=2, text="\n")
    assert [path.name for path in Path("runs").glob("*/*")] == ["run"]
    assert runcast.read(run.dir).last_step == 3


def test_best_goes_to_the_next_best_with_its_score():
    Path("w.pt").write_text("weights")
    with Run([], id="run") as run:
        run.define_metric("val/*", goal="max")
        for step, value in enumerate([0.4, 0.5, 97, 0.1]):
            run.log_metrics({"val/acc": value}, step)
        for step in range(4):
            run.log_checkpoint("w.pt", step, monitor="val/acc")
    for options, step in ((["--drop=val/acc@2", "--rename=val/acc=acc"], 1), (["--step=0"], 0)):
        copy = fork("run", *options)
        [best] = [c for c in copy.checkpoints if "best" in c.aliases]
        assert (best.step, best.score) == (step, copy.best(best.monitor).value)


def test_redaction_spares_common_values_and_needs_to_know_the_value():
    with Run([], id="run") as run:
        run.log_hparams({"db": {"pin": 12345678, "pool": 1, "ssl": True}, "shuffle": True})
        run.log_hparams({"password": "swordfish9"})
        run.log_metrics({"top/1": 1})
        run.log_table("table", {"cell": [12345678, 1]})
    copy = fork("run", "--redact-hparam=db")
    assert copy.hparams == {"db": "[redacted]", "shuffle": True, "password": "[redacted]"}
    assert (list(copy.metrics), copy.media["table"][0].rows) == (["top/1"], [["[redacted]"], [1]])
    assert "--redact-from -" in fork("run", "--redact-hparam=password", code=2)


def test_what_a_rewind_dropped_comes_back():
    for mark, status in ((1, "failed"), (2, "finished")):
        run = Run([], id="run")
        run.log_hparams({"mark": mark})
        run.rewind(0)
        for step in range(mark - 1, 3):
            run.log_metrics({"x": mark}, step)
        run.finish(status)
    copy = fork("run", "--before-rewind=1")
    assert copy.metrics["x"] == [(0, 1), (1, 1), (2, 1)]
    assert (copy.hparams, copy.status) == ({"mark": 1}, "failed")


@pytest.fixture
def leaked():
    source = f"""
        import argparse, json, runcast
        parser = argparse.ArgumentParser()
        parser.add_argument("--db")
        args = parser.parse_args()
        with runcast.Run("clearml", id="run", delivery="later", tags=[args.db]) as run:
            run.log_hparams({{"data": {{"db": args.db}}, "url": "pg://" + args.db, "lr": 0.1}})
            run.log_hparams({{"data": {{"db": "replaced"}}}})
            print(args, json.dumps(args.db))  # {SECRET}
            run.log_table("table", {{"cell": [args.db]}})
            run.log_artifact("script", __file__, metadata={{"db": args.db}})
            raise ValueError(args.db)
    """
    python(script(source), "--db", SECRET, code=1)
    with Run([], id="run") as run:
        run.log_figure("figure", go.Figure(layout={"title": SECRET}))
        run.finish("failed")
    return run


def test_a_redacted_value_is_in_no_file(leaked):
    def holding(folder):
        files = filter(Path.is_file, folder.rglob("*"))
        return [path.name for path in files if b"hunter" in path.read_bytes()]

    assert {"journal.bin", "run.json"} < set(holding(leaked.dir))
    Path("list.txt").write_bytes(f"\ufeffother\r\n{SECRET}\r\n".encode())
    copies = [
        fork("run", "--redact-hparam=db"),
        fork("run", "--redact-from=list.txt"),
        fork("run", "--redact-from=-", text=SECRET),
    ]
    assert [holding(copy.dir) for copy in copies] == [[], [], []]
    assert copies[0].hparams == {"data": {"db": "[redacted]"}, "url": "pg://[redacted]", "lr": 0.1}
    assert "[redacted]" in copies[1].console
    [figure] = copies[2].media["figure"]
    assert json.loads((copies[2].dir / figure.file).read_text())["layout"]["title"] == {
        "text": "[redacted]"
    }


def test_memory_does_not_grow_with_the_steps():
    def peak(steps):
        with Run([], id=f"run{steps}") as run:
            run.log_hparams({"db": "hunter2"})
            for step in range(steps):
                run.log_metrics({"x": step, "y": 0}, step)
        tracemalloc.start()
        result = CliRunner().invoke(main, ["fork", run.id, "--drop=y", "--redact-hparam=db"])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.exit_code == 0
        return size

    assert peak(20_000) < 1.5 * peak(4000)
