import json
import os
import socket
import subprocess
import sys
import time

import pytest
import visdom

# Visdom's own command would first download the scripts of its page.
SERVE = """
import sys
from visdom.server.run_server import start_server
start_server(port=int(sys.argv[1]), env_path=sys.argv[2], base_url="", bind_local=True)
"""


class Server:
    """A real Visdom server on loopback, read through Visdom's own client."""

    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.backends = {"visdom": {"server": "127.0.0.1", "port": self.port}}
        self._folder = folder

    def start(self):
        self._process = subprocess.Popen(
            [sys.executable, "-c", SERVE, str(self.port), self._folder]
        )
        deadline = time.monotonic() + 60
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            assert self._process.poll() is None, "the server has exited"
            assert time.monotonic() < deadline, "the server never came up"
            time.sleep(0.05)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def windows(self, run):
        client = visdom.Visdom(
            "http://127.0.0.1", port=self.port, use_incoming_socket=False, raise_exceptions=True
        )
        return json.loads(client.get_window_data(env=f"default_{run.id}"))

    def curve(self, run, key):
        [trace] = self.windows(run)[f"scalar:{key}"]["content"]["data"]
        return list(zip(trace["x"], trace["y"], strict=True))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    os.environ["NO_PROXY"] = "127.0.0.1"
    server = Server(tmp_path_factory.mktemp("visdom"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
