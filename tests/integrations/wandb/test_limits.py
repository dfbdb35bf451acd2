"""W&B's rate limit and Registry, folders that cannot be written, and a late upload's times."""

import json
import time
from pathlib import Path

import pytest

from runcast import Run
from runcast.adapter import Adapter
from runcast.integrations.wandb import _private, _server, _service, _stop_probe
from support.commands import standing, sync
from support.processes import python, script, wait_until
from support.trackers import WANDB
from support.trackers.wandb import find_offline_runs
from support.wandb_runs import PACKAGE, QUICK, calls_since, log, open_run, save


def test_verifying_waits_out_a_429_and_repeats_no_request(server, project, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}._confirmation._JOB_PATIENCE", 30)
    monkeypatch.setattr(_server, "_ROWS_AT_ONCE", 2)
    with open_run(project) as run:
        log(run, range(6))
    before, early = len(server.calls), server.early_calls
    server.limiting = ("RuncastHistory", 1)
    sync("--verify")
    assert (server.limiting, server.early_calls) == (None, early)
    assert calls_since(server, before) == ["RuncastRun", *["RuncastHistory"] * 3]


def server_of(server, patience=0):
    import wandb

    settings = wandb.Settings(base_url=server.url, api_key=server.environ["WANDB_API_KEY"])
    return settings, {"entity": "lab", "project": "limits", "id": "a"}, patience


def test_a_429_holds_back_the_requests_of_other_runs(server):
    early, server.limiting = server.early_calls, ("RuncastRun", 0)
    with pytest.raises(_server.RateLimitError):
        _server.Server(*server_of(server)).view()
    assert _server.Server(*server_of(server, 30)).view() is None
    assert server.early_calls == early


def test_stop_is_asked_for_seldom_and_at_once_when_the_sdk_has_seen_it(server, monkeypatch):
    settings, where, _ = server_of(server)
    probe, now = _stop_probe.StopProbe(settings, {"run": where}, 5), time.monotonic()
    before, clock = len(server.calls), type("Clock", (), {"monotonic": lambda: now})
    for module in (_server, _stop_probe):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(server, "stopped", set())
    for _ in range(720):  # An hour.
        now += 5
        assert not probe()
    assert len(server.calls) - before <= (17 if hasattr(settings, "stop_fn") else 241)
    server.stopped.add(("limits", "a"))
    monkeypatch.setattr(_service, "told_to_stop", {"a"})
    assert probe()


def test_the_sdks_own_watch_tells_of_stop(server, project, monkeypatch):
    watch = pytest.importorskip("wandb.sdk.lib.run_stopping").RunStopChecker
    monkeypatch.setitem(watch.__init__.__kwdefaults__, "poll_interval", 0.1)
    with open_run(project, allow_stop=False) as run:
        server.stopped.add((project, run.id))
        log(run, [0])
        wait_until(lambda: run.id in _service.told_to_stop)


def test_keep_spares_a_version_that_is_linked_to_a_registry(server, project):
    with open_run(project) as run:
        for step in range(3):
            save(run, str(step), step, keep=1)
            run.flush()
            if step == 0:
                server.linked.add(server._named(project, f"model-{run.id}", "latest")["id"])
    assert [model.files["model.ckpt"] for model in WANDB.read(project).models] == [b"0", b"2"]


@pytest.mark.parametrize("where", ["log", "trip"])
def test_no_row_is_waited_for_that_the_sdk_has_raised_for(where, server, project, monkeypatch):
    import wandb

    if where == "trip" and _private.version() < (0, 23):
        pytest.skip("its rows go one by one")
    owner, name = wandb.sdk.wandb_run.Run, "log"
    if where == "trip":
        owner, name = wandb.sdk.interface.interface_sock.InterfaceSock, "_assign"
    real, raised = getattr(owner, name), []

    def failing_once(self, row, *arguments, **options):
        if "poison" in str(row) and "_runcast" in str(row) and not raised:
            raised.append(row)
            raise OSError("a planned fault")
        return real(self, row, *arguments, **options)

    monkeypatch.setattr(owner, name, failing_once)
    with open_run(project, close_timeout=10) as run:
        log(run, [0])
        run.log_metrics({"poison": 1}, 1)
        log(run, [1])
    assert (len(raised), standing()["state"]) == (1, "delivered")
    assert WANDB.read(project).scalars == {"x": [(0, 0), (1, 1)], "poison": [(1, 1)]}


@pytest.mark.parametrize("offline", [False, True])
def test_only_a_table_waits_for_the_staging_folder(offline, server, project, monkeypatch):
    def read():
        return find_offline_runs(run.dir.parent)[0] if offline else WANDB.read(project)

    options = {"wandb": {"settings": QUICK, "offline": offline}}
    Path("file").touch()  # Unlike permissions, it also stops root.
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_DATA_DIR", str(Path("file", "data").absolute()))
        with Run(options, project=project) as run:
            log(run, [0])
            run.log_table("table", [[1]], 0, columns=["a"])
            log(run, [1])
    assert (read().steps("x"), standing()["waiting"]) == ([0, 1], 1)
    assert "WANDB_DATA_DIR" in standing()["reasons"][0]["reason"]
    with Run(options, project=project, id=run.id) as run:
        log(run, [2])
    assert (read().steps("x"), read().tables) == ([0, 1, 2], {"table": [(0, [["a"], [1]])]})


def test_offline_a_fault_after_a_row_does_not_write_it_twice(server, project, monkeypatch):
    from runcast.integrations.wandb._session import Session

    look, faults = Session.look, [OSError("a planned fault")]

    def failing_once(self):
        if faults:
            raise faults.pop()
        look(self)

    monkeypatch.setattr(Session, "look", failing_once)
    monkeypatch.setattr("runcast._delivery.worker._WAKE_SECONDS", 30)
    with Run({"wandb": {"settings": QUICK, "offline": True}}, project=project) as run:
        log(run, range(3))
    assert (faults, find_offline_runs(run.dir.parent)[0].steps("x")) == ([], [0, 1, 2])


def test_a_late_sync_gives_the_times_of_the_jobs(server, project):
    def job(start, steps):
        run = open_run(project, id="same", delivery="later")
        for step in steps:
            with Adapter(run=run).at_time(start + 6 * (step - steps[0])):
                log(run, [step])
        run.finish()
        sync()
        stored = server.runs[project, "same"]
        return json.loads(stored.summary), list(map(json.loads, stored.history))

    summary, rows = job(time.time() - 5000, [0, 1, 2])
    assert (summary["_runtime"], summary["_wandb"]["runtime"], summary["x"]) == (12, 12, 2)
    summary, rows = job(time.time() - 1000, [3, 4])
    assert (summary["_runtime"], summary["runcast/status"]) == (18, "finished")
    assert [row["_step"] for row in rows] == list(range(5))
    if _private.version() >= (0, 32):
        assert [round(row["_runtime"]) for row in rows] == [0, 6, 12, 12, 18]


def test_the_sdks_logger_prints_no_tracebacks_on_a_full_disk(server, project):
    source = f"""
        import logging, runcast, wandb
        logging.FileHandler._open = lambda self: open("/dev/full", "w")
        options = {{"settings": {QUICK}}}
        with runcast.Run({{"wandb": options}}, project="{project}") as run:
            run.log_metrics({{"x": 0}}, 0)
    """
    assert "Traceback" not in python(script(source)).stderr
    assert (WANDB.read(project).steps("x"), standing()["state"]) == ([0], "delivered")
