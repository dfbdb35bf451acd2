"""With `--live` these run against a real ClearML server, and a real agent if one is named."""

import os

import pytest

from support import clearml_agent, trackers


@pytest.fixture(autouse=True)
def has_server(request):
    if request.config.getoption("live") and not trackers.CLEARML.is_set_up():
        pytest.skip("the environment names no ClearML server")


@pytest.fixture(scope="module")
def agent(request):
    if not request.config.getoption("live"):
        serving = clearml_agent.stand_in_agent(request.config.servers["clearml"])
    elif clearml_agent.VARIABLE in os.environ and trackers.CLEARML.is_set_up():
        serving = clearml_agent.real_agent()
    else:
        pytest.skip(f"{clearml_agent.VARIABLE} names no Python that has clearml-agent")
    with serving as agent:
        yield agent
