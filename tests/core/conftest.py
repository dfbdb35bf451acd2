import json
import os
from pathlib import Path

import pytest

from runcast._delivery import registry, resending
from support.processes import TESTS, cli


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Installs `support.plugin` here and for the commands, and runs one for its JSON."""
    info = Path(tmp_path, "site", "plugin-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[runcast.backends]\nfolder = support.plugin:FolderBackend"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(resending, "_LAST_PAUSE", 0.01)
    registry._installed.cache_clear()

    def run(*arguments, code=0, **environ):
        path, waits = f"{TESTS}{os.pathsep}{info.parent}", "_delivery.resending._LAST_PAUSE=0.01"
        done = cli(*arguments, "--json", code=code, PYTHONPATH=path, TEST_WAITS=waits, **environ)
        return json.loads(done.stdout)

    yield run
    registry._installed.cache_clear()
