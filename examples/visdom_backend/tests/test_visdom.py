import ast
import base64
import io
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import runcast_visdom

from runcast import Run, RuncastWarning

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 3), dtype=np.uint8)


def picture(source):
    return PIL.Image.open(io.BytesIO(base64.b64decode(re.search(r"base64,([^\"]+)", source)[1])))


def test_a_file_chooses_it_and_everything_arrives(server):
    Path("run.json").write_text(json.dumps({"backends": server.backends}))
    with Run.from_config("run.json") as run:
        run.log_hparams({"lr": 0.5})
        for step in range(3):
            run.log_metrics({"train/loss": 1 / 2**step, "损失": step}, step)
            run.log_text("notes", f"<b>{step}</b>", step)
            run.flush()
        run.log_image("samples", PIXELS, 2, caption="noise")

    assert server.curve(run, "train/loss") == [(0, 1), (1, 0.5), (2, 0.25)]
    assert server.curve(run, "损失") == [(0, 0), (1, 1), (2, 2)]
    windows = server.windows(run)
    assert re.findall(r"&lt;b&gt;(\d)", windows["text:notes"]["content"]) == ["0", "1", "2"]
    assert "&quot;lr&quot;: 0.5" in windows["hparams"]["content"]
    assert windows["status"]["content"] == "finished"
    [image] = windows["image:samples"]["content"]
    assert image["caption"] == "step 2: noise"
    np.testing.assert_array_equal(picture(image["src"]), PIXELS)


def test_other_kinds_take_their_nearest_form(server):
    def log():
        with run:
            run.log_histogram("weights", np.arange(100), 1)
            run.log_video("clip", np.stack([PIXELS, 255 - PIXELS]), 1, layout="THWC")
            run.log_checkpoint("model.bin", 1)

    Path("model.bin").write_bytes(b"weights")
    run = Run(server.backends)
    with pytest.warns(RuncastWarning, match="keeps no files"):
        log()
    windows = server.windows(run)
    assert picture(windows["image:weights"]["content"][0]["src"]).format == "PNG"
    assert picture(windows["video:clip"]["content"]).n_frames == 2
    assert "model.bin" in windows["files"]["content"]


def test_values_that_are_not_finite_stop_nothing(server):
    with Run(server.backends) as run:
        for step, value in enumerate([math.nan, 1, math.inf, 3]):
            run.log_metrics({"x": value}, step)
            run.flush()
    assert [point for point in server.curve(run, "x") if point[1] is not None] == [(1, 1), (3, 3)]


def test_a_resume_leaves_one_clean_curve(server):
    with Run(server.backends) as run:
        for step in range(5):
            run.log_metrics({"x": 0}, step)
    with Run(server.backends, id=run.id) as run:
        run.rewind(2)
        run.log_metrics({"x": 1}, 3)
    assert server.curve(run, "x") == [(0, 0), (1, 0), (2, 0), (3, 1)]


def test_a_killed_server_loses_and_doubles_nothing(server):
    run = Run(server.backends)
    run.log_metrics({"x": 0}, 0)
    run.flush()
    server.kill()
    run.log_metrics({"x": 1}, 1)
    with pytest.warns(RuncastWarning, match="The run is kept in"):
        run.flush()
    server.start()
    run.finish()
    assert server.curve(run, "x") == [(0, 0), (1, 1)]


@pytest.mark.parametrize("delivery", ["process", "later"])
def test_another_process_can_deliver(server, delivery):
    with Run(server.backends, delivery=delivery) as run:
        run.log_metrics({"x": 7}, 1)
    if delivery == "later":
        subprocess.run([sys.executable, "-m", "runcast", "sync", run.dir], check=True)
    assert server.curve(run, "x") == [(1, 7)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prot": 1}, "Did you mean 'port'"),
        ({"port": "high"}, "whole number"),
        ({"server": "http://127.0.0.1:8097"}, "only a host"),
    ],
)
def test_a_wrong_option_is_named_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        Run({"visdom": options})


def test_it_needs_only_the_public_interface():
    nodes = ast.walk(ast.parse(Path(runcast_visdom.__file__).read_text()))
    imports = [ast.unparse(n) for n in nodes if isinstance(n, (ast.Import, ast.ImportFrom))]
    assert [line for line in imports if "runcast" in line] == [
        "from runcast import events",
        "from runcast.backend import Backend, Context",
    ]
