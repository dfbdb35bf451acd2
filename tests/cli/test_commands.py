import csv
import io
import json
import math
import os
import pty
import shutil
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from click.testing import CliRunner

import runcast
from runcast import Run, RuncastError
from runcast._cli import main
from runcast.adapter import Adapter
from support import trackers
from support.processes import TESTS, cli, finished, free_port, started, wait_until


def invoke(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def edit(path, **fields):
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


def test_ls_shows_status_step_and_what_is_lacking():
    with Run("tensorboard", id="done", name="a\x1b[2J") as done:
        done.log_metrics({"x": 1}, 7)
    live = Run("visualdl", id="live", delivery="later")
    live.log_metrics({"x": 1}, 3)

    _, _, first, second = (
        [c.strip() for c in line.split("|")[:7]] for line in invoke("ls").stdout.splitlines()
    )
    assert first == ["default", "done", "a\\x1b[2J", "", "finished", "7", "tensorboard has all"]
    assert second == ["default", "live", "", "", "running", "3", "visualdl lacks 100%"]
    for folder in (".", "runs/default", done.dir):
        assert json.loads(invoke("ls", "--json", folder).stdout)[0]["id"] == "done"


def test_ls_does_not_read_the_journal_through():
    with Run([]) as run:
        run.log_metrics({"x": 1}, 5)
    journal = run.dir / "journal.bin"
    position = json.loads((run.dir / "writer.json").read_text())["position"]
    journal.write_bytes(bytes(position) + journal.read_bytes()[position:])
    [listed] = json.loads(invoke("ls", "--json").stdout)
    assert (listed["status"], listed["last_step"]) == ("finished", 5)


@pytest.mark.parametrize(("silence", "status"), [(10, "running"), (1000, "crashed")])
def test_a_run_of_another_machine_is_judged_by_its_heartbeat(silence, status):
    run = Run([])
    run.log_metrics({"x": 1})
    run.flush()
    copy = Path(shutil.copytree(run.dir, "copy"))
    edit(copy / "writer.json", origin={"host": "elsewhere"}, alive_at=time.time() - silence)
    assert runcast.read(copy).status == status


@pytest.mark.parametrize("command", ["ls", "sync", "export", "view"])
def test_no_run_is_an_error(command):
    assert "There is no run in" in cli(command, "nowhere", code=1).stderr


def test_export_is_safe_in_a_spreadsheet():
    with Run([], id="run") as run:
        run.log_hparams({"cmd": " =1+1", "model": {"sizes": [1, 2]}, "低": -1})
        for step, value in enumerate([-0.5, 9, math.nan]):
            run.log_metrics({"@x": value}, step)
            run.rewind(0 if step == 1 else step)
    invoke("export", "-o", "out.csv")
    invoke("export", "-o", "out.JSONL")

    text = Path("out.csv").read_text("utf-8-sig")
    assert [
        (row["key"], row["step"], row["value"]) for row in csv.DictReader(io.StringIO(text))
    ] == [
        ("cmd", "", "' =1+1"),
        ("model/sizes", "", "[1, 2]"),
        ("低", "", "-1"),
        ("'@x", "0", "-0.5"),
        ("'@x", "2", "nan"),
    ]
    rows = map(json.loads, Path("out.JSONL").read_text().splitlines())
    assert [row["value"] for row in rows] == [" =1+1", [1, 2], -1, -0.5, "nan"]
    assert "Cannot write" in invoke("export", "-o", "no/such.csv", code=1).output


@pytest.mark.parametrize(
    ("viewer", "route"),
    [("visualdl", "app/api/scalar/tags"), ("tensorboard", "data/plugin/scalars/tags")],
)
def test_view_serves_a_run_that_was_not_logged_for_it(viewer, route):
    with Run([], name="my name") as run:
        run.log_hparams({"lr": 1})
        run.log_metrics({"my_key": 1})
    with started("-m", "runcast", "view", "--with", viewer, "--port", free_port()) as process:
        url = process.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:"), process.stderr.read()
        request = urllib.request.Request(url + route, headers={"Accept-Language": "en"})
        wait_until(lambda: b"my_key" in urllib.request.urlopen(request).read())
        # Before Python 3.11, urllib does not follow VisualDL's redirect.
        start = "app/index" if viewer == "visualdl" and sys.version_info < (3, 11) else ""
        page = urllib.request.Request(url + start, headers={"Accept-Language": "de-DE,de"})
        assert b"<html" in urllib.request.urlopen(page).read()
        if viewer == "visualdl":
            [trial] = json.load(urllib.request.urlopen(url + "app/api/hparams/list"))["data"]
            assert trial["name"].startswith("my name")
        process.terminate()
        finished(process)


ESCAPES = "\x1b]0;title\x07\x9b2J"


def test_no_command_lets_a_runs_text_steer_the_terminal():
    with Run([], id="odd", name=ESCAPES, group=ESCAPES, tags=[ESCAPES]) as run:
        run.log_hparams({ESCAPES: [ESCAPES]})
        run.log_metrics({ESCAPES: 1})
    Path("runs", ESCAPES).mkdir()
    outputs = [
        *(invoke(*command).output for command in (["ls"], ["show", "odd"], ["tag", "odd", "x"])),
        *(invoke("ls", flag, "x1", code=1).output for flag in ("--metric", "--group", "--tag")),
        invoke("ls", "runs", f"runs/{ESCAPES}", code=1).output,
    ]
    for kind in ("csv", "jsonl"):
        screen, terminal = pty.openpty()
        invoke("export", "--format", kind, "-o", os.ttyname(terminal))
        os.close(terminal)
        with open(screen, "rb", buffering=0) as shown:
            outputs.append(shown.read(1 << 16).decode())
    for output in outputs:
        assert "title" in output
        assert not set(output) & set("\x1b\x07\x9b")
    assert ESCAPES in invoke("export").output  # A pipe gets the data as it is.


def test_a_run_in_format_1_opens_whole(project):
    folder = Path(shutil.copytree(TESTS / "fixtures" / "format-1", f"runs/{project}/format-1"))
    data = runcast.read(folder)
    assert (data.status, data.name, data.hparams) == ("finished", "fixture", {"model": {"lr": 0.5}})
    assert data.metrics == {"loss": [(0, 1), (1, 0.5), (2, 0.125)]}
    kinds = {"Text", "Image", "Video", "Audio", "Plot", "Table", "Histogram", "Embedding", "Graph"}
    kinds |= {"PRCurve", "ROCCurve", "ConfusionMatrix"}
    assert {type(event).__name__ for [event] in data.media.values()} == kinds
    assert runcast.download_checkpoint(folder, "best").read_bytes() == b"weights"
    assert [artifact.name for artifact in data.artifacts] == ["notes"]

    cli("sync", "--to=tensorboard")
    with Run("tensorboard", project=project, id="format-1") as run:
        run.log_metrics({"loss": 0})
    assert trackers.TENSORBOARD.read(project).steps("loss") == [0, 1, 2, 3]


def test_a_run_with_the_later_records_of_format_1_opens_whole_and_forks():
    shutil.copytree(TESTS / "fixtures" / "format-1-later", folder := Path("runs/default/later"))
    data = runcast.read(folder)
    assert (data.status, data.name, data.tags) == ("failed", "renamed", ("a", "b"))
    assert data.metrics["val/loss"] == [(0, 3), (1, 1), (2, 2)]
    assert (data.summary["best/val/loss"], data.summary["test/acc"]) == (1, 0.5)
    assert (data.error.headline, data.console.count("training")) == ("ValueError: planned", 2)
    assert ([m.name for m in data.input_models], list(data.system)) == (["start"], ["cpu"])
    assert runcast.download_checkpoint(folder, "best").read_bytes() == b"weights"
    assert Adapter([]).find_resume_point("f" * 32)["step"] == 1

    with Run([], id="later") as run:  # Its best has a score, and no goal.
        run.log_checkpoint(__file__, 3, ["best"], monitor="val/loss", score=2)
    assert runcast.read(folder).checkpoints[-1].aliases == ["latest"]
    cli("fork", "later", "--id=copy", "--before-rewind=1")
    assert runcast.read("runs/default/copy").metrics["val/loss"] == [(0, 3), (1, 1), (2, 9)]


def test_a_fork_with_an_alert_and_attached_points_in_format_1_opens_whole():
    shutil.copytree(TESTS / "fixtures" / "format-1-fork", folder := Path("runs/default/branch"))
    with Run("tensorboard", id="branch") as run:
        run.log_metrics({"val/loss": 4}, 3)
    data = runcast.read(folder)
    assert data.metrics == {"val/loss": [(0, 3), (1, 1), (2, 0.5), (3, 4)], "test/acc": [(2, 0.9)]}
    assert (data.parent.id, [alert.title for alert in data.alerts]) == ("parent", ["loss is flat"])
    assert ("best" in data.checkpoints[0].aliases, data.media["table"][0].rows) == (True, [[1]])
    assert list(trackers.TENSORBOARD.read("default").images) == ["image"]


def test_a_newer_format_is_refused_and_left_alone():
    for id in ("newer", "usual"):
        with Run([], id=id) as run:
            run.log_metrics({"x": 1})
    edit(Path("runs/default/newer/run.json"), format=2)
    before = Path("runs/default/newer/journal.bin").read_bytes()

    for use in (
        lambda: runcast.read("runs/default/newer"),
        lambda: Run([], id="newer").log_metrics({"x": 1}),
    ):
        with pytest.raises(RuncastError, match=r"format 2.*Upgrade runcast"):
            use()
    result = cli("ls", code=1)
    assert ("usual" in result.stdout, "Upgrade runcast" in result.stderr) == (True, True)
    assert Path("runs/default/newer/journal.bin").read_bytes() == before


def test_export_writes_through_a_link_and_a_mistyped_folder_is_an_error():
    with Run([]) as run:
        run.log_metrics({"x": 1})
    Path("link.csv").symlink_to("target.csv")
    invoke("export", "runs", "rnus", "-o", "link.csv", code=1)
    assert Path("link.csv").is_symlink()
    assert ",metric,x," in Path("target.csv").read_text()


def test_sync_does_not_call_a_run_delivered_whose_tail_it_held_back():
    run = Run("tensorboard", delivery="later")
    run.log_metrics({"x": 1})
    run.flush()
    copy = Path(shutil.copytree(run.dir, "copy"))
    edit(copy / "writer.json", origin={"host": "elsewhere"}, position=0)
    assert "sync again" in cli("sync", copy, code=1).stdout
    edit(copy / "writer.json", alive_at=0)
    assert "delivered" in cli("sync", copy).stdout
