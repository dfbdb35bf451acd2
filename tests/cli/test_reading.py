"""`ls --best`, `show` and `logs`."""

import json
import math
import os
import pty
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

import runcast
from runcast import Run
from runcast._cli import main
from runcast._values.text import width_of
from support.commands import command
from support.processes import cli, finished, script, started, wait_until

LOSSES = {"overfits": [3, 0.5, 4], "steady": [3, 2, 1], "diverges": [math.nan] * 3}


def output(*arguments, code=0):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == code, result.output
    return result.output


def in_a_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runcast", *arguments]
    subprocess.run(command, stdout=theirs, env={**os.environ, "COLUMNS": str(columns)}, check=True)
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb", buffering=0) as end:
        end.write(b"\0")
        return b"".join(iter(lambda: terminal.read(1), b"\0")).decode()


def sweep(goal="min"):
    for index, (name, losses) in enumerate(LOSSES.items()):
        with Run([], id=f"trial-{name}", name="一个很长的名字" * 3, tags=["all", name]) as run:
            run.define_metric("loss", goal=goal)
            run.log_hparams({"lr": index, "same": 1})
            for step, loss in enumerate(losses):
                run.log_metrics({"loss": loss, "acc": 10 * index + step}, step)
            run.log_summary({"test": index})


def test_best_ranks_by_the_best_value_and_metric_by_the_last():
    sweep()
    runs = command("ls", "--best", "loss", "--metric", "acc", "--metric", "test")
    assert [(r["id"], r["value"], r["best_step"], r["metrics"], r["hparams"]) for r in runs] == [
        ("trial-overfits", 0.5, 1, {"acc": 1, "test": 0}, {"lr": 0}),
        ("trial-steady", 1, 2, {"acc": 12, "test": 1}, {"lr": 1}),
        ("trial-diverges", None, None, {"acc": None, "test": 2}, {"lr": 2}),
    ]
    runs = command("ls", "--metric", "loss", "--metric", "acc")
    assert [(run["value"], run["metrics"]["acc"]) for run in runs] == [(1, 12), (4, 2), (None, 22)]
    assert [run["id"] for run in command("ls", "--tag=all", "--tag=steady")] == ["trial-steady"]
    assert "Did you mean 'steady'" in output("ls", "--tag=stedy", code=1)


def test_with_no_goal_it_asks_which_way_is_best():
    sweep(goal=None)
    assert "Add --mode min or --mode max" in output("ls", "--best", "loss", code=2)
    assert [run["value"] for run in command("ls", "--best=loss", "--mode=max")] == [4, 3, None]


@pytest.mark.parametrize("columns", [30, 80])
@pytest.mark.parametrize("arguments", [("ls",), ("ls", "--best", "loss")])
def test_tables_fit_the_terminal_with_whole_ids(arguments, columns):
    sweep()
    table = in_a_terminal(columns, *arguments).splitlines()
    assert max(map(width_of, table)) <= columns
    assert all(f"trial-{name}" in "".join(table) for name in LOSSES)
    assert len(output(*arguments).splitlines()) == 2 + len(LOSSES)  # A pipe gets whole rows.


def test_a_part_of_an_id_names_a_run():
    sweep()
    with Run([], id="trial") as run:
        run.log_hparams({})
    assert [command("show", word)["id"] for word in ("stead", "trial")] == ["trial-steady", "trial"]
    assert "'tria' fits 4 runs" in output("show", "tria", code=1)
    assert "holds 4 runs" in output("logs", "runs", code=1)
    assert "a part of the id" in output("show", "nothing", code=1)


def test_show_has_the_results_a_chart_and_the_error_as_text(project):
    with pytest.raises(KeyError), Run("clearml", project=project, name="\x1b[2J") as run:  # noqa: PT012
        run.define_metric("val", goal="max")
        for step in range(2000):
            run.log_metrics({"val": 7.5 if step == 777 else 0, "nan\x1b": math.nan}, step)
        run.log_metrics({"once": 1})
        raise KeyError("\x1b[2J")
    text = output("show", run.id)
    for part in (run.urls["clearml"], "best_step/val", "777", "(step)", "KeyError", "not drawn"):
        assert part in text
    # The one high point is in the chart, however many the curve has.
    assert any(
        line[:10].strip() and float(line[:10]) > 6
        for line in text.splitlines()
        if re.search(r"^[ \d.]{10} \| +[⠁-⣿]", line)
    )
    assert ("\x1b" not in text, "(step)" in output("show", run.id, "--metric=once")) == (True, True)
    report = command("show", run.id)
    assert (report["error"]["type"], report["metrics"]["nan\x1b"]) == ("KeyError", "nan")


