"""A run's copy in an fsspec store. tests/setups/test_s3.py has a real S3 API, and kills."""

import json
import random
import shutil
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
from click.testing import CliRunner

import runcast
from runcast import Run, RuncastError, RuncastWarning, RunInUseError
from runcast._cli import main
from runcast._mirror import copies, layout, pieces
from runcast._mirror.place import Place
from runcast._run import session
from runcast._store import writer
from runcast.adapter import Adapter
from runcast.events import Console
from support import trackers
from support.commands import command


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNCAST_MIRROR", url := f"memory://{uuid.uuid4().hex}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return url


@pytest.fixture
def traffic(monkeypatch):
    """The sizes of what is read and written of journals."""
    sizes, read, write = {"read": [], "written": []}, Place.read, Place.write

    def note(kind, place, content):
        sizes[kind] += [len(content)] * ("/journal/" in place.path)
        return content

    monkeypatch.setattr(Place, "read", lambda p, *span: note("read", p, read(p, *span)))
    monkeypatch.setattr(Place, "write", lambda p, data: write(p, note("written", p, data)))
    return sizes


def train(disk, steps, backends=(), status="finished", **options):
    run = Run(backends, **{"id": "job", "dir": disk, **options})
    for step in steps:
        run.log_metrics({"loss": step}, step)
    run.finish(status)
    return run


def steps_of(place):
    return [step for step, _ in runcast.read(place).metrics["loss"]]


def test_a_resume_by_id_takes_the_history_and_fills_the_viewers(mirror):
    with Run("tensorboard", id="job", name="mine", dir="first") as run:
        run.log_hparams({"lr": 1})
        run.log_metrics({"loss": 0}, 0)
        run.log_image("image", [[1]], 0)
    run = Run("tensorboard", id="job", dir="second")
    assert run.last_step == 0
    run.log_metrics({"loss": 1}, 1)
    run.finish()

    seen = trackers.TENSORBOARD.read("default", "second")
    assert (seen.steps("loss"), list(seen.images), seen.hparams) == ([0, 1], ["image"], {"lr": 1})
    data = runcast.read(f"{mirror}/default/job")
    assert (data.name, data.status, len(data.metrics["loss"])) == ("mine", "finished", 2)
    assert data.images["image"][0][1].read_bytes().startswith(b"\x89PNG")


def test_a_job_that_comes_back_to_its_first_disk_takes_what_the_second_has_added(mirror):
    for step, disk in enumerate(["first", "second", "first"]):
        train(disk, [step])
    assert steps_of("first/default/job") == steps_of(f"{mirror}/default/job") == [0, 1, 2]
    assert len(runcast.read_runs(mirror)) == 1


@pytest.mark.parametrize("by", ["point", "bookmark"])
@pytest.mark.parametrize("status", ["interrupted", "finished"])
def test_a_checkpoint_finds_its_run_there_and_forks_a_finished_one(mirror, status, by):
    first = Adapter([], dir="first")
    for step in range(4):
        first.run.log_metrics({"loss": step}, step)
        if step == 1:
            point = first.resume_point(step)
            first.add_bookmark("weights", step)
    first.close(status)
    shutil.rmtree("first")

    with Adapter([], dir="second") as second:
        point = point if by == "point" else second.find_resume_point("weights")
        second.continue_run(point)
        second.rewind_to(point)
        second.run.log_metrics({"loss": 9}, 2)
    curves = {run.id: run.metrics["loss"] for run in runcast.read_runs(mirror)}
    assert curves.pop(second.run.id) == [(0, 0), (1, 1), (2, 9)]
    assert curves == ({first.run.id: list(enumerate(range(4)))} if status == "finished" else {})


