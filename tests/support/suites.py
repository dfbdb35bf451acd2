"""Runs one of Paddle's suites under `runcast exec`, and compares the trackers with its output."""

import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import runcast
from runcast._store.journal import read_events
from runcast.events import Image
from support import trackers
from support.clearml_runs import commit_all, edited_clone
from support.processes import TESTS, free_port, only_run, python

PROGRAMS = TESTS / "suites" / "programs"


def command(project, *words, flags=()):
    options = ("--to=clearml", "--to=visualdl", f"--project={project}", *flags)
    return ("-m", "runcast", "exec", *options, "--", *words)


def run(project, *words, flags=(), code=0, warns=None, **environ):
    """What it printed, which must hold no warning of runcast's but the one that `warns` has."""
    done = python(*command(project, *words, flags=flags), code=code, **environ)
    printed = done.stdout + done.stderr
    warnings = re.findall("RuncastWarning: .*", printed)
    assert len(warnings) == bool(warns), printed
    assert all(warns in warning for warning in warnings), printed
    assert "was captured" not in printed, printed
    return printed


def run_edited_clone(agent, project, words, edits):
    """Run a program of the working directory, then its edited clone. Returns what that reported."""
    commit_all()
    run(project, *words)
    clone = edited_clone(trackers.CLEARML.read(project).native, edits)
    printed = agent.run(clone.id)
    assert "RuncastWarning" not in printed, printed
    clone.reload()
    return trackers.clearml.read(clone)


def launcher():
    words = ("-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
    return (*words, f"--master=127.0.0.1:{free_port()}")


def read(project):
    """The only ClearML task, whose curves must be VisualDL's too and have each point once."""
    seen, other = trackers.CLEARML.read(project), trackers.VISUALDL.read(project)
    assert other.scalars.keys() == seen.scalars.keys() == only_run(project).metrics.keys()
    for key, points in only_run(project).metrics.items():
        assert seen.steps(key) == other.steps(key) == [step for step, _ in points], key
        assert values(other, key) == pytest.approx(values(seen, key), rel=1e-6), key
    return seen


def values(seen, key):
    return [value for _, value in seen.scalars[key]]


def numbers(pattern, printed, places=6):
    """What the pattern's group finds, to be compared to as many places as the suite prints."""
    found = [float(text) for text in re.findall(pattern, printed)]
    assert found, f"{pattern} is not in:\n{printed}"
    return pytest.approx(found, abs=10**-places)


def models(seen):
    """The name, step and aliases of each, in the order of their logging."""
    names = [native.name.rpartition(" - ")[2] for native in seen.native.get_models()["output"]]
    steps = [model.metadata["step"] for model in seen.models]
    return [
        (name.removesuffix(f"-at-{step}"), step, *sorted(model.aliases))
        for name, step, model in zip(names, steps, seen.models, strict=True)
    ]


def pictures(project, prefix, run=None):
    """The images that the run's journal has under the prefix, which both trackers must show."""
    run = run or only_run(project)
    found = [
        event
        for event in read_events(run.dir / "journal.bin")
        if isinstance(event, Image) and event.key.startswith(f"{prefix}predictions/")
    ]
    for tracker in (trackers.CLEARML, trackers.VISUALDL):
        shown = {(k, at) for s in tracker.runs(project) for k in s.images for at, _ in s.images[k]}
        assert {(image.key, image.step) for image in found} <= shown
    return found


def table(seen, key, step):
    """Its columns by their names."""
    [[trace]] = [figure["data"] for at, figure in seen.plots[key] if at == step]
    return dict(zip(np.ravel(trace["header"]["values"]), trace["cells"]["values"], strict=True))


def fork_of(project, train, folder, step):
    """Have `train` resume the finished run from an earlier step. Returns the fork."""
    parent, saved = only_run(project), files(f"{folder}/**/*.pd*", folder)
    train()
    again, fork = sorted(runcast.read_runs(), key=lambda data: data.id != parent.id)
    assert (again.metrics, again.hparams) == (parent.metrics, parent.hparams)
    assert {name: Path(folder, name).read_bytes() for name in saved} == saved
    assert (fork.parent.id, fork.parent.step, fork.name) == (parent.id, step, f"{parent.name}-fork")
    assert fork.checkpoints
    assert all(f"{folder}/{fork.id}/" in c.location for c in fork.checkpoints if c.name != fork.id)
    return fork


def files(pattern, root=None):
    """The bytes of each file, by its name below `root`."""
    found = [file for file in Path().glob(pattern) if file.is_file()]
    assert found, pattern
    return {str(f.relative_to(root)) if root else f.name: f.read_bytes() for f in found}


def write_images(folder, count, size=32):
    """Every other one is bright. Returns the name and the class of each."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 100, (count, size, size, 3), dtype=np.uint8)
    for index, pixels in enumerate(noise):
        PIL.Image.fromarray(pixels + np.uint8(150 * (index % 2))).save(f"{folder}/{index}.png")
    return [(f"{index}.png", index % 2) for index in range(count)]
