import signal
import time
from pathlib import Path

import pytest
from visualdl import LogReader

from support import trackers
from support.processes import TESTS, cli, finished, free_port, only_run, python, script, started

EXAMPLE = TESTS.parent / "examples" / "plain_paddle.py"
RANKS = """
import os, sys, paddle, visualdl

def work():
    rank = paddle.distributed.get_rank()
    with visualdl.LogWriter(f"log/{rank}") as writer:
        writer.add_scalar("rank", rank, 1)
    paddle.save({"rank": rank}, f"rank{rank}.pdparams")

if __name__ == "__main__":
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--how")
    if parser.parse_args().how == "spawn":
        paddle.distributed.spawn(work, nprocs=2, backend="gloo")
    else:
        work()
"""


def test_the_plain_example_reaches_clearml_unchanged(project):
    cli("exec", "--to", "clearml", "--project", project, "--", EXAMPLE, "--epochs", "2")

    seen = trackers.CLEARML.read(project)
    [log] = Path("output/log").iterdir()
    own = LogReader(file_path=str(log))
    assert seen.scalars == {
        tag.replace("%", "/"): [(record.id, record.value) for record in own.get_data("scalar", tag)]
        for tag in own.get_tags()["scalar"]
    }
    assert seen.steps("train/loss") == list(range(1, 47))
    assert (seen.name, seen.status) == ("plain_paddle", "completed")
    parsed = {"epochs": 2, "batch_size": 64, "lr": 0.01, "output": "output"}
    assert seen.hparams == {**parsed, **{f"Args/{name}": value for name, value in parsed.items()}}
    assert seen.native.data.script.entry_point.endswith("plain_paddle.py --epochs 2")
    for alias, prefix in (("best", "best"), ("latest", "inference")):
        files = {file.name: file.read_bytes() for file in Path("output").glob(f"{prefix}.*")}
        assert len(files) > 1
        assert seen.model(alias).files == files
    [loaded] = seen.native.get_models()["input"]
    assert loaded.tags == ["best"]  # The very model that it saved.


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", "failed"),
        ("raise EOFError('mine')", "failed"),
        ("os.kill(os.getpid(), 15)", "interrupted"),
    ],
)
def test_a_script_sees_and_ends_as_it_does_under_python(ending, status):
    script(f"""
        import argparse, os, sys
        argparse.ArgumentParser().parse_known_args(namespace=argparse.Namespace(a=1))
        print(sys.argv, sys.path[0], __name__, __file__, sorted(globals()), flush=True)
        {ending}
    """)
    words = ("script.py", "--to", "x", "--", "a b")
    plain = python(*words, code=None)
    assert plain.returncode in (1, 3, -signal.SIGTERM)
    wrapped = cli("exec", "--to=tensorboard", "--", *words, code=plain.returncode)
    assert wrapped.stdout == plain.stdout
    lines = wrapped.stderr.splitlines()
    assert [line for line in lines if not line.startswith("runcast:")] == plain.stderr.splitlines()
    assert (only_run().status, only_run().hparams) == (status, {"a": 1})


@pytest.mark.parametrize("how", ["launch", "spawn"])
def test_two_ranks_make_one_run(how):
    launcher = ("-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
    launcher += (f"--master=127.0.0.1:{free_port()}",)
    words = (*launcher * (how == "launch"), script(RANKS), f"--how={how}")
    cli("exec", "--to=visualdl", "--", *words)

    run = only_run()
    assert trackers.VISUALDL.read("default").scalars == {"rank": [(1, 0)]}
    assert [checkpoint.name for checkpoint in run.checkpoints] == ["rank0"]
    assert (run.name, run.status, run.hparams) == ("script", "finished", {"how": how})


def test_it_reports_once_into_the_task_that_the_script_opens(project):
    source = f"""
        import argparse, runcast
        runcast.autolog(["clearml", "tensorboard"], project="{project}")
        from clearml import Task
        from clearml.utilities.check_updates import CheckPackageUpdates
        CheckPackageUpdates._package_version_checked = True
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, default=0.5)
        parser.parse_args()
        Task.init("{project}", "the user's", auto_resource_monitoring=False)
        import tensorboardX, visualdl
        with visualdl.LogWriter("a") as writer:
            writer.add_scalar("train/loss", 1, 5)
        with tensorboardX.SummaryWriter("b") as writer:
            writer.add_scalar("top 1", 2, 6)
    """
    python(script(source))
    seen = trackers.CLEARML.read(project)
    assert (seen.name, seen.hparams) == ("the user's", {"Args/lr": 0.5})
    assert seen.scalars == {"train/loss": [(5, 1)], "top 1": [(6, 2)]}
    assert trackers.TENSORBOARD.read(project).scalars == seen.scalars


def test_mistakes_name_their_mend():
    assert "Did you mean 'clearml'" in cli("exec", "--to=cleaml", "--", "x.py", code=2).stderr
    assert "--to of its own" in cli("exec", "--to=clearml", "wandb", "--", "x.py", code=2).stderr
    assert "x.py is no script" in cli("exec", "--to=clearml", "--", "x.py", code=2).stderr


def test_saves_of_one_name_stay_apart_in_the_scripts_offline_task():
    source = """
        import runcast
        from clearml import Task
        from clearml.utilities.check_updates import CheckPackageUpdates
        CheckPackageUpdates._package_version_checked = True
        task = Task.init("digits", "offline", auto_resource_monitoring=False)
        with runcast.Run("clearml") as run:
            for version in "12":
                open("last.bin", "w").write(version)
                run.log_checkpoint("last.bin")
        open("folder", "w").write(str(task.get_offline_mode_folder()))
    """
    python(script(source), CLEARML_OFFLINE_MODE=1)
    kept = Path(Path("folder").read_text(), "models").iterdir()
    assert sorted(file.read_text() for file in kept) == ["1", "2"]


def test_a_script_with_nothing_to_capture_is_told_so():
    assert "no point or save was captured" in cli("exec", "--", script("print(1)")).stderr


def test_a_run_without_a_scalar_says_what_to_try():
    source = (
        "import argparse; argparse.ArgumentParser().parse_args(namespace=argparse.Namespace(a=1))"
    )
    told = cli("exec", "--to=tensorboard", "--", script(source)).stderr
    assert told.count(f"no scalar was captured for run {only_run().id}") == 1
    assert "Turn on the script's VisualDL logging" in told


def test_a_script_that_logs_no_scalar_is_told_while_it_runs():
    quick = {"TEST_WAITS": "_autolog.capture.NOTICE_SECONDS=0.1"}
    waiting = script("import time; time.sleep(99)")
    with started("-m", "runcast", "exec", "--", waiting, **quick) as job:
        assert "no scalar has come in" in job.stderr.readline()


def test_an_installed_command_stands_for_its_script():
    assert cli("exec", "--", "runcast", "--version").stdout == cli("--version").stdout


def test_the_three_sigterms_of_paddles_launcher_let_the_run_be_delivered(project):
    source = """
        import runcast, time
        runcast.autolog().run.log_metrics({"x": 1}, 1)
        print(flush=True)
        time.sleep(99)
    """
    environ = {"RUNCAST_BACKENDS": "clearml", "RUNCAST_PROJECT": project, "PADDLE_TRAINER_ID": 0}
    with started(script(source), **environ) as job:
        job.stdout.readline()
        for _ in range(3):
            job.terminate()
            time.sleep(0.05)
        finished(job, -signal.SIGTERM)
    seen = trackers.CLEARML.read(project)
    assert (seen.status, seen.scalars) == ("stopped", {"x": [(1, 1)]})