def test_a_run_that_is_live_elsewhere_is_refused_by_its_id_and_forked_by_its_checkpoint(
    mirror, monkeypatch
):
    monkeypatch.setattr(copies, "QUIET_SECONDS", 3)
    monkeypatch.setattr("runcast._delivery.mirroring.Mirror.flush_seconds", 0.1)
    monkeypatch.setattr(session, "TIMER_SECONDS", 0.1)
    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0)
    with Adapter([], dir="first") as live:
        live.run.log_metrics({"loss": 0}, 0)
        point = live.resume_point(0)
        live.run.flush()
        assert command("ls", mirror)[0]["status"] == "running"
        second = Run([], id=live.run.id, dir="second")
        for step in (1, 2):  # A program may catch the first refusal, and go on.
            with pytest.raises(RunInUseError, match="Another job is writing"):
                second.log_metrics({"loss": step}, step)
        with Adapter([], dir="second") as branch:
            branch.continue_run({**point, "dir": "gone"})
            branch.run.log_metrics({"loss": 1}, 1)
    assert runcast.read(branch.run.dir).parent.id == live.run.id
    assert steps_of(f"{mirror}/default/{live.run.id}") == [0]


def test_a_job_that_wakes_after_it_was_replaced_damages_nothing(mirror, monkeypatch):
    monkeypatch.setattr(copies, "QUIET_SECONDS", 0)
    old = Run([], id="job", dir="first")
    old.log_metrics({"loss": 0}, 0)
    old.flush()
    with monkeypatch.context() as asleep:
        asleep.setattr("runcast._delivery.mirroring.Mirror.flush", lambda _: None)
        train("second", [1, 2])
    old.log_metrics({"loss": 7}, 7)
    with pytest.warns(RuncastWarning, match="this job's copy goes to .*job~2"):
        old.finish()
    train("third", [3])
    assert steps_of(f"{mirror}/default/job") == [0, 1, 2, 3]
    assert steps_of(f"{mirror}/default/job~2") == [0, 7]


def test_a_mirror_that_does_not_answer_at_the_resume_keeps_its_history(mirror, monkeypatch):
    train("first", [0])
    with monkeypatch.context() as outage:
        outage.setattr(copies, "find_later_history", lambda *_: open("/no/answer"))  # noqa: SIM115
        with pytest.warns(RuncastWarning) as warned:
            train("second", [1])
    assert "Cannot read run job from" in str(warned.pop(RuncastWarning).message)
    assert [run.metrics["loss"] for run in runcast.read_runs(mirror)] == [[(0, 0)], [(1, 1)]]


def test_a_late_tag_reaches_the_mirror_and_verify_repairs_it(mirror):
    run = train("runs", [0])
    command("tag", run.dir, "late")
    assert command("ls", mirror)[0]["tags"] == ["late"]

    fsspec.filesystem("memory").rm(f"{mirror}/default/job/journal", recursive=True)
    with pytest.raises(RuncastError, match="Cannot read"):
        steps_of(f"{mirror}/default/job")
    assert command("sync", "--verify")[0]["differences"]
    assert steps_of(f"{mirror}/default/job") == [0]


def test_the_bytes_sent_grow_in_step_with_the_journal(mirror, traffic):
    journal, sent, generator = Path("journal"), [], random.Random(0)
    for _ in range(5000):
        with journal.open("ab") as file:
            file.write(generator.randbytes(generator.choice([60, 300, 5000])))
        size = journal.stat().st_size
        sent = pieces.extended(sent, journal, size, Place.of(mirror), "job", is_last=False)
        assert len(sent) < 150
    assert sum(traffic["written"]) < 4 * size
    store = Place.of(mirror) / "journal"
    assert b"".join((store / p.name).read(0, p.size) for p in sent) == journal.read_bytes()


def test_listing_and_ranking_read_no_journal_through(mirror, traffic):
    size = train("runs", range(100_000)).dir.joinpath("journal.bin").stat().st_size
    [row] = command("ls", mirror)
    assert copies.cached_runs(mirror)[0][0].glance[1:] == ("loss", 99_999)
    assert (row["status"], row["last_step"], traffic["read"]) == ("finished", 99_999, [])
    assert command("ls", mirror, "--best", "loss", "--mode", "max")[0]["value"] == 99_999
    [data] = runcast.read_runs(mirror)
    assert data.last_values == {"loss": 99_999}
    assert sum(traffic["read"]) < size / 50
    assert len(data.metrics["loss"]) == 100_000


