"""What differs on Windows: open files, a venv's launcher, the shell, names and encodings."""

import _winapi
import json
import msvcrt
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

import runcast
from runcast._files import open_to_append
from runcast._store import digests
from runcast._store.lock import FileLock, is_locked
from runcast.backend import for_shell
from support import trackers
from support.commands import command
from support.processes import (
    TESTS,
    cli,
    finished,
    free_port,
    only_run,
    python,
    script,
    started,
    wait_until,
)

README = (TESTS.parent / "README.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"\*\*(.+)\*\*\n\n```python\n((?s:.*?))```", README))
WAITING = """
    import sys, runcast
    with runcast.Run("visualdl", id="a", attach=sys.argv[1:] == ["attach"]) as run:
        run.log_metrics({"x": 1}, 1)
        run.flush()
        print("open", flush=True)
        input()
"""


def logged(backends=(), **options):
    with runcast.Run(list(backends), **options) as run:
        run.log_metrics({"x": 1}, 1)
    return run


def files_of(folder):
    return {path for path in Path(folder).rglob("*") if not path.name.startswith(".draft")}


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_of_the_readme_runs_through_the_launcher(title, project, monkeypatch):
    monkeypatch.delenv("RUNCAST_DELIVERY")
    assert sys.executable != sys._base_executable
    path = script(EXAMPLES[title].replace('"demo"', repr(project)))
    done = subprocess.run([sys.executable, path], capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr
    assert "RuncastWarning" not in done.stderr
    named = [tracker for tracker in trackers.FOUR if f'"{tracker.name}"' in EXAMPLES[title]]
    assert [len(tracker.read(project).scalars["train/loss"]) for tracker in named] == [20] * 3
    [metadata] = Path("runs").rglob("wandb-metadata.json")  # Written only for the job itself.
    assert json.loads(metadata.read_bytes())["executable"] == sys.executable


def test_rm_deletes_a_delivered_run():
    run = logged(["visualdl"])
    done = subprocess.run([Path(sys.executable).with_name("runcast.exe"), "rm", "-y", run.dir])
    assert (done.returncode, os.listdir(run.dir.parent)) == (0, [])


@pytest.mark.parametrize("role", ["owner", "attach"])
def test_rm_leaves_a_run_in_use_whole(role):
    folder = logged(["visualdl"], id="a").dir
    with started(script(WAITING), role) as job:
        assert job.stdout.readline() == "open\n"
        before = files_of(folder)
        [row] = command("rm", "--yes", "--force", folder, code=1)
        assert row["refusal"] in ("it is running", "a process is attached to it")
        assert files_of(folder) >= before


def test_a_lock_holds_whatever_its_file_holds_and_leaves_it_readable():
    (lock := FileLock(path := Path("lock"))).acquire()
    lock.file.write(b"last lines")
    assert (is_locked(path), FileLock(path).acquire()) == (True, False)
    assert path.read_bytes() == b"last lines"
    lock.delete()
    assert not path.exists()


def test_an_open_journal_can_only_be_appended_to():
    """Windows then keeps two processes' records apart. Wine does not, so that is not tested."""
    with open_to_append(path := Path("journal")) as file:
        file.write(b"first")
        file.seek(0)
        _winapi.WriteFile(msvcrt.get_osfhandle(file.fileno()), b" second")
    assert path.read_bytes() == b"first second"


def test_a_reader_that_polls_does_not_disturb_the_job():
    source = """
        import runcast
        with runcast.Run("visualdl", id="a", on_error="raise") as run:
            for step in range(60):
                run.log_metrics({"x": step}, step)
                run.add_tags(f"tag-{step}")
                run.flush()
    """
    with started(script(source)) as job:
        wait_until(Path("runs/default/a/run.json").exists)
        while job.poll() is None:
            assert [run.id for run in runcast.read_runs()] == ["a"]
        assert "Warning" not in finished(job).stderr
    assert len(only_run().tags) == 60


@pytest.mark.parametrize("backend", ["visualdl", "wandb"])
def test_the_job_can_replace_a_checkpoint_as_soon_as_it_is_logged(backend, monkeypatch):
    monkeypatch.setattr(digests, "LARGE_BYTES", 1)
    with runcast.Run(backend, delivery="later", on_error="raise") as run:
        for step in range(60):
            Path("new").write_bytes(bytes([step]) * (1 << 20))
            Path("new").replace("last.ckpt")
            run.log_checkpoint("last.ckpt", step=step)
    assert len({each.files[0]["sha256"] for each in only_run().checkpoints} - {""}) == 60
    assert not list(run.dir.glob("digests/*.lock"))


@pytest.mark.parametrize("folder", ["plain", "my runs", "a&b", "it's (1);x"])
def test_a_printed_command_gives_cmd_the_folder_as_one_word(folder, capsys):
    run = logged(["visualdl"], dir=folder)
    later = logged(["visualdl"], dir=folder, delivery="later")
    words = re.findall(r"(?:--logdir|runcast sync) (.+)", capsys.readouterr().err)
    echo = script("import sys; print(*sys.argv[1:], sep='\\n')")
    seen = subprocess.check_output(f"{sys.executable} {echo} {' '.join(words)}", shell=True)
    assert seen.decode().splitlines() == [str(run.dir.parents[1]), str(later.dir)]


def test_a_quoted_word_ends_no_quotes_and_runs_nothing_in_powershell():
    words = ['a"&b', "a b\\", "$(x)", "c$\\a"]
    assert list(map(for_shell, words)) == ['"a""&b"', '"a b\\\\"', '"`$(x)"', '"c$\\a"']


@pytest.mark.parametrize(
    ("project", "folder"),
    [("aux", "%61ux"), ("COM1.v2", "%43OM1.v2"), ("auxiliary", "auxiliary")],
)
def test_a_project_may_be_named_like_a_device(project, folder):
    assert logged(project=project, on_error="raise").dir.parent.name == folder
    assert [(run.project, run.last_step) for run in runcast.read_runs()] == [(project, 1)]


def test_an_id_like_a_device_is_refused():
    with pytest.raises(ValueError, match="device"):
        runcast.Run([], id="nul")


def test_an_id_that_differs_only_in_case_harms_no_run():
    before = (logged(id="Run").dir / "journal.bin").read_bytes()
    with pytest.raises(ValueError, match="another id"):
        logged(id="run")
    assert (only_run().id, Path("runs/default/Run/journal.bin").read_bytes()) == ("Run", before)


def test_chinese_text_under_a_western_code_page():
    source = """
        import sys, runcast
        assert sys.stdout.encoding == "cp1252"
        with runcast.Run(["visualdl", "tensorboard"], project="识别", name="实验", id="a") as run:
            run.log_hparams({"学习率": "余弦"})
            run.log_metrics({"损失": 0.5}, 1)
            print("第一轮", file=sys.stderr)
    """
    Path("训练.py").write_text(source.replace("\n        ", "\n"), "utf-8")
    assert "Warning" not in python("训练.py").stderr
    for words in (["ls"], ["show", "a"], ["logs", "a"], ["sync"], ["tag", "a", "好"], ["clean"]):
        done = cli(*words)
        assert "\\u" in done.stdout + done.stderr or words[0] in ("sync", "clean"), words
    cli("export", "-o", "all.csv")
    assert "识别,a,metric,损失,1" in Path("all.csv").read_text("utf-8")


def test_a_long_name_leaves_room_in_the_260_characters_of_a_path(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("CLEARML_OFFLINE_MODE", "1")
    source = """
        import numpy, runcast
        backends = ["clearml", "visualdl", "wandb", "tensorboard"]
        with runcast.Run(backends, project="p", name="resnet-" * 20, on_error="raise") as run:
            run.log_image("image", numpy.zeros((2, 2)), 1)
            run.log_checkpoint(__file__)
    """
    python(script(source))
    longest = max((str(path.relative_to("runs/p")) for path in files_of("runs/p")), key=len)
    assert len(longest) <= 180, longest


def test_a_mirror_on_a_drive_is_read_and_resumed_from():
    mirror = Path("mirror").absolute().as_uri()
    with runcast.Run("visualdl", id="a", mirror=mirror, on_error="raise") as run:
        run.log_metrics({"x": 1}, 1)
    with runcast.Run("visualdl", id="a", dir="other", mirror=mirror, on_error="raise") as run:
        run.log_metrics({"x": 2}, 2)
    assert [run.last_step for run in runcast.read_runs(mirror)] == [2]
    assert runcast.read(f"{mirror}/default/a").metrics == {"x": [(1, 1), (2, 2)]}
    assert [row["id"] for row in command("ls", mirror)] == ["a"]


def test_a_crash_is_told_with_its_place():
    source = """
        import faulthandler, runcast
        run = runcast.Run([])
        run.log_metrics({"x": 1})
        print("last line")
        def forward():
            faulthandler._read_null()
        forward()
    """
    python(script(source), code=None)
    data = only_run()
    assert (data.error.headline, data.console) == ("Crashed: access violation", "last line\n")
    assert "in forward" in data.error.traceback


@pytest.mark.parametrize("viewer", ["visualdl", "tensorboard"])
def test_a_viewer_shows_the_run(viewer):
    logged([viewer], id="shown")
    page = {"visualdl": "app/api/runs", "tensorboard": "data/runs"}[viewer]
    with started("-m", "runcast", "view", "--no-browser", "--port", free_port()) as view:
        url = view.stdout.readline().strip()
        wait_until(lambda: b"shown" in urlopen(url + page).read())