def test_a_terminal_without_unicode_gets_all_of_it():
    sweep()
    text = cli("show", "steady", PYTHONIOENCODING="latin-1", PYTHONUTF8=0).stdout
    assert ("\\u4e00" in text, "**" in text) == (True, True)


def test_logs_follows_a_run_to_its_end():
    source = """
        import sys, runcast
        with runcast.Run([], id="job") as run:
            run.log_hparams({})
            print("first", flush=True)
            sys.stdin.readline()
            print("second")
    """
    with started(script(source), TEST_WAITS="_run.session.TIMER_SECONDS=0.05") as job:
        job.stdout.readline()
        wait_until(lambda: output("logs", "job") == "first\n")
        with started("-m", "runcast", "logs", "job", "--follow", "--json") as following:
            assert json.loads(following.stdout.readline())["text"] == "first"
            finished(job)
            assert json.loads(finished(following).stdout)["text"] == "second"


def test_the_axis_of_a_chart_spans_the_values_of_its_curve():
    with Run([]) as run:
        for step in range(32):
            run.log_metrics({"loss": 3.2 - step / 10}, step)
    rows = re.findall(r"^ *(-?[\d.]+) \|(.*)", output("show", run.id), re.MULTILINE)
    assert [float(rows[i][0]) for i in (0, -1)] == [3.3, 0.1]
    assert all(dots for _, dots in rows[1:])


def test_the_test_score_of_the_final_model_is_shown_beside_the_best():
    with Run([]) as run:
        run.define_metric("val/loss", goal="min")
        for step, value in enumerate([2, 1, 3]):
            run.log_metrics({"val/loss": value}, step)
        run.log_metrics({"test/loss": 7}, 3)
    [row] = command("ls", "--best=val/loss", "--metric=test/loss")
    assert (row["value"], row["metrics"]) == (1, {"test/loss": 7})
    table = runcast.read_runs().to_pandas()
    assert (table["last/val/loss"][0], table["last/test/loss"][0]) == (3, 7)


def test_a_terminal_shows_each_value_as_it_is():
    values = {"augment": False, "widths": "128,256", "code": "007", "rate": "1e-3", "x": "True"}
    with Run([], id="job", project="mine") as run:
        run.log_hparams(values)
    rows = [line.split() for line in in_a_terminal(80, "show", "job").splitlines()]
    assert [[name, str(value)] in rows for name, value in values.items()] == [True] * 5
    assert [run["id"] for run in command("ls", "mine")] == ["job"]


def test_over_averages_each_metric_and_tells_of_a_seed_that_counts_twice():
    for seed, test in enumerate([{"acc": 1}, {"acc": 3}, {}]):
        with Run([], id=f"seed-{seed}") as run:
            run.log_hparams({"seed": seed})
            run.log_metrics({"loss": seed, **test})
    ranking = ("ls", "--best=loss", "--mode=min", "--over=seed", "--metric=acc")
    [row] = command(*ranking)
    assert row["metrics"] == {"acc": {"value": 2, "std": pytest.approx(2**0.5), "count": 2}}
    assert ("2 (of 2)" in output(*ranking), "the same" in output(*ranking)) == (True, False)
    command("fork", "seed-0", "--id=twin")
    assert "runs seed-0, twin have the same seed" in output(*ranking)


def test_over_averages_the_seeds_and_counts_failures_apart():
    trials = [
        (0.1, 1, "finished"),
        (0.1, 3, "finished"),
        (0.1, 0, "failed"),
        (0.2, 1.5, "finished"),
    ]
    for seed, (lr, loss, status) in enumerate(trials):
        run = Run([])
        run.log_hparams({"lr": lr, "data": {"seed": seed}})
        run.log_metrics({"loss": loss})
        run.finish(status)
    ranking = ("ls", "--best=loss", "--mode=min")
    rows = command(*ranking, "--over=seed")
    assert [(r["hparams"], r["value"], r["std"], r["count"], r["left_out"]) for r in rows] == [
        ({"lr": 0.2}, 1.5, None, 1, {}),
        ({"lr": 0.1}, 2, pytest.approx(2**0.5), 2, {"failed": 1}),
    ]
    assert "1 failed" in output(*ranking, "--over=seed")
    assert "do not differ in 'sed'" in output(*ranking, "--over=sed", code=1)
    assert "needs --best" in output("ls", "--over=seed", code=2)
