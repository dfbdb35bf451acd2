"""Requests that fail, stores that a folder names, and an SDK that has lost a private name."""

import importlib
import json
import logging
import shutil
import ssl
import subprocess
import sys
import types
from pathlib import Path

import pytest

from runcast import Run, RuncastWarning, download_checkpoint
from runcast.integrations.clearml import ClearMLBackend, _sdk
from runcast.integrations.clearml._models import is_uploaded
from support import trackers
from support.clearml_runs import assert_has_each, log_one_of_each, task_id
from support.clearml_server import ClearMLServer
from support.commands import standing, sync
from support.loopback import HANG
from support.processes import cli, python, script, wait_until
from support.trackers import clearml

pytestmark = pytest.mark.filterwarnings("ignore::runcast.RuncastWarning")

ITEM_CALLS = "models.create|edit_hyper_params|add_or_update_artifacts"


@pytest.fixture
def server(servers, monkeypatch):
    monkeypatch.setattr("runcast._delivery.resending._LAST_PAUSE", 0.0)
    return servers["clearml"]


@pytest.mark.parametrize(
    ("status", "where", "count"),
    [
        *((status, "^/files", 3) for status in (401, 403, 404)),
        *((status, ITEM_CALLS, 3) for status in (400, 401, 403, 503)),
        (404, "add_or_update_model", 1),
        (413, "models.get_all", 1),
        (500, "training_debug_image", 1),
        (403, '"type": "log"', 1),
    ],
)
def test_an_error_that_may_pass_keeps_the_item_and_holds_back_no_other(
    status, where, count, server, project
):
    with server.failing(status, where), Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
    Path("0.ckpt").unlink()
    assert (standing()["waiting"], standing()["given_up"]) == (count, 0)
    seen = trackers.CLEARML.read(project)
    assert (seen.scalars, seen.status) == ({"x": [(0, 0)]}, "completed")

    sync()
    assert clearml.console_of(assert_has_each(project, [0]).native).count("line 0") == 1
    assert list(run.dir.glob("staged/*")) == []


@pytest.mark.parametrize(("status", "where"), [(401, "add_batch"), (403, "auth.login")])
def test_a_proxys_passing_refusal_does_not_end_the_jobs_delivery(status, where, server, project):
    with server.failing(status, where):
        run = Run("clearml", project=project)
        log_one_of_each(run, 0)
        run.flush()
    run.finish()
    assert_has_each(project, [0])


def test_files_that_come_late_take_nothing_from_newer_ones(server, project):
    with Run("clearml", project=project) as run, server.failing(403, "weights 0|words 0"):
        log_one_of_each(run, 0)
        run.flush()
        log_one_of_each(run, 1)
        run.flush()
        assert list(trackers.CLEARML.read(project).model("latest").files) == ["1.ckpt"]
    assert_has_each(project, [0, 1])


def test_only_a_file_that_is_too_large_is_given_up(server, project, monkeypatch):
    Path("large.ckpt").write_bytes(bytes(20_000))
    with monkeypatch.context() as patch:
        patch.setattr(server, "largest_upload", 10_000)
        with Run("clearml", project=project) as run:
            run.log_checkpoint("large.ckpt", 0, ["large"])
            run.log_image("image", [[1]], 0)
    Path("large.ckpt").unlink()
    assert (standing()["waiting"], standing()["given_up"]) == (0, 1)
    sync(code=1)
    sync("--retry")
    assert trackers.CLEARML.read(project).model("large").files == {"large.ckpt": bytes(20_000)}


def test_hyperparameters_that_the_server_cannot_hold_block_nothing(server, project, monkeypatch):
    monkeypatch.setattr("support.clearml_server._LARGEST_DOCUMENT", 50_000)
    with Run("clearml", project=project) as run:
        run.log_hparams({f"h{n}": n for n in range(1000)})
        run.log_metrics({"x": 1}, 0)
    assert "too large" in str(standing()["reasons"])
    assert trackers.CLEARML.read(project).scalars == {"x": [(0, 1)]}


