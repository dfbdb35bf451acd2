"""Alerts, and the messages that the real Apprise sends to a webhook on loopback."""

import json
import math
import signal
import time
from pathlib import Path

import pytest

import runcast
from runcast import Run, RuncastWarning
from runcast._run import session
from support import trackers
from support.loopback import HANG, Loopback
from support.processes import cli, finished, only_run, python, script, started, wait_until

JOB = """
    import os, sys, runcast
    run = runcast.Run(sys.argv[1].split(), id="job", name="baseline")
    for step in range(run.last_step or 0, 8):
        run.log_metrics({"loss": 1}, step)
    print("the URL is", os.environ["RUNCAST_NOTIFY"])
    exec(sys.argv[2])
"""


class Webhook(Loopback):
    def __init__(self):
        super().__init__()
        self.messages = []

    def answer(self, request):
        self.messages.append(json.loads(request.body))
        return 200, {}

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


@pytest.fixture
def webhook(monkeypatch):
    server = Webhook()
    monkeypatch.setenv("RUNCAST_NOTIFY", f"{server.url.replace('http', 'json')}/hook-t0ken")
    yield server
    server.stop()


def test_a_failure_is_told_once_with_its_cause_and_links(webhook, project):
    python(script(JOB), "clearml", "run.flush(); 1 / 0", code=1, RUNCAST_PROJECT=project)
    data = only_run(project)
    cli("sync")
    [message] = webhook.messages
    assert (message["title"], message["type"]) == ("baseline: failed", "failure")
    assert message["message"].splitlines()[:3] == [
        "ZeroDivisionError: division by zero",
        f"Run job of {project}, at step 7.",
        f"clearml: {data.urls['clearml']}",
    ]
    assert list(json.loads(cli("ls", "--json").stdout)[0]["trackers"]) == ["clearml"]
    files = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert [path for path in files if b"t0ken" in path.read_bytes()] == []


@pytest.mark.parametrize("delivery", ["auto", "thread", "later"])
def test_a_killed_job_is_told_of(webhook, delivery):
    ending = "run.alert('last words'); input()"
    with started(script(JOB), "", ending, RUNCAST_DELIVERY=delivery) as job:
        wait_until(lambda: webhook.messages)
        job.kill()
        finished(job, -signal.SIGKILL)
    assert webhook.titles == ["baseline: last words", "baseline: failed"]
    assert webhook.messages[1]["message"].startswith("Killed: ")


def test_a_normal_end_is_told_only_on_request_and_no_alert_twice(webhook):
    python(script(JOB), "", "run.alert('flat', 'since step 3', 'info')")
    python(script(JOB), "", "pass", RUNCAST_NOTIFY_ON="Finished")
    assert webhook.titles == ["baseline: flat", "baseline: finished"]


def test_a_flood_is_limited_and_the_failure_still_gets_through(webhook):
    flood = "[run.alert(f'#{n}') for n in range(49)]; run.log_metrics({'loss': 1e999}); 1 / 0"
    python(script(JOB), "", flood, code=1)
    titles = [*(f"#{n}" for n in range(10)), "loss is inf", "failed"]
    assert webhook.titles == [f"baseline: {title}" for title in titles]
    assert "Further alerts are not sent" in webhook.messages[9]["message"]
    assert len(only_run().alerts) == 50


def test_a_webhook_that_hangs_holds_up_no_flush(webhook):
    ending = "run.alert('x'); run.flush(); print('flushed', flush=True); input()"
    with webhook.failing(HANG), started(script(JOB), "tensorboard", ending) as job:
        wait_until(lambda: webhook.failed_requests)
        assert [job.stdout.readline() for _ in range(2)][1] == "flushed\n"
        job.stdin.write("\n")
        stderr = finished(job).stderr
    assert "a message was not sent to JSON" in stderr
    assert "t0ken" not in stderr
    assert only_run().status == "finished"


def test_the_first_nan_of_a_loss_or_a_goal_shows_everywhere(project):
    with Run(trackers.NAMES, project=project) as run:
        run.define_metric("score", goal="max")
        run.log_metrics({"grad_norm": math.inf, "score": 1}, 0)
        with pytest.warns(RuncastWarning, match="'score' is nan at step 1") as warned:
            [run.log_metrics({"score": math.nan, "loss": math.inf}, step) for step in (1, 2)]
        assert len([w for w in warned if "is nan" in str(w.message)]) == 1
    assert [(a.step, a.title) for a in runcast.read(run.dir).alerts] == [(1, "score is nan")]
    for tracker in trackers.FOUR:
        assert tracker.read(project).texts["alerts"] == [(1, "error: score is nan.")]
    assert "finished (NaN)" in cli("ls", COLUMNS=200).stdout
    assert "score is nan" in cli("show", run.id).stdout
    with run:
        run.rewind(0)
    assert "NaN" not in cli("ls").stdout


def test_a_long_silence_is_an_alert_once(monkeypatch):
    monkeypatch.setattr(session, "TIMER_SECONDS", 0.02)
    monkeypatch.setenv("RUNCAST_SILENCE_MINUTES", "0.005")
    with Run([]) as run:
        run.log_metrics({"x": 1}, 4)
        wait_until(lambda: runcast.read(run.dir).alerts)
        time.sleep(0.7)
    assert [(a.step, a.cause) for a in runcast.read(run.dir).alerts] == [(4, "silence")]


@pytest.mark.parametrize("name", ["RUNCAST_NOTIFY_ON", "RUNCAST_SILENCE_MINUTES"])
def test_a_wrong_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "done")
    with pytest.raises(ValueError, match=name):
        Run([])
