"""A run's folder that fails, goes away or never works."""

import errno
import os
import shutil
import time
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast._run import session
from runcast._store.folder import RunFolder
from runcast._store.writer import WriterInfo
from support import trackers
from support.processes import only_run, python, script, wait_until


def stale():
    return OSError(errno.ESTALE, "Stale file handle")


@pytest.fixture
def quick_timer(monkeypatch):
    monkeypatch.setattr(session, "TIMER_SECONDS", 0.01)


def published_step(run):
    return WriterInfo.read(RunFolder(run.dir)).last_step


@pytest.mark.parametrize(("owner", "name"), [(RunFolder, "journal_size"), (os, "fsync")])
def test_the_timer_outlives_an_error(owner, name, quick_timer, monkeypatch, recwarn):
    errors, real = [stale()], getattr(owner, name)

    def fail_once(*args):
        if errors:
            raise errors.pop()
        return real(*args)

    with Run([]) as run:
        run.log_metrics({"x": 1}, 0)
        run.flush()
        monkeypatch.setattr(owner, name, fail_once)
        wait_until(lambda: run.log_metrics({"x": 1}, 1) or not errors)
        run.log_image("image", [[1]], 2)
        wait_until(lambda: published_step(run) == 2)
    data = runcast.read(run.dir)
    assert (data.status, list(data.images)) == ("finished", ["image"])
    # Threads that earlier tests have left may warn of anything.
    ours = [str(w.message) for w in recwarn if w.category is runcast.RuncastWarning]
    assert [message for message in ours if "Stale file handle" not in message] == []


def test_after_a_failed_write_the_journal_is_reopened_at_the_next_call():
    with Run([]) as run:
        run.log_metrics({"x": 0}, 0)
        run.flush()
        with open(os.devnull, "rb") as useless:  # Like a stale handle, it never works again.
            os.dup2(useless.fileno(), run._state.session.appender._file.fileno())
        with pytest.warns(RuncastWarning, match="Cannot write to"):
            run.log_metrics({"x": 1}, 1)
        run.log_metrics({"x": 2}, 2)
        assert runcast.read(run.dir).metrics == {"x": [(0, 0), (1, 1), (2, 2)]}


@pytest.mark.parametrize("deleted", ["runs", "runs/default/job", "runs/default/job/journal.bin"])
def test_a_deleted_folder_is_restored_and_the_loss_is_named(deleted, recwarn, capsys):
    with Run("tensorboard", id="job", name="named") as run:
        run.log_hparams({"lr": 1})
        run.log_metrics({"x": 0}, 0)
        run.flush()
        shutil.rmtree(deleted) if Path(deleted).is_dir() else Path(deleted).unlink()
        run.log_metrics({"x": 1}, 1)
        run.log_image("image", [[1]], 1)
        run.flush()
        assert runcast.read(run.dir).status == "running"

    data, seen = runcast.read(run.dir), trackers.TENSORBOARD.read("default")
    assert (data.status, data.name, data.hparams) == ("finished", "named", {"lr": 1})
    assert data.metrics == seen.scalars == {"x": [(0, 0), (1, 1)]}
    assert list(seen.images) == ["image"]
    [warning] = (str(w.message) for w in recwarn if w.category is RuncastWarning)
    assert "was deleted while the run was open" in warning
    assert "not delivered" not in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*can no longer be accessed:runcast.RuncastWarning")
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_new_run_in_the_place_of_a_deleted_one_gets_nothing_of_it(goes_on, quick_timer):
    old = Run([], id="job")
    old.log_metrics({"old": 1}, 0)
    old.flush()
    time.sleep(0.05)  # More than a tick of the file system's clock.
    shutil.rmtree("runs")
    if goes_on:
        python("-c", "import runcast; runcast.Run([], id='job').log_metrics({'new': 1}, 0)")
        old.log_metrics({"old": 1}, 1)
        old.finish("failed")
    else:
        with Run([], id="job") as new:
            new.log_metrics({"new": 1}, 0)
    assert (only_run().status, list(only_run().metrics)) == ("finished", ["new"])


def test_a_moved_folder_gets_the_rest_and_leaves_no_twin():
    with pytest.warns(RuncastWarning, match="it has been moved"), Run([]) as run:  # noqa: PT031
        run.log_metrics({"x": 0}, 0)
        run.flush()
        Path("runs").rename("moved")
        run.log_metrics({"x": 1}, 1)
    data = only_run(root="moved")
    assert (data.status, len(data.metrics["x"]), Path("runs").exists()) == ("finished", 2, False)


def test_a_folder_that_cannot_come_back_is_not_said_to_keep_the_run():
    source = """
        import pathlib, shutil, runcast
        run = runcast.Run("tensorboard")
        run.log_metrics({"x": 0}, 0)
        run.flush()
        shutil.rmtree("runs")
        pathlib.Path("runs").touch()
        run.log_metrics({"x": 1}, 1)
    """
    stderr = python(script(source)).stderr
    assert "only what they have received is kept" in stderr
    assert "not delivered to tensorboard" in stderr
    assert not any(claim in stderr for claim in ("is kept in", "runcast sync", "Traceback")), stderr


@pytest.mark.parametrize("ending", ["", "run.finish()", "del run"])
@pytest.mark.parametrize("on_error", ["warn", "raise"])
def test_a_folder_that_is_never_writable_ends_with_a_count_of_the_loss(ending, on_error):
    Path("runs").touch()
    source = f"""
        import contextlib, runcast
        run = runcast.Run([], on_error={on_error!r})
        for step in range(3):
            with contextlib.suppress(runcast.RuncastError):
                run.log_metrics({{"x": step}}, step)
        run.log_image("image", [[1]], 0)
        {ending}
    """
    stderr = python(script(source), code=int("finish" in ending and on_error == "raise")).stderr
    assert "4 of the run's events could not be written" in stderr


@pytest.mark.parametrize("delivery", ["auto", "thread", "process"])
def test_a_run_needs_no_working_directory(delivery):
    source = f"""
        import os, sys, runcast
        run = runcast.Run("tensorboard", delivery={delivery!r})
        os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
        run.log_metrics({{"x": 1}}, 0)
        try:
            runcast.Run([])
        except ValueError as error:
            print(error)
    """
    result = python(script(source))
    assert "Give an absolute dir=" in result.stdout
    assert "Warning" not in result.stderr
    assert only_run().status == "finished"
    assert trackers.TENSORBOARD.read("default").scalars == {"x": [(0, 1)]}
