"""What runcast does to the job's process, and that it undoes it."""

import json
import signal
from pathlib import Path

import pytest

import runcast
from runcast import Run
from runcast._store.journal import read_events
from runcast.events import Arguments
from support.processes import only_run, python, script

SNAPSHOTS = """
    import json, os, pickle, signal, sys, threading, time

    def snapshot():
        signal.set_wakeup_fd(wakeup := signal.set_wakeup_fd(-1))
        return {{
            "handlers": [repr(signal.getsignal(number)) for number in signal.valid_signals()],
            "streams": [repr((stream, vars(stream))) for stream in (sys.stdout, sys.stderr)],
            "hooks": repr((sys.exit, sys.excepthook, threading.excepthook, wakeup)),
            "threads": sorted(thread.name for thread in threading.enumerate()),
            "descriptors": sum(map(os.path.exists, range(256))),
            "environment": [dict(os.environ), sys.argv],
        }}

    def changes():
        return sorted(name for name, value in snapshot().items() if value != before[name])

    before = snapshot()
    import runcast
    found = {{"imported": changes()}}
    for _ in range(2):
        run = runcast.Run("tensorboard", delivery="thread", capture={capture})
        run.log_metrics({{"x": 1}})
        found["open"] = changes()
        pickle.dumps(run)
        run.finish()
    runcast.Run([]).finish()
    deadline = time.monotonic() + 20  # Threads that have been told to end take a moment.
    while changes() and time.monotonic() < deadline:
        time.sleep(0.05)
    print(json.dumps({{**found, "finished": changes()}}))
"""


@pytest.mark.parametrize(
    ("capture", "hooked"), [(None, ["handlers", "hooks", "streams"]), ((), [])]
)
def test_a_run_undoes_what_it_installs(capture, hooked):
    found = json.loads(python(script(SNAPSHOTS.format(capture=capture))).stdout)
    assert found == {
        "imported": [],
        "open": sorted(["descriptors", "threads", *hooked]),
        "finished": [],
    }


def test_a_hook_that_was_put_on_top_stays():
    source = """
        import signal, sys, runcast
        run = runcast.Run([])
        run.log_metrics({"x": 1})
        ours, write = sys.exit, sys.stdout.write
        sys.exit = mine = lambda code: ours(code)
        sys.stdout.write = lambda text: write(text.upper())
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        run.finish()
        signal.raise_signal(signal.SIGTERM)
        print("lives", sys.exit is mine)
    """
    assert python(script(source)).stdout == "LIVES TRUE\n"


def test_sigterm_kills_as_usual_after_the_last_run():
    source = """
        import signal, runcast
        first, second = runcast.Run([], id="first"), runcast.Run([], id="second")
        for run in (first, second):
            run.log_metrics({"x": 1})
        first.finish()
        if EARLY:
            second.finish()
        signal.raise_signal(signal.SIGTERM)
    """
    for is_early, status in ((False, "interrupted"), (True, "finished")):
        python(script(source.replace("EARLY", str(is_early))), code=-signal.SIGTERM)
        assert runcast.read("runs/default/second").status == status


JOB = """
    import argparse, runcast
    parser = argparse.ArgumentParser()
    for name in ("train-file", "config", "model-cfg-path", "labels-yaml", "config-out"):
        parser.add_argument(f"--{{name}}")
    args = parser.parse_args()
    with runcast.Run("clearml", delivery="later", {options}) as run:
        print("training")
        run.log_metrics({{"x": 1}})
"""
FILES = {
    "train-file": "people.json",
    "config": "base.json",
    "model-cfg-path": "net.yaml",
    "labels-yaml": "names.yaml",
    "config-out": "used.yaml",
}


def recorded(options):
    for name in FILES.values():
        Path(name).write_text("{}")
    done = python(script(JOB.format(options=options)), *(f"--{k}={v}" for k, v in FILES.items()))
    events = list(read_events(only_run().dir / "journal.bin"))
    return [name for e in events if isinstance(e, Arguments) for name in e.configs], events, done


@pytest.mark.parametrize(
    ("options", "files"),
    [
        ("", ["base.json", "net.yaml"]),
        ("config_files='names.*'", ["base.json", "net.yaml", "names.yaml"]),
        ("capture={'arguments'}", []),
    ],
)
def test_only_a_configuration_is_recorded(options, files):
    found, _, done = recorded(options)
    assert found == files
    assert (f"recorded as configuration: {', '.join(files)}\n" in done.stderr) == bool(files)


def test_with_nothing_captured_the_folder_has_only_what_was_logged():
    _, events, _ = recorded("capture=()")
    assert [type(event).__name__ for event in events] == ["Start", "Scalars", "End"]
    assert "people" not in (only_run().dir / "writer.json").read_text()


@pytest.mark.parametrize("capture", [["consol"], False])
def test_a_wrong_capture_names_the_choices(capture):
    with pytest.raises(ValueError, match="console"):
        Run([], capture=capture)


def test_the_libraries_are_left_as_they_were():
    pytest.importorskip("lightning")
    source = """
        import argparse, gc, json, sys
        import clearml, lightning, tensorboard, visualdl, wandb
        from lightning.pytorch import Trainer, callbacks, loggers

        owners = (
            *(argparse, argparse.ArgumentParser, clearml, clearml.Task, wandb, wandb.Settings),
            *(lightning, Trainer, callbacks.ModelCheckpoint, loggers.WandbLogger, visualdl),
        )

        def snapshot():
            return {
                f"{owner.__name__}.{name}": value
                for owner in owners
                for name, value in vars(owner).items()
                if not isinstance(value, type(sys)) and name != "__annotations__"
            }

        def changes():
            now = snapshot()
            return sorted(name for name in {*now, *before} if now.get(name) is not before.get(name))

        before = snapshot()
        from runcast.callbacks.lightning import RunLogger
        found = {"imported": changes()}
        logger = RunLogger(["clearml", "visualdl", "wandb", "tensorboard"], delivery="process")
        logger.log_metrics({"x": 1})
        found["open"] = changes()
        logger.run.finish()
        del logger
        gc.collect()
        print(json.dumps({**found, "finished": changes()}))
    """
    kinds = ("", "intermixed_", "known_", "known_intermixed_")
    for_agents = [f"ArgumentParser.parse_{kind}args" for kind in kinds]
    held = ["Task.current_task", "Trainer.log_dir", "Trainer.loggers"]
    found = json.loads(python(script(source)).stdout)
    assert found == {"imported": for_agents, "open": for_agents + held, "finished": for_agents}


def test_argparse_is_left_alone_if_no_arguments_are_wanted():
    source = "import argparse, runcast; print(bool(vars(argparse.ArgumentParser.parse_args)))"
    found = [python("-c", source, RUNCAST_ARGUMENTS=value).stdout for value in ("on", "off")]
    assert found == ["True\n", "False\n"]
