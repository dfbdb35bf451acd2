"""Failures of the ranks that do not log. The real launchers are in the frameworks' tests."""

import contextlib
import shutil
import signal
from pathlib import Path

import pytest

import runcast
from support.processes import finished, only_run, script, started, wait_until

JOB = """
    import os, sys, time, runcast
    def wait():
        print(flush=True)
        input()
    def lose_peer(words="Connection closed by peer"):
        raise RuntimeError(f"[gloo/transport/tcp/pair.cc:534] {words}")
    run = runcast.Run([])
    run.log_metrics({"x": 1})
    wait()
    exec(sys.argv[1])
"""
WAITS = "_store.rank_reports.BEAT_SECONDS=0.2"


@contextlib.contextmanager
def ranks(*endings):
    job = script(JOB)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "TEST_WAITS": WAITS}
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started(job, ending, RANK=rank, LOCAL_RANK=rank, **shared))
            for rank, ending in enumerate(endings)
        ]
        for process in processes:
            process.stdout.readline()
        yield processes


def end(process):
    process.stdin.write("\n")
    finished(process, None)


def errors():
    data = only_run()
    return data.status, [(error.rank, error.type) for error in data.errors]


def test_a_job_that_goes_well_leaves_nothing_behind():
    with ranks("", "") as (zero, one):
        end(one), end(zero)
    assert (errors(), list(Path("runs").glob(".*"))) == (("finished", []), [])


def test_a_rank_removes_the_folders_that_it_made_although_rank_zero_was_quicker_with_one():
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
    with started(script(JOB), "", RANK=1, LOCAL_RANK=1, **shared) as one:
        one.stdout.readline()
        shutil.rmtree("runs/.ranks")
        end(one)
    assert not Path("runs").exists()


def test_the_cause_comes_before_what_it_has_caused():
    with ranks("lose_peer()", "lose_peer()", "1 / 0") as (zero, one, two):
        end(one), end(two), end(zero)
    causes = [(2, "ZeroDivisionError"), (1, "RuntimeError"), (0, "RuntimeError")]
    assert (errors(), list(Path("runs").glob(".*"))) == (("failed", causes), [])
    assert only_run().error.headline.startswith("rank 2 on ")
    assert 'script.py", line' in only_run().error.traceback


def test_a_failure_after_rank_zeros_end_counts_and_is_no_later_jobs():
    with ranks("", "1 / 0") as (zero, one):
        end(zero), end(one)
    assert errors() == ("failed", [(1, "ZeroDivisionError")])
    with ranks("", "") as (zero, one):
        end(zero), end(one)
    assert sorted(run.status for run in runcast.read_runs()) == ["failed", "finished"]


def test_a_rank_that_fails_before_rank_zero_has_begun_blames_no_earlier_run():
    with ranks("", "") as (zero, one):
        end(zero), end(one)
    with started(script(JOB), "1 / 0", RANK=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=29500) as one:
        end(one)
    assert errors() == ("finished", [])


def test_each_run_of_a_job_gets_only_its_own_failures():
    second = "run.finish(); run = runcast.Run([], id='second'); run.log_metrics({'x': 1}); wait()"
    with ranks(second, "run.finish(); run = runcast.Run([]); 1 / 0") as (zero, one):
        end(one)
        zero.stdin.write("\n")
        end(zero)
    found = {run.id == "second": run.status for run in runcast.read_runs()}
    assert found == {False: "finished", True: "failed"}


@pytest.mark.parametrize(
    ("number", "expected"),
    [(signal.SIGKILL, ("failed", [(1, "Killed")])), (signal.SIGTERM, ("interrupted", []))],
)
def test_a_kill_is_told_from_a_preemption(number, expected):
    with ranks("", "") as (zero, one):
        one.send_signal(number)
        finished(one, -number)
        zero.terminate()
        zero.wait()
    assert errors() == expected


def test_a_stuck_rank_is_named_with_its_place():
    stuck = "open('stuck.py', 'w').write('import time\\ntime.sleep(99)'); import stuck"
    with ranks("lose_peer('Timed out')", stuck, "", "") as (zero, one, *_):
        one.stdin.write("\n")
        one.stdin.flush()
        wait_until(lambda: any("stuck.py:2" in p.read_text() for p in Path().glob("**/[!.]*.json")))
        end(zero)
    assert errors() == ("failed", [(1, "Silent"), (0, "RuntimeError")])
    assert "has stood at stuck.py:2 since 20" in only_run().error.message


def test_rank_zeros_own_death_comes_before_the_others_errors():
    with ranks("os.kill(os.getpid(), 9)", "lose_peer()") as (zero, one):
        end(zero), end(one)
    assert errors() == ("crashed", [(0, "Killed"), (1, "RuntimeError")])


def test_a_stuck_rank_zero_is_named_too():
    with ranks("print(flush=True); time.sleep(99)", "wait() or lose_peer('Timed out')") as job:
        zero, one = job
        zero.stdin.write("\n")
        zero.stdin.flush()
        zero.stdout.readline()
        one.stdin.write("\n")
        end(one)
        zero.terminate()
        zero.wait()
    assert errors() == ("failed", [(0, "Silent"), (1, "RuntimeError")])


def test_an_error_that_only_mentions_nccl_is_a_cause():
    with ranks("", "open('/data/NCCL/gloo/x.npy')") as (zero, one):
        end(zero), end(one)
    assert errors() == ("failed", [(1, "FileNotFoundError")])


def test_separate_experiments_in_one_job_fail_apart(monkeypatch):
    monkeypatch.setenv("RUNCAST_RANK", "0")
    with ranks("", "1 / 0") as (zero, one):
        end(zero), end(one)
    found = sorted((run.status, len(run.errors)) for run in runcast.read_runs())
    assert found == [("failed", 1), ("finished", 0)]
