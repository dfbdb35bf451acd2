"""W&B's server, file store and service fail or lag, and nothing is lost or doubled."""

import json
import os
import threading
from pathlib import Path

import psutil
import pytest

from runcast import RuncastWarning
from runcast.integrations.wandb import _private
from support.commands import standing, sync
from support.processes import finished, python, script, started, wait_until
from support.trackers import WANDB
from support.wandb_runs import PACKAGE, QUICK, calls_since, log, open_run, save


def test_checkpoints_that_meet_a_passing_refusal_are_kept_for_sync(server, project):
    with open_run(project) as run:
        for step, status in enumerate([401, 403, 404]):
            with server.failing(status, "/blobs/artifact|CreateArtifact"):
                save(run, str(step), step, [f"a{status}"])
                run.flush()
        with server.failing(403, "/blobs/artifact[0-9]+/late"):
            Path("late.ckpt").write_text("late")
            run.log_checkpoint("late.ckpt", 3)
            save(run, "newest", 4)
            log(run, [0])
            run.finish()
    Path("late.ckpt").unlink()
    assert (standing()["waiting"], WANDB.read(project).steps("x")) == (1, [0])
    sync()
    seen = WANDB.read(project)
    assert [seen.model(f"a{s}").files["model.ckpt"] for s in (401, 403, 404)] == [b"0", b"1", b"2"]
    assert seen.model("latest").files == {"model.ckpt": b"newest"}
    assert {"late.ckpt": b"late"} in [model.files for model in seen.models]
    assert (seen.status, list(run.dir.glob("staged/*"))) == ("finished", [])


@pytest.mark.parametrize(("status", "where"), [(503, "/blobs/.*/media/"), (403, "CreateRunFiles")])
def test_media_files_wait_for_the_store_and_their_rows_come_once(status, where, server, project):
    with server.failing(status, where), open_run(project) as run:
        for step in range(5):
            run.log_image("image", [[step / 4]], step)
        run.log_text("text", "words", 0)
        log(run, range(3))
    assert (standing()["state"], standing()["waiting"]) == ("behind", 6)
    sync()
    seen = WANDB.read(project)
    assert [(step, pixels.max()) for step, pixels in seen.images["image"]] == list(
        enumerate([0, 64, 128, 191, 255])
    )
    assert (seen.texts["text"], seen.steps("x")) == ([(0, "words")], [0, 1, 2])
    assert (seen.status, standing()["state"]) == ("finished", "delivered")


def test_a_failed_start_does_not_keep_the_id(server, project):
    with server.failing(400, "UpsertBucket"):
        run = open_run(project)
        log(run, range(3))
        with pytest.warns(RuncastWarning, match="tried again"):
            run.flush()
    run.finish()
    assert (WANDB.read(project).steps("x"), standing()["state"]) == ([0, 1, 2], "delivered")


def test_history_that_meets_a_passing_403_is_sent_again(server, project):
    run, before = open_run(project), server.failed_requests
    log(run, range(3))
    ending = threading.Thread(target=run.finish)
    with server.failing(403, "history.jsonl"):
        ending.start()
        wait_until(lambda: server.failed_requests > before)
    ending.join()
    seen = WANDB.read(project)
    assert (seen.steps("x"), seen.status) == ([0, 1, 2], "finished")


@pytest.mark.parametrize("fault", ["lag", 429, 500])
def test_a_read_back_that_lags_or_fails_is_waited_for(fault, server, project, monkeypatch):
    reads = "no request has this" if fault == "lag" else "query Runcast"
    with monkeypatch.context() as patch, server.failing(500 if fault == "lag" else fault, reads):
        patch.setattr(server, "lag", 60 * (fault == "lag"))
        with open_run(project) as run:
            run.log_hparams({"lr": 0.5})
            run.log_image("image", [[1]], 0)
            log(run, range(3))
        assert standing()["state"] == "behind"
        before = len(server.calls)
        sync(code=1)
    sync()
    assert set(calls_since(server, before)) == {"RuncastRun"}  # So the status has not moved.
    seen = WANDB.read(project)
    assert (seen.steps("x"), len(seen.images["image"]), seen.status) == ([0, 1, 2], 1, "finished")
    assert standing()["state"] == "delivered"


