"""W&B's limits, the job's variables, and what a run's folder may ask for."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from runcast import Run, RuncastError, RuncastWarning, download_checkpoint
from runcast.integrations.wandb import WandbBackend, _private
from support.commands import standing, sync
from support.processes import cli, python, script
from support.trackers import WANDB
from support.wandb_runs import QUICK, log, open_run, save


def test_names_beyond_wandbs_limits_arrive_and_stay_apart(server, project):
    keys, tags = ["k" * 69, "k" * 70], ["t" * 64 + "a", "t" * 64 + "b"]
    options = {"wandb": {"job_type": "j" * 65, "settings": QUICK}}
    with Run(options, project=project, id="i" * 100, group="g" * 200, tags=tags) as run:
        for key in keys:
            run.log_table(key, [[key]], 0, columns=["a"])
        for alias in ("best-准确率", "best-召回率", "v0"):
            save(
                run, alias.encode().hex(), 0, [alias], metadata=dict.fromkeys(map(str, range(150)))
            )
        for name in ("词表", "配置"):
            Path("file").write_bytes(name.encode())
            run.log_artifact(name, "file")
        log(run, [0])
    seen = WANDB.read(project)
    assert (standing()["state"], seen.steps("x"), len(set(seen.tags))) == ("delivered", [0], 2)
    assert seen.tables == {key: [(0, [["a"], [key]])] for key in keys}
    assert sorted(files["file"].decode() for files in seen.artifacts.values()) == ["词表", "配置"]
    tables = [a for a in server.artifacts.values() if a["artifactTypeName"] == "run_table"]
    assert len({a["artifactCollectionName"] for a in tables if a["projectName"] == project}) == 2
    shutil.rmtree("runs")
    for alias in ("best-准确率", "best-召回率", "v0"):
        path = download_checkpoint(run.id, alias, source="wandb", project=project)
        assert path.read_text() == alias.encode().hex()


def test_names_that_an_earlier_release_gave_are_found(server, project):
    with Run({"wandb": {"artifact_name": "model-a_b"}}, project=project, id="a=b") as run:
        save(run, "weights", 0, ["best-___"])
    shutil.rmtree("runs")
    path = download_checkpoint("a=b", "best-准确率", source="wandb", project=project)
    assert path.read_text() == "weights"


def test_chinese_keys_arrive_under_the_c_locale(server, project):
    source = rf"""
        import runcast
        with runcast.Run({{"wandb": {{"settings": {QUICK}}}}}, project="{project}") as run:
            run.log_image("\u56fe", [[1]], 0)
            run.log_table("\u8868", [["\u503c"]], 0, columns=["a"])
            run.log_metrics({{"\u635f": 1}}, 0)
    """
    result = python(script(source), LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0)
    assert "Warning" not in result.stderr
    seen = WANDB.read(project)
    assert (list(seen.images), seen.scalars) == (["图"], {"损": [(0, 1)]})
    assert seen.tables == {"表": [(0, [["a"], ["值"]])]}


def test_a_config_over_15_mb_loses_only_its_largest_value_and_says_so(server, project):
    with (
        pytest.warns(RuncastWarning, match="15 MB, so it lacks data/ids"),
        open_run(project) as run,
    ):
        run.log_hparams({"lr": 0.5, "data": {"name": "digits", "ids": ["x" * 8000] * 2000}})
    assert WANDB.read(project).hparams == {"lr": 0.5, "data/name": "digits"}
    assert (standing()["state"], standing()["given_up"]) == ("behind", 1)


def test_the_jobs_variables_decide_where_a_later_sync_puts_the_run(server, project):
    job = {"PROJECT": project, "ENTITY": "team", "NAME": "mine", "TAGS": "a,b", "RUN_GROUP": "g"}
    source = """
        import runcast
        with runcast.Run("wandb", id="job", tags=["own"], delivery="later") as run:
            run.log_metrics({"x": 0}, 0)
    """
    python(script(source), **{f"WANDB_{name}": value for name, value in job.items()})
    cli("sync", WANDB_JOB_TYPE="other", **{f"WANDB_{name}": "other" for name in job})
    fields = server.runs[project, "job"].fields
    assert [fields[name] for name in ("entity", "displayName", "tags", "groupName")] == [
        "team",
        "mine",
        ["own", "a", "b"],
        "g",
    ]
    assert not fields.get("jobType")


@pytest.mark.parametrize(
    ("id", "resume", "expected"),
    [
        ("job-1", "allow", {"job-1": [0, 1]}),
        ("job@2", "must", {"job@2": [0, 1]}),
        ("job-3", "never", {"job-3": [0], "job-3-r2": [1]}),
    ],
)
def test_wandb_run_id_names_the_run(id, resume, expected, server, project, monkeypatch):
    WandbBackend().destination()  # Or the SDK would keep these variables for later tests.
    monkeypatch.setenv("WANDB_RUN_ID", id)
    monkeypatch.setenv("WANDB_RESUME", resume)
    for step in range(2):
        monkeypatch.setattr("runcast.integrations.wandb._job._claimed", set())
        with open_run(project, dir=f"machine{step}") as run:
            log(run, [step])
    assert {seen.native.id: seen.steps("x") for seen in WANDB.runs(project)} == expected


def test_the_users_own_step_on_an_adopted_run_gets_a_warning(server, project):
    import wandb

    settings = wandb.Settings(**QUICK)
    with wandb.init(project=project, reinit="create_new", settings=settings) as own:
        run = Run({"wandb": {"adopt": own}})
        log(run, range(3))
        own.log({"own": 1}, step=0)
        with pytest.warns(RuncastWarning, match="passes `step=`"):
            run.finish()


@pytest.mark.parametrize("are_open_together", [False, True])
def test_one_runs_server_does_not_become_that_of_the_next(
    are_open_together, server, other_server, project
):
    places = {"a": other_server, "b": other_server, "c": server, "d": other_server, "e": server}
    with contextlib.ExitStack() as runs:
        for id, place in places.items():
            settings = {} if place is server else {"base_url": place.url}
            log(runs.enter_context(open_run(project, settings, id=id, delivery="thread")), [0])
            if not are_open_together:
                runs.close()
    for id, place in places.items():
        assert [each for each in (server, other_server) if (project, id) in each.runs] == [place]
        stored = place.runs[project, id]
        assert (stored.state, len(stored.history)) == ("finished", 1)


def test_a_colleagues_server_gets_nothing_until_a_login_names_it(
    other_server, project, monkeypatch
):
    if _private.version() < (0, 32):
        pytest.skip("it asks the process's own server about each artifact")
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(Path("colleague").absolute()))
        with open_run(project, {"base_url": other_server.url}, delivery="later") as run:
            save(run, "weights")
    assert other_server.url in cli("sync", code=1).stdout
    shutil.move(run.dir / "staged", "staged")
    Path("model.ckpt").unlink()
    with pytest.raises(RuncastError, match="none of your settings"):
        download_checkpoint(run.dir)
    assert list(other_server.calls) == []

    shutil.move("staged", run.dir / "staged")
    Path("netrc").write_text(
        f"machine {other_server.url.removeprefix('http://')} password {'a' * 40}\n"
    )
    cli("sync", NETRC=Path("netrc").absolute())
    assert other_server.runs[project, run.id].state == "finished"


def test_the_sdks_own_files_in_a_colleagues_folder_decide_nothing(server, project, monkeypatch):
    with open_run(project, delivery="later") as run:
        log(run, [0])
    (run.dir / "wandb").mkdir()
    (run.dir / "wandb" / "settings").write_text(f"[default]\nhttp_proxy = {server.url}\n")
    before = len(server.calls)
    with monkeypatch.context() as patch:
        patch.chdir(run.dir)
        assert "inside a run's folder" in cli("sync", ".", code=1).stdout
    (run.dir / ".wandb").symlink_to(Path.cwd())
    assert "no part of a run" in sync(code=1)["detail"]
    assert len(server.calls) == before
    (run.dir / ".wandb").unlink()
    sync()
    assert WANDB.read(project).steps("x") == [0]


def test_only_settings_that_are_known_to_be_harmless_name_no_place(server):
    harmless = {**QUICK, "x_extra_http_headers": {"X-Team": "a"}, "insecure_disable_ssl": False}
    assert list(WandbBackend(settings=harmless).places()) == []
    for name, value in {
        "https_proxy": "http://127.0.0.1:1",
        "code_dir": "elsewhere",
        "config_paths": ["elsewhere.yaml"],
        "insecure_disable_ssl": True,
        "x_extra_http_headers": {"X-Forwarded-Host": "elsewhere"},
        "a_setting_of_next_year": 1,
    }.items():
        backend = WandbBackend(settings={name: value})
        assert [backend.is_own_place(place) for place in backend.places()] == [False]
    assert WandbBackend(settings={"base_url": f"{server.url}/"}).is_own_place(server.url)


def test_a_folder_cannot_have_another_runs_checkpoint_deleted(server, project):
    options = {"wandb": {"artifact_name": "shared", "settings": QUICK}}
    with Run(options, project=project, id="victim") as run:
        save(run, "precious")
    with Run(options, project=project, id="edited") as run:
        save(run, "first")
    [cursor] = run.dir.glob("delivery/wandb/*.json")
    cursor.write_text(json.dumps(json.loads(cursor.read_text())).replace("shared:v1", "shared:v0"))
    with Run(options, project=project, id="edited") as run:
        save(run, "second", keep=1)
    assert server._named(project, "shared", "v0")["state"] == "COMMITTED"
