"""With `--live` these run against a real ClearML server, and a real agent if one is named."""

import pytest

from support import trackers


@pytest.fixture(autouse=True)
def has_server(request):
    if request.config.getoption("live") and not trackers.CLEARML.is_set_up():
        pytest.skip("the environment names no ClearML server")
