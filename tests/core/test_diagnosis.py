"""No failure goes unreported, and each can be traced to its cause."""

import logging

import pytest

from runcast import Run, RuncastError, RuncastWarning
from runcast._errors import ErrorReporter
from runcast._threads import start_thread
from runcast.backend import UnavailableError
from support.backends import Recording
from support.processes import python, script, wait_until


def messages(recwarn):
    return [str(warning.message) for warning in recwarn if warning.category is RuncastWarning]


def test_a_failing_attach_warns_and_every_backend_is_still_delivered_and_closed():
    class Broken(Recording):
        name = "broken"

        def attach(self, flush):
            raise KeyError("planned")

    backends = [Recording(), Broken()]
    with pytest.warns(RuncastWarning, match="broken.*KeyError: 'planned'"), Run(backends) as run:
        run.log_metrics({"x": 1}, 0)
    assert [(b.steps, b.statuses) for b in backends] == [([0], ["finished"])] * 2


def test_each_kind_of_failure_is_reported_once_and_logged_with_its_traceback(recwarn, caplog):
    errors = [KeyError("third"), ConnectionError("second"), ConnectionError("first")]
    backend = Recording(lambda: errors and errors.pop())
    with caplog.at_level(logging.DEBUG, "runcast"), Run(backend) as run:
        run.log_metrics({"x": 1}, 0)
        wait_until(lambda: backend.steps)

    first, third = messages(recwarn)
    assert ("ConnectionError: first" in first, "KeyError: 'third'" in third) == (True, True)
    logged = [record.exc_info[1] for record in caplog.records if record.exc_info]
    assert [error.args[0] for error in logged] == ["first", "second", "third"]
    assert "in write\n    raise error" in caplog.text


def test_a_backend_that_exits_is_reported(capsys):
    with pytest.warns(RuncastWarning, match="SystemExit"), Run(Recording(SystemExit)) as run:
        run.log_metrics({"x": 1}, 0)
    assert "not delivered to recording (SystemExit" in capsys.readouterr().err


def test_a_thread_that_dies_is_reported(recwarn):
    start_thread("planned", lambda: 1 / 0, ErrorReporter())
    [message] = wait_until(lambda: messages(recwarn))
    assert "runcast-planned has stopped (ZeroDivisionError" in message


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda run: run.log_metrics({"x": "text"}), TypeError),
        (lambda run: run.log_metrics({"x": 1}, 0.5), ValueError),
        (lambda run: run.log_checkpoint("nowhere"), FileNotFoundError),
        (lambda run: (run.log_metrics({"x": 1}), run.finish()), UnavailableError),
    ],
)
def test_a_raised_error_has_its_cause(call, cause):
    run = Run(Recording(lambda: UnavailableError("planned")), on_error="raise")
    with pytest.raises(RuncastError) as raised:
        call(run)
    assert type(raised.value.__cause__) is cause


@pytest.mark.parametrize("delivery", ["thread", "process"])
def test_the_variable_prints_tracebacks_without_credentials(delivery):
    source = """
        import runcast
        with runcast.Run("tensorboard", id="job", close_timeout=0.5) as run:
            run.dir.mkdir(parents=True)
            (run.dir / "tensorboard").touch()
            run.log_checkpoint("password=" + "s3cr" + "3t", reference=False)
            run.log_metrics({"x": 1})
            run.flush(60)
    """
    quiet = python("-W", "ignore", script(source), RUNCAST_DELIVERY=delivery, RUNCAST_DIR="quiet")
    assert "Traceback" not in quiet.stderr
    loud = python("-W", "ignore", script(source), RUNCAST_DELIVERY=delivery, RUNCAST_LOG="Debug")
    for expected in ("opened ", "folder.mkdir(", "\nFileExistsError: ", "as finished"):
        assert expected in loud.stderr
    assert "s3cr3t" not in loud.stderr


def test_another_value_of_the_variable_is_named():
    assert "Set it to debug" in python("-c", "import runcast", RUNCAST_LOG="1").stderr


def test_a_closed_stderr_stops_nothing():
    source = """
        import sys, runcast
        sys.stderr.close()
        with runcast.Run("tensorboard") as run:
            run.log_metrics({"bad": "text", "x": 1}, 0)
        print(runcast.read(run.dir).metrics)
    """
    assert python(script(source), RUNCAST_LOG="debug").stdout == "{'x': [(0, 1.0)]}\n"
