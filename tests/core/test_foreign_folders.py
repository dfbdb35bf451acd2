"""A run's folder is data, not authority."""

import json
import os
import shutil
from pathlib import Path

import pytest

from runcast import Run, RuncastError, download_checkpoint
from runcast.backend import for_shell
from support.plugin import stored
from support.processes import cli

pytestmark = pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")


def log(backends, **options):
    Path("model").write_text("weights")
    with Run(backends, **{"delivery": "later", **options}) as run:
        run.log_checkpoint("model", 1)
        run.log_image("image", [[1]], 2)
    Path("model").unlink()
    return run


@pytest.fixture
def colleagues_run(command, monkeypatch, tmp_path):
    def make(store):
        with monkeypatch.context() as theirs:
            theirs.setenv("HOME", str(tmp_path / "their home"))
            return log({"folder": {"store": store}})

    return make


@pytest.mark.parametrize(
    ("flags", "environ"), [(["--allow=a store"], {}), ([], {"RUNCAST_ALLOW": "other 'a store'"})]
)
def test_a_place_that_only_the_folder_names_needs_leave(flags, environ, colleagues_run, command):
    colleagues_run("a store")
    [outcome] = command("sync", "--allow=another", code=1)
    assert f"--allow={for_shell('a store')}, or name it in RUNCAST_ALLOW" in outcome["detail"]
    assert not Path("a store").exists()

    command("sync", *flags, **environ)
    assert list(stored("a store")) == ["1", "2"]
    command("sync")  # Nothing is left to send, so nothing is asked.


def test_a_download_asks_too(colleagues_run):
    run = colleagues_run("their store")
    shutil.rmtree(run.dir / "staged")
    with pytest.raises(RuncastError, match="asks for 'their store'"):
        download_checkpoint(run.dir)


def test_a_place_of_my_own_job_or_settings_keeps_working(colleagues_run, command):
    colleagues_run("configured")
    log({"folder": {"store": "my store"}})
    command("sync")
    assert list(stored("configured")) == list(stored("my store")) == ["1", "2"]


@pytest.mark.parametrize(
    "pattern",
    [
        "staged",
        "staged/*",
        "staged/*/*",
        "media",
        "media/*",
        "tensorboard",
        "tensorboard/*",
        "delivery",
    ],
)
def test_nothing_follows_a_link_out_of_the_folder(pattern, command):
    run = log(["folder", "tensorboard"])
    if pattern.startswith(("tensorboard", "delivery")):
        command("sync", "--to=tensorboard")
        shutil.rmtree(run.dir / "delivery/tensorboard")
    [inside] = run.dir.glob(pattern)
    Path("outside").mkdir()
    inside.symlink_to(inside.rename("outside/target").absolute())

    def outside():
        return {p: p.is_file() and p.read_bytes() for p in Path("outside").rglob("*")}

    before = outside()
    outcomes = {outcome["tracker"]: outcome["result"] for outcome in command("sync", code=1)}
    assert outcomes["folder" if pattern.startswith("staged") else "tensorboard"] == "failed"
    assert outside() == before
    assert not pattern.startswith("staged") or "1" not in stored()


@pytest.mark.parametrize(
    ("file", "field", "value"),
    [
        *(("run.json", field, 7) for field in ("id", "project", "name", "group", "tags", "uid")),
        ("run.json", "group", ["a"]),
        ("run.json", "tags", [{}]),
        ("run.json", "format", "1"),
    ],
)
def test_one_damaged_manifest_costs_only_its_run(file, field, value):
    good, bad = log([]), log([])
    (bad.dir / file).write_text(
        json.dumps({**json.loads((bad.dir / file).read_text()), field: value})
    )
    done = cli("ls", code=1)
    assert (good.id in done.stdout, f"{bad.dir / file} is damaged" in done.stderr) == (True, True)


@pytest.mark.parametrize("value", ["text", None, [1]])
def test_a_damaged_summary_or_cursor_is_only_not_used(value):
    run = log("tensorboard", delivery="thread")
    for path in (run.dir / "writer.json", *run.dir.glob("delivery/*/*.json")):
        path.write_text(json.dumps({**json.loads(path.read_text()), "position": value}))
    assert "finished | 2    | tensorboard lacks 100%" in cli("ls").stdout


def test_sync_writes_nothing_in_a_folder_that_is_delivered():
    """So it succeeds in another user's, which it may only read."""
    run = log("tensorboard", delivery="thread")
    lock = run.dir / "delivery/tensorboard/lock"
    lock.unlink()
    os.mkdir(lock)  # Unlike a permission, this keeps root from opening it too.
    assert "unchanged" in cli("sync").stdout