def test_text_that_is_no_unicode_blocks_nothing(server, project):
    with Run("clearml", project=project, name="name \udc80") as run:
        run.log_hparams({"path": "a\udc80"})
        run.log_metrics({"x\udc80": 1, "x": 1}, 0)
    assert standing()["state"] == "delivered"


def test_a_store_that_hangs_is_not_waited_for_with_each_file(server, project, monkeypatch):
    monkeypatch.setattr("clearml.storage.helper._HttpDriver.timeout_total", 1)
    monkeypatch.setattr("runcast.integrations.clearml._stores._PATIENCE_SECONDS", 1.0)
    with Run("clearml", project=project) as run, server.failing(HANG, "^/files"):
        before = server.failed_requests
        for step in range(30):
            run.log_image("image", [[step, 1]], step)
        run.flush()
        run.log_metrics({"x": 1}, 30)
        run.flush()
        assert server.failed_requests - before <= 4
        assert any(event["metric"] == "x" for event in server.events[task_id()].values())
    assert len(trackers.CLEARML.read(project).images["image"]) == 30


def test_files_that_hang_hold_back_no_other(server, project, monkeypatch):
    monkeypatch.setattr("clearml.storage.helper._HttpDriver.timeout_total", 1)
    monkeypatch.setattr("runcast.integrations.clearml._stores._PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr("runcast._delivery.resending._FIRST_PAUSE", 0.0)
    with Run("clearml", project=project) as run, server.failing(HANG, "hangs"):
        for step, text in enumerate(["hangs 1", "hangs 2", "passes"]):
            run.log_text("text", text, step)
        wait_until(lambda: b"passes" in list(server.files.values()), 30)
    assert len(trackers.CLEARML.read(project).texts["text"]) == 3


def test_console_lines_that_arrived_before_a_kill_are_not_sent_again(server, project):
    with Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
    [cursor] = run.dir.glob("delivery/clearml/*.json")
    cursor.write_text(json.dumps({**json.loads(cursor.read_text()), "position": 0}))
    sync()
    assert clearml.console_of(assert_has_each(project, [0]).native).count("line 0") == 1


def test_keep_deletes_nothing_for_a_checkpoint_whose_bytes_are_gone(server, project):
    with Run("clearml", project=project, delivery="later") as run:
        for step in range(2):
            Path("model.ckpt").write_text(str(step))
            run.log_checkpoint("model.ckpt", step, keep=1)
            Path("model.ckpt").unlink()
    for copy in filter(Path.is_file, run.dir.glob("staged/**/*")):
        if copy.read_text() == "1":
            copy.unlink()
    sync(code=1)
    assert {"model.ckpt": b"0"} in [model.files for model in trackers.CLEARML.read(project).models]


def test_keep_never_deletes_a_file_that_a_checkpoint_only_refers_to():
    assert is_uploaded("s3://b/p/r.task/models/id/m.ckpt", "task", "id")
    for uri in ("file:///home/models/id/m.ckpt", "file:///r.task/models/id/../../../m.ckpt"):
        assert not is_uploaded(uri, "task", "id")


class TlsServer(ClearMLServer):
    def start(self):
        super().start()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("cert.pem", "key.pem")
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    @property
    def url(self):
        return super().url.replace("http:", "https:")


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes a certificate with openssl")
def test_an_untrusted_certificate_gives_one_message_that_names_the_setting(project, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # These would win over the setting.
        monkeypatch.delenv(name, raising=False)
    source = f"""
        import runcast
        with runcast.Run("clearml", project="{project}") as run:
            run.log_image("image", [[1]], 0)
    """
    server = TlsServer()
    try:
        lines = python(script(source), **server.environ).stderr.splitlines()
        [message] = [line for line in lines if "Warning" in line]
        assert "CLEARML_API_HOST_VERIFY_CERT" in message
        assert "etrying" not in str(lines)
        cli("sync", **server.environ, CLEARML_API_HOST_VERIFY_CERT=Path("cert.pem").absolute())
        assert len(server.files) == 1
    finally:
        server.stop()


def test_a_store_that_only_the_folder_names_gets_nothing(server, project, monkeypatch, tmp_path):
    with Run({"clearml": {"output_uri": tmp_path / "store"}}, delivery="later") as run:
        log_one_of_each(run, 0)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
    assert "--allow" in sync(code=1)["detail"]
    assert not Path("store").exists()
    monkeypatch.setenv("CLEARML_DEFAULT_OUTPUT_URI", str(tmp_path / "store"))
    sync()
    assert [path.read_text() for path in Path("store").rglob("*.ckpt")] == ["weights 0"]


def test_the_stores_that_the_users_settings_name_are_their_own(server, monkeypatch):
    from clearml.config import ConfigWrapper
    from clearml.utilities.pyhocon import ConfigFactory

    settings = """sdk {
        development.default_output_uri: "file:///data/models"
        aws.s3 { key: "for all", credentials: [{bucket: "mine"}, {host: "minio.test:9000"}] }
        google.storage.credentials: [{bucket: "mine", subdir: "sub"}]
        azure.storage.containers: [{account_name: "me", container_name: "box"}]
    }"""
    monkeypatch.setattr(ConfigWrapper, "_config", ConfigFactory.parse_string(settings))
    files = f"{server.url}/files"
    own = [files, f"{files}/sub", "/data/models/a", "s3://mine/a", "s3://minio.test:9000/any"]
    own += ["gs://mine/sub/a", "azure://me.blob.core.windows.net/box/a"]
    foreign = [f"{files}2", f"{files}/%2e%2e/a", "/data/models/../a", "/data/models2", "/data"]
    foreign += ["s3://mine2", "s3://theirs", "s3://minio.test:9000@other.test:1/a", "gs://mine/a"]
    assert list(filter(ClearMLBackend().is_own_place, own + foreign)) == own


def remove(name, patch):
    """As a release that renames it: the SDK's own code still finds what its modules define."""
    module = importlib.import_module(name.module)
    if "." in name.path:
        owner, attribute = name.path.split(".")
        for cls in getattr(module, owner).__mro__:
            if attribute in vars(cls):
                patch.delattr(cls, attribute)
        return

    def find(asked):
        if asked == name.path and not sys._getframe(1).f_globals["__name__"].startswith("clearml"):
            raise AttributeError(asked)
        return getattr(module, asked)

    changed = types.ModuleType(name.module)
    changed.__getattr__ = find
    patch.setitem(sys.modules, name.module, changed)


@pytest.mark.parametrize("name", _sdk.PRIVATE_NAMES, ids=lambda name: name.path)
@pytest.mark.parametrize("tracker", [trackers.CLEARML, trackers.CLEARML_OFFLINE], ids=str)
def test_a_private_name_that_is_gone_costs_one_feature(name, tracker, project, monkeypatch):
    with monkeypatch.context() as patch:
        remove(name, patch)
        with pytest.warns(RuncastWarning) as caught, Run(tracker.backends, project=project) as run:  # noqa: PT031
            for step in range(2):
                Path("model.ckpt").write_text(str(step))
                run.log_checkpoint("model.ckpt", step, keep=1)
            run.log_image("image", [[1]], 0)
        Path("model.ckpt").unlink()
        assert download_checkpoint(run.dir).read_text() == "1"
    messages = [str(w.message) for w in caught if w.category is RuncastWarning]
    assert [name.loss in message for message in messages] == [True], messages
    seen = tracker.read(project)
    assert (len(seen.images), [m.files for m in seen.models]) == (1, [{"model.ckpt": b"1"}])


def test_uploads_leave_the_sdk_as_it_was(server, project):
    from clearml.storage.callbacks import UploadProgressReport

    with Run("clearml", project=project) as run:
        log_one_of_each(run, 0)
    assert UploadProgressReport._report.__module__.startswith("clearml.")
    assert logging.getLogger("clearml.storage").filters == []


def test_a_value_that_the_server_refuses_holds_back_no_later_one(server, project):
    with server.failing(413, "poison"), Run("clearml", project=project, delivery="later") as run:
        run.log_hparams({"data": {"ids": "poison"}})
        run.log_hparams({"data": {"name": "digits"}})
        run.finish()
        sync(code=1)
    assert trackers.CLEARML.read(project).hparams == {"data/name": "digits"}
