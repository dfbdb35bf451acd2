"""What the tests of the ClearML backend share. All of it also works against a real server."""

import json
import subprocess
from pathlib import Path

from support import trackers
from support.processes import python
from support.trackers import clearml


def call(endpoint, **data):
    """As a person does in the web page."""
    from clearml import Task

    response = Task._get_default_session().send_request(*endpoint.split("."), json=data)
    assert response.ok, response.text
    return response.json()["data"]


def task_id():
    [cursor] = Path("runs").glob("*/*/delivery/clearml/*.json")
    return json.loads(cursor.read_text())["state"]["task"]


def log_one_of_each(run, step):
    Path(f"{step}.ckpt").write_text(f"weights {step}")
    Path("vocab.txt").write_text(f"words {step}")
    run.log_hparams({f"h{step}": step})
    run.log_metrics({"x": step}, step)
    run.log_image("image", [[step, 1]], step)
    run.log_checkpoint(f"{step}.ckpt", step)
    run.log_artifact("vocab", "vocab.txt")
    print(f"line {step}")


def assert_has_each(project, steps, status="completed", tracker=trackers.CLEARML):
    seen = tracker.read(project)
    assert seen.scalars == {"x": [(step, step) for step in steps]}
    assert [step for step, _ in seen.images["image"]] == steps
    assert seen.hparams == {f"h{step}": step for step in steps}, seen.hparams
    files = sorted((model.files for model in seen.models), key=list)
    assert files == [{f"{step}.ckpt": f"weights {step}".encode()} for step in steps]
    assert list(seen.model("latest").files) == [f"{steps[-1]}.ckpt"]
    assert clearml.file_of(seen.native.artifacts["vocab"]) == f"words {steps[-1]}".encode()
    assert seen.status == status
    return seen


def original(project, *arguments, **environ):
    """The task that a script makes."""
    done = python(*arguments, RUNCAST_PROJECT=project, **environ)
    assert "RuncastWarning" not in done.stderr, done.stderr
    return trackers.CLEARML.read(project).native


def edited_clone(task, values=(), configs=()):
    """As the page edits: an entry keeps its description."""
    from clearml import Task

    clone = Task.clone(task)
    clone.update_parameters(dict(values))
    objects = call("tasks.get_by_id", task=clone.id)["task"].get("configuration", {})
    for name, text in dict(configs).items():
        item = {**objects[name], "value": text}
        call("tasks.edit_configuration", task=clone.id, configuration=[item])
    return clone


def results(task):
    """The last value of each scalar, and the parameters and tags that the task shows."""
    task.reload()
    seen = clearml.read(task)
    last = {key: round(points[-1][1], 6) for key, points in seen.scalars.items()}
    return last, task.get_parameters(), seen.tags


def commit_all():
    """Make the working directory a repository that an agent on this machine can fetch."""
    identity = ("-c", "user.name=tests", "-c", "user.email=tests@localhost")
    Path(".gitignore").write_text("runs\noutputs\nmultirun\n__pycache__\n")
    for words in (
        ("init", "-q"),
        ("add", "."),
        ("commit", "-qm", "All"),
        ("remote", "add", "origin", Path.cwd()),
    ):
        subprocess.run(["git", *identity, *words], check=True)