def test_show_logs_and_fork_take_a_url(mirror):
    with Run([], id="job", dir="node") as run:
        run.log_metrics({"loss": 0}, 0)
        run.log_image("image", [[1]], 0)
        print("hello")
        run.log_metrics({"loss": 1}, 1)
    shutil.rmtree("node")
    url = f"{mirror}/default/job"
    assert command("show", url)["dir"] == url
    assert "hello" in CliRunner().invoke(main, ["logs", url]).stdout
    copy = runcast.read(command("fork", url, "--step", 0)["dir"])
    assert (copy.dir.parent, copy.images["image"][0][1].exists()) == (
        Path("runs/default").absolute(),
        True,
    )
    for given in (url, "job"):
        assert steps_of(train("runs", [5], id=None, fork_from=given).dir) == [0, 1, 5]
    assert "Only ls, show" in CliRunner().invoke(main, ["rm", url]).output


def test_a_name_works_in_a_url_wherever_the_id_does(mirror):
    for id, name in (("a", "base"), ("b", "wide"), ("c", "wide"), ("d", "a")):
        train("node", [0], id=id, name=name)
    for word in ("base", "base/", "a"):
        assert command("show", f"{mirror}/default/{word}")["id"] == "a"
    assert [run["id"] for run in command("ls", f"{mirror}/default/base")] == ["a"]
    for word, said in (("wide", f"{mirror}/default/c"), ("deep", "There is no run")):
        result = CliRunner().invoke(main, ["show", f"{mirror}/default/{word}"])
        assert (result.exit_code, said in result.output) == (1, True)


@pytest.mark.parametrize("fails", ["head-", "/journal/"])
def test_following_the_logs_outlasts_an_outage(mirror, monkeypatch, fails):
    run, read, refused = Run([], id="job", dir="node"), Place.read, []

    def read_but_twice(place, *span):
        if fails in place.path and len(refused) < 2:
            refused.append(place)
            raise ConnectionError("the store is down")
        return read(place, *span)

    def go_on(seconds):
        if runcast.read(run.dir).status == "running":
            run._state.record(Console(0, "second"))
            run.finish()
            monkeypatch.setattr(Place, "read", read_but_twice)

    run._state.record(Console(0, "first"))
    run.flush()
    monkeypatch.setattr(sys.modules["runcast._cli.show"], "time", SimpleNamespace(sleep=go_on))
    result = CliRunner().invoke(main, ["logs", "-f", f"{mirror}/default/job"])
    assert (result.exit_code, result.stdout.split()[:2]) == (0, ["first", "second"])
    assert (len(refused), result.stderr.count("Trying again")) == (2, 1)


def test_a_mirror_is_someone_elses_folder(mirror, monkeypatch, tmp_path):
    train("node", [0], {"tensorboard": {"log_dir": "memory://theirs"}})
    store = fsspec.filesystem("memory")
    [path] = store.glob(f"{mirror}/default/job/head-*")
    head = json.loads(store.cat(path))
    head["cursors"] = {"../../../../../../../out.json": {"position": 1}}
    store.pipe(path, json.dumps(head).encode())
    store.pipe(f"{mirror}/default/job/media/../../../../../../../out.png", b"x")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    [outcome] = command("sync", mirror, code=1)
    assert "memory://theirs" in outcome["detail"]
    assert not list(tmp_path.parent.rglob("out.[jp]*"))


def test_a_torn_head_gives_way_to_the_one_before_and_a_damaged_piece_is_refused(mirror):
    train("node", [0])
    store, url = fsspec.filesystem("memory"), f"{mirror}/default/job"
    store.pipe(f"{url}/{layout.head_name('head-900', 'job')}", b'{"format": 1, "ru')
    assert steps_of(url) == [0]
    [piece] = store.ls(f"{url}/journal", detail=False)
    store.pipe(piece, store.cat(piece)[::-1])
    with pytest.warns(RuncastWarning) as warned:
        train("second", [1])
    assert "is damaged" in str(warned.pop(RuncastWarning).message)


def test_a_mirror_must_be_a_url_and_an_empty_one_switches_it_off(mirror):
    with pytest.raises(ValueError, match="file:///mnt/runs"):
        Run([], mirror="/mnt/runs")
    train("runs", [0], mirror="")
    assert runcast.read_runs(mirror) == []


def test_a_fork_that_is_started_again_elsewhere_goes_on(mirror):
    train("first", [0, 1])
    for step, disk in [(2, "second"), (3, "third")]:
        train(disk, [step], id="branch", fork_from="job")
    assert steps_of(f"{mirror}/default/branch") == [0, 1, 2, 3]
