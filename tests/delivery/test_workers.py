import gc
import subprocess
import tracemalloc
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastError, RuncastWarning
from runcast.backend import UnavailableError
from support import trackers
from support.backends import Recording
from support.processes import python, script, wait_until


def test_a_failing_backend_is_retried_and_the_others_go_on():
    errors = [ConnectionError("planned")] * 2
    flaky = Recording(lambda: errors and errors.pop())
    warning = pytest.warns(RuncastWarning, match="planned.*tried again")
    with warning as caught, Run([flaky, "tensorboard"]) as run:
        run.log_metrics({"x": 1}, 0)
    ours = [warning for warning in caught if warning.category is RuncastWarning]
    assert (flaky.steps, flaky.statuses, len(ours)) == ([0], [None, None, "finished"], 1)
    assert trackers.TENSORBOARD.read("default").steps("x") == [0]


def test_on_error_raise_brings_a_backends_failure_to_the_caller():
    run = Run(Recording(lambda: UnavailableError("planned")), on_error="raise")
    with pytest.raises(RuncastError, match="planned"), run:
        run.log_metrics({"x": 1})
    assert runcast.read(run.dir).metrics == {"x": [(0, 1)]}


def test_only_what_is_known_to_be_stored_is_not_sent_again(capsys):
    class Forgetful(Recording):
        def stored(self):
            return next((e.position for e in self.events if getattr(e, "step", None) == 0), 0)

    with Run(Forgetful(), id="same") as run:
        for step in range(3):
            run.log_metrics({"x": 1}, step)
    assert "did not confirm" in capsys.readouterr().err
    with Run(second := Recording(), id="same") as run:
        run.log_metrics({"x": 1}, 3)
    assert second.steps == [1, 2, 3]


@pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")
def test_memory_stays_bounded_while_a_backend_is_down():
    def log(steps):
        for step in steps:
            run.log_metrics({"a": 0.5, "b": 0.5}, step)
        run.flush()

    def held():
        gc.collect()  # The backend's error is in a cycle with the batch that it failed on.
        return tracemalloc.get_traced_memory()[0]

    with Run(Recording(ConnectionError), close_timeout=1) as run:
        tracemalloc.start()
        try:
            log(range(6000))
            early = held()
            log(range(6000, 30_000))
            # The timer may be indexing a batch just now.
            wait_until(lambda: held() - early < 4 << 20, seconds=20)
        finally:
            tracemalloc.stop()


def test_the_repository_and_its_changes_are_recorded_without_credentials(project):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        return subprocess.run(
            ["git", *identity, *arguments], check=True, capture_output=True
        ).stdout

    Path("project").mkdir()
    path = script(
        "import runcast\nruncast.Run('clearml').log_metrics({'x': 1})\n", "project/train.py"
    )
    git("init", "-b", "trunk")
    git("remote", "add", "origin", "https://me:s3cr3t@git.invalid/code.git")
    git("add", ".")
    git("commit", "-m", "first")
    path.write_text(path.read_text() + 'api_key = "s3cr3t"\nnum_tokens = "many"\n')
    python(path, RUNCAST_PROJECT=project)

    code = trackers.CLEARML.read(project).native.data.script
    assert (code.repository, code.branch) == ("https://git.invalid/code.git", "trunk")
    assert (code.version_num, code.entry_point) == (
        git("rev-parse", "HEAD").decode().strip(),
        "project/train.py",
    )
    assert code.diff.endswith('+api_key = "[redacted]"\n+num_tokens = "many"\n')
    python("-m", "project.train", RUNCAST_PROJECT=f"{project}-m")
    assert (
        trackers.CLEARML.read(f"{project}-m").native.data.script.entry_point == "-m project.train"
    )
    assert "\nnumpy==" in code.requirements["pip"]


def test_recording_the_source_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("RUNCAST_SOURCE", "off")
    with Run(backend := Recording()) as run:
        run.log_metrics({"x": 1})
    assert [type(event).__name__ for event in backend.events] == ["Start", "Scalars", "End"]


@pytest.mark.usefixtures("in_threads")
def test_plotly_never_meets_a_pandas_that_a_worker_has_half_loaded():
    source = """
        import sys, plotly.graph_objects as go, runcast
        run = runcast.Run({"clearml": {"offline": True}})
        run.log_metrics({"x": 1})
        assert hasattr(sys.modules.get("pandas"), "Series")
        run.log_figure("figure", go.Figure(go.Bar(y=[1])))
    """
    assert "Warning" not in python(script(source)).stderr
