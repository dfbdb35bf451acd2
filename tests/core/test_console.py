import sys
from types import SimpleNamespace

import pytest
from tqdm import tqdm

import runcast
from runcast._hooks import console
from runcast._hooks.console import MAX_CHARACTERS, ConsoleCapture
from support.processes import only_run, python, script


def test_it_copies_whole_lines_and_leaves_the_output_alone(capsys):
    capture = ConsoleCapture()
    sys.stdout.write("10%\r100%\npassword=s3cr3t\nhalf")
    assert capture.read() == "100%\npassword=[redacted]"
    sys.stderr.write(" a line")
    assert capture.read(is_last=True) == "half a line"
    assert capsys.readouterr().out == "10%\r100%\npassword=s3cr3t\nhalf"


def test_a_flood_keeps_its_end(capsys):
    capture = ConsoleCapture()
    for number in range(50_000):
        print("line", number)
    text = capture.read(is_last=True)
    assert (text[:6], text[-10:]) == ("[...]\n", "line 49999")
    assert MAX_CHARACTERS - 20 < len(text) < MAX_CHARACTERS + 20


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["\x1b[31mred\x1b[0m \x1b]0;title\x07text\r\n"], "red text"),
        (["step 1\b\b\b\b\b\b", "step 2\n"], "step 2"),
        (["a 0%\nb 0%", "\r\x1b[2K\x1b[1A\x1b[2Ka 5%\nb 5%"], "a 5%\nb 5%"),
        (["\r\x1b[2K\x1b[1A\x1b[2Ka 5%\nb 5%"] * 4, "a 5%\nb 5%"),
    ],
)
def test_what_is_drawn_over_is_left_out(pieces, expected, capsys):
    capture, texts = ConsoleCapture(), []
    for piece in pieces:
        sys.stdout.write(piece)
        texts += [capture.read()] if len(pieces) > 2 else []
    assert "\n".join(filter(None, [*texts, capture.read(is_last=True)])) == expected


def test_nested_progress_bars_become_a_line(capsys):
    capture = ConsoleCapture()
    for _ in tqdm(range(3), desc="epoch", mininterval=0):
        for _ in tqdm(range(20), desc="batch", mininterval=0, leave=False):
            pass
    [line] = capture.read(is_last=True).splitlines()
    assert line.startswith("epoch: 100%")


def test_a_busy_bar_pushes_no_line_out(capsys):
    capture = ConsoleCapture()
    for epoch in range(3):
        for _ in tqdm(range(2000), mininterval=0, miniters=1, leave=False):
            pass
        print("epoch", epoch)
    assert capture.read(is_last=True) == "epoch 0\nepoch 1\nepoch 2"


def test_lines_that_rich_prints_above_its_bar_stay(capsys):
    progress = pytest.importorskip("rich.progress")
    capture, texts = ConsoleCapture(), []
    terminal = progress.Console(force_terminal=True, force_interactive=True)
    with progress.Progress(console=terminal, auto_refresh=False) as bars:
        tasks = [bars.add_task(name, total=4) for name in ("train", "validate")]
        for epoch in range(4):
            print("epoch", epoch)
            bars.update(tasks[0], advance=1, refresh=True)
            texts.append(capture.read())
    lines = "\n".join([*texts, capture.read(is_last=True)]).split("\n")
    assert [line.split()[0] for line in lines if line] == [*["epoch"] * 4, "train", "validate"]


def test_a_job_that_fails_before_it_logs_gets_a_run():
    source = """
        import runcast
        run = runcast.Run([])
        print("loading")
        lines = ["a child", "Traceback (most recent call last):", *["frame"] * 999]
        raise RuntimeError("\\n".join([*lines, "OSError: no data"]))
    """
    python(script(source), code=1)
    data = only_run()
    assert (data.status, data.console[:8]) == ("failed", "loading\n")
    assert data.error.headline == "RuntimeError: OSError: no data"


def test_past_its_limit_only_the_end_is_kept(monkeypatch, capsys):
    monkeypatch.setattr(console, "MAX_IN_ALL", 20)
    capture, texts = ConsoleCapture(), []
    for number in range(20_000):
        print("line", number)
        texts.append(capture.read())
    assert [text[:7] for text in texts if text] == ["line 0", "line 1", "line 2\n"]
    assert "has reached its limit" in texts[2]
    assert capture.read(is_last=True).endswith("line 19999")


def test_every_run_has_it_from_the_moment_that_it_is_built(monkeypatch, capsys):
    print("too early")
    run = runcast.Run([])
    monkeypatch.setenv("RUNCAST_CONSOLE", "off")
    quiet = runcast.Run([])
    print("loading the data")
    for one in (run, quiet):
        one.log_metrics({"x": 1})
        one.finish()
    assert [runcast.read(one.dir).console for one in (run, quiet)] == ["loading the data\n", ""]


def test_a_stream_that_wraps_another_is_copied_once(monkeypatch, capsys):
    capture, inner = ConsoleCapture(), sys.stdout
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=lambda text: inner.write(text)))
    capture.read()
    print("once")
    assert capture.read(is_last=True) == "once"


def test_a_notebook_gives_every_cell():
    jupyter = pytest.importorskip("jupyter_client.manager", reason="it needs ipykernel")
    manager, client = jupyter.start_new_kernel()
    cells = ["import runcast; run = runcast.Run([]); print(1)", "print(2); run.log_hparams({})"]
    try:
        for cell in [*cells, "print(3)", "run.finish()"]:
            assert client.execute_interactive(cell, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert only_run().console == "1\n2\n3\n"
