import warnings

import pytest

from runcast import RuncastWarning
from runcast.integrations.wandb import _service
from support.wandb_runs import PACKAGE
from support.wandb_server import WandbServer


@pytest.fixture
def server(servers, monkeypatch):
    """W&B's stand-in, with short waits for it."""
    monkeypatch.setattr(f"{PACKAGE}._confirmation._FIRST_PAUSE", 0.05)
    monkeypatch.setattr(f"{PACKAGE}._confirmation._JOB_PATIENCE", 0.2)
    monkeypatch.setattr("runcast._delivery.resending._LAST_PAUSE", 0.05)
    monkeypatch.setattr(f"{PACKAGE}._confirmation._SYNC_PATIENCE", 0.2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuncastWarning)
        yield servers["wandb"]


@pytest.fixture
def other_server(server):
    yield (other := WandbServer())
    other.stop()
    _service.prepare_login(_service.own_settings())  # For a later test's own `wandb.init`.
