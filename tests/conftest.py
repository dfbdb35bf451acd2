import gc
import os
import shutil
import signal
import tempfile
import uuid

import pytest
from hypothesis import settings

from support import clearml_agent, trackers
from support.clearml_server import ClearMLServer
from support.wandb_server import WandbServer

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")

_INHERITED = (
    *("CLEARML_", "TRAINS_", "WANDB_", "RUNCAST_", "XDG_"),
    *("SLURM_", "OMPI_", "PMI", "PADDLE_"),
)
_SLOWEST = {
    "test_ray",
    "test_launchers",
    "test_edits",
    "test_resume",
    "test_outages",
    "test_crashes",
}
# These mostly wait for outside programs: launchers, agents and sweeps.
_OUTSIDE = (
    *("agent/*", "setups/*", "sweeps/test_agents.py", "sweeps/test_optuna.py", "test_examples.py"),
    *("delivery/test_stopping.py", "lightning/test_launchers.py", "paddle/test_*jobs.py"),
)


def pytest_addoption(parser):
    parser.addoption(
        "--live", action="store_true", help="use the servers that the environment names"
    )
    parser.addoption("--delivery", default="auto", help="for the tests that are not about it")


def pytest_configure(config):
    """The SDKs read their variables once, so these are set before any test imports one."""
    gc.set_threshold(100_000)  # See sitecustomize.py.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As a script's background job has it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.servers = {"clearml": ClearMLServer(), "wandb": WandbServer()}
    wandb_server = config.servers["wandb"]
    if not config.getoption("live"):
        for name in [name for name in os.environ if name.startswith(_INHERITED)]:
            del os.environ[name]
        home = tempfile.mkdtemp(prefix="runcast-home-")
        config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
        os.environ.update(config.servers["clearml"].environ, **wandb_server.environ, HOME=home)
    os.environ.update(
        WANDB_ERROR_REPORTING="false",
        WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL="1",
        WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL=wandb_server.url,
        RUNCAST_DELIVERY=config.getoption("delivery"),
        NO_PROXY="127.0.0.1,localhost",
        OMP_NUM_THREADS="1",
        MPLBACKEND="agg",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the workers end together."""
    for item in items:
        if any(item.path.match(f"tests/{pattern}") for pattern in _OUTSIDE):
            item.add_marker("outside")
    items.sort(key=lambda item: item.path.stem not in _SLOWEST)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    gc.collect(1)  # A run that a test left open ends with that test.


@pytest.fixture
def default_delivery(monkeypatch):
    """As users have it, whose programs have not imported an SDK as the tests' process has."""
    monkeypatch.delenv("RUNCAST_DELIVERY")
    for name in ("wandb.WandbBackend", "clearml.ClearMLBackend"):
        monkeypatch.setattr(f"runcast.integrations.{name}.works_in_another_process", lambda _: True)


@pytest.fixture
def in_threads(monkeypatch):
    """For a test of what an SDK does inside the job's own process."""
    monkeypatch.setenv("RUNCAST_DELIVERY", "thread")


@pytest.fixture
def servers(request):
    """The stand-ins, by the name of their tracker."""
    return request.config.servers


@pytest.fixture
def project():
    """A project that no other test uses."""
    return f"runcast-test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=trackers.ALL, ids=str)
def tracker(request):
    """Each backend in each of its modes."""
    if request.config.getoption("live") and not request.param.is_set_up():
        pytest.skip(f"the environment names no server for {request.param}")
    return request.param


@pytest.fixture(scope="module")
def agent(request):
    """A ClearML agent that serves a queue of its own."""
    if not request.config.getoption("live"):
        serving = clearml_agent.stand_in_agent(request.config.servers["clearml"])
    elif clearml_agent.VARIABLE in os.environ and trackers.CLEARML.is_set_up():
        serving = clearml_agent.real_agent()
    else:
        pytest.skip(f"{clearml_agent.VARIABLE} names no Python that has clearml-agent")
    with serving as agent:
        yield agent