def test_a_resume_does_not_write_over_rows_that_do_not_show_yet(server, project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(server, "lag", 60)
        patch.setattr(server, "resume_lags", True)
        for steps in ([0, 1], [2, 3]):
            with open_run(project, id="same", close_timeout=10 - 4.5 * steps[0]) as run:
                log(run, steps)
        assert len(server.runs[project, "same"].history) == 2
    sync()
    assert WANDB.read(project).steps("x") == [0, 1, 2, 3]


def test_rows_that_never_show_are_sent_again_in_the_end(server, project, monkeypatch):
    with server.failing(500, "query Runcast"), open_run(project) as run:
        log(run, range(3))
    stored = server.runs[project, run.id]
    stored.history, stored.summary = [], "{}"
    sync(code=1)
    monkeypatch.setattr(f"{PACKAGE}._confirmation.LONGEST_LAG", 0)
    sync()
    assert WANDB.read(project).steps("x") == [0, 1, 2]


def test_the_read_back_has_the_runs_headers_and_is_one_query(server, project, monkeypatch):
    before, headers = len(server.calls), {"X-Gateway": "open"}
    with monkeypatch.context() as patch:
        patch.setattr(server, "required_headers", headers)
        with open_run(project, {"x_extra_http_headers": headers}) as run:
            for step in range(20):
                run.log_image("image", [[1]], step)
                run.flush()
            run.log_table("table", [[1]], 0, columns=["a"])
            if _private.version() >= (0, 32):  # Earlier ones leave the headers out themselves.
                save(run, "weights")
    assert standing()["state"] == "delivered"
    assert [name for name in calls_since(server, before) if "Runcast" in name] == ["RuncastRun"]


def test_a_config_that_was_refused_for_a_while_arrives(server, project):
    with server.failing(403, "UpsertBucket.*learning_rate"), open_run(project) as run:
        run.log_hparams({"learning_rate": 0.5})
    assert standing()["waiting"] == 1
    sync()
    assert WANDB.read(project).hparams == {"learning_rate": 0.5}


def test_a_refused_row_is_given_up_alone_and_a_retry_sends_it_once(server, project):
    with server.failing(400, "history.jsonl.*poison"), open_run(project) as run:
        log(run, [0])
        run.log_metrics({"poison": 1}, 1)
        log(run, [1])
    assert (standing()["given_up"], standing()["waiting"]) == (1, 0)
    sync("--retry")
    seen = WANDB.read(project)
    assert seen.scalars == {"x": [(0, 0), (1, 1)], "poison": [(1, 1)]}
    assert seen.status == "finished"


def test_verifying_finds_and_sends_what_the_server_has_lost(server, project):
    with open_run(project) as run:
        run.log_hparams({"lr": 0.5, "nan": float("nan"), "sizes": (1, 2), "none": None})
        run.log_metrics({"nan": float("nan"), "big": 1e30, "zero": -0.0}, 0)
        log(run, range(3))
        run.log_image("image", [[1]], 0)
        run.log_table("table", [[1]], 0, columns=["a"])
        for step in range(3):
            save(run, str(step), step, keep=2)
    before = len(server.calls)
    sync("--verify")
    assert all(name.startswith("Runcast") for name in calls_since(server, before))

    stored = server.runs[project, run.id]
    stored.state, stored.fields["config"] = "failed", "{}"
    stored.history = [line for line in stored.history if json.loads(line).get("x") != 1]
    del server.blobs[next(n for n in server.blobs if n.startswith(project) and ".png" in n)]
    server._named(project, f"model-{run.id}", "latest").update(state="DELETED", aliases=[])
    output = str(sync("--verify")["differences"])
    for kind in ("row (1)", "image (1)", "config (1)", "checkpoint (1)", "status (1)"):
        assert kind in output
    seen = WANDB.read(project)
    assert (sorted(seen.steps("x")), len(seen.images["image"])) == ([0, 1, 2], 1)
    assert (seen.hparams["lr"], seen.status) == (0.5, "finished")
    assert seen.model("latest").files == {"model.ckpt": b"2"}
    sync("--verify")

    stored.history.insert(0, stored.history[0])
    assert "1 of its rows repeat" in str(sync("--verify", code=1)["differences"])


def test_verifying_sends_no_row_that_may_only_be_late(server, project, monkeypatch):
    with open_run(project) as run:
        log(run, range(10))
    with server.having(lag=60):
        assert "ten minutes" in sync("--verify", code=1)["detail"]
    with server.having(most_rows_a_page=4):
        assert "only 4 of" in sync("--verify", "--timeout=1", code=1)["detail"]
    assert WANDB.read(project).steps("x") == list(range(10))
    del server.runs[project, run.id].history[8:]
    monkeypatch.setattr(f"{PACKAGE}._confirmation.LONGEST_LAG", 0)
    sync("--verify")
    assert WANDB.read(project).steps("x") == list(range(10))


def test_a_hyperparameter_that_the_sdk_raises_for_holds_back_nothing(server, project):
    with open_run(project) as run:
        run.log_hparams({"data": {"train": "wandb-artifact://lab/p/digits:v0"}, "lr": 0.5})
        log(run, range(3))
    seen = WANDB.read(project)
    assert (seen.steps("x"), seen.hparams, seen.status) == ([0, 1, 2], {"lr": 0.5}, "finished")
    assert "does not take data" in standing()["reasons"][0]["reason"]


def test_rows_that_the_sdk_drops_on_a_full_disk_are_found_and_sent_once(server, project):
    if _private.version() < (0, 32):
        pytest.skip("its service does not start a run on a full disk")
    source = f"""
        import resource, wandb, runcast
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, usual[1]))
        wandb.setup()  # Its service keeps the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        settings = {{**{QUICK}, "x_transaction_log_flush_interval": 0.01}}
        with runcast.Run({{"wandb": {{"settings": settings}}}}, project="{project}") as run:
            for step in range(600):
                run.log_metrics({{"x": step}}, step)
                if step % 100 == 0:
                    run.flush()
    """
    python(script(source))
    lost = 600 - len(WANDB.read(project).steps("x"))  # How many depends on the service's timing.
    assert standing()["waiting"] == lost
    sync()
    assert sorted(WANDB.read(project).steps("x")) == list(range(600))


def test_a_gap_in_the_history_is_filled_and_looked_for_only_once(server, project):
    with server.failing(500, "query Runcast"), open_run(project) as run:
        log(run, range(3))
        run.log_image("image", [[1]], 2)
        run.flush()
        log(run, [3])
    history = server.runs[project, run.id].history
    del history[3], history[1]
    sync(code=None)
    sync()
    seen = WANDB.read(project)
    assert (sorted(seen.steps("x")), len(seen.images["image"])) == ([0, 1, 2, 3], 1)
    before = len(server.calls)
    with open_run(project, id=run.id) as run:
        log(run, [4])
    assert "RuncastHistory" not in calls_since(server, before)


def test_a_run_that_was_deleted_goes_whole_to_a_new_id(other_server, project):
    # The service of 0.23 retries for a minute, so no other test may share this server or this id.
    settings = {"init_timeout": 2, "base_url": other_server.url}
    for steps in ([0], [1]):
        with open_run(project, settings, id="deleted") as run:
            log(run, steps)
        if steps == [0]:
            other_server.delete_run(project, "deleted")
    stored = other_server.runs[project, "deleted-r2"]
    rows = [json.loads(row) for row in stored.history]
    assert ([row["x"] for row in rows if "x" in row], stored.state) == ([0, 1], "finished")


@pytest.mark.usefixtures("in_threads")
def test_a_killed_service_is_started_again(server, project):
    source = f"""
        import sys, runcast
        with runcast.Run({{"wandb": {{"settings": {QUICK}}}}}, project="{project}") as run:
            for step in range(6):
                run.log_metrics({{"x": step}}, step)
                if step == 2:
                    run.flush()
                    print(flush=True)
                    sys.stdin.readline()
            run.flush()
            sys.stdin.readline()
    """
    with started(script(source)) as job:
        job.stdout.readline()
        before = len(server.calls)
        [core] = (c for c in psutil.Process(job.pid).children() if c.name() == "wandb-core")
        core.kill()
        wait_until(lambda: core.status() == psutil.STATUS_ZOMBIE and core.num_threads() == 1)
        print(file=job.stdin, flush=True)
        # While the job lasts.
        wait_until(lambda: "RunResumeStatus" in calls_since(server, before), 30)
        stderr = finished(job).stderr
    assert "wandb-core, has ended" in stderr
    seen = WANDB.read(project)
    assert (seen.steps("x"), seen.status) == (list(range(6)), "finished")


def test_a_job_does_not_lean_on_the_service_of_the_job_that_started_it(server, project):
    source = f"""
        import os, runcast
        with runcast.Run({{"wandb": {{"settings": {QUICK}}}}}, project="{project}") as run:
            run.log_metrics({{"x": 0}}, 0)
    """
    with open_run(f"{project}-first") as run:
        run.native("wandb")
        version, pid, _ = os.environ["WANDB_SERVICE"].split("-", 2)
    ended = f"{version}-{pid}-unix-{Path('ended.sock').absolute()}"
    assert "Warning" not in python(script(source), WANDB_SERVICE=ended).stderr
    assert WANDB.read(project).steps("x") == [0]
