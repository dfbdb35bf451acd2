"""Releases of W&B's SDK that are too old, or that lack a private name that runcast uses."""

import sys
import warnings

import pytest

from runcast import Run, RuncastWarning, read
from runcast.backend import Origin
from runcast.integrations.wandb import _private
from support.commands import standing, sync
from support.processes import finished, python, script, started, wait_until
from support.trackers import WANDB
from support.wandb_runs import QUICK, log, open_run, save

NAMES = {key: name for key, name in vars(_private).items() if isinstance(name, _private.Name)}
WITH_A_FAILED_START, IN_A_LATE_SYNC = "FREE_ID", "RECORD"


def renaming(words):
    """Code that renames these throughout the SDK, as its modules load."""
    return f"""
        import importlib.machinery, re, sys, types

        def renamed(code):
            def new(names):
                return tuple(n + "2" if re.fullmatch({words!r}, str(n)) else n for n in names)
            consts = [renamed(c) if isinstance(c, types.CodeType) else
                      new(c) if type(c) is tuple else c for c in code.co_consts]
            names = {{"co_names": new(code.co_names), "co_varnames": new(code.co_varnames)}}
            return code.replace(**names, co_consts=tuple(consts))

        def get_renamed(self, name, get_code=importlib.machinery.SourceFileLoader.get_code):
            code = get_code(self, name)
            return renamed(code) if name.split(".")[0] == "wandb" else code

        importlib.machinery.SourceFileLoader.get_code = get_renamed
    """


def test_an_sdk_below_the_bound_is_named_with_the_fix(server, project, monkeypatch):
    monkeypatch.setattr("wandb.__version__", "0.19.10")
    run = open_run(project)
    log(run, [0])
    with pytest.warns(RuncastWarning, match=r"0\.19\.10 is too old. .*wandb>=0\.19\.11"):
        run.finish()


@pytest.mark.parametrize("key", sorted(NAMES.keys() - {WITH_A_FAILED_START, IN_A_LATE_SYNC}))
def test_without_a_private_name_all_arrives_with_a_warning(key, server, project, monkeypatch):
    """The SDK needs these names itself, so here they are hidden only from runcast."""
    import wandb

    name, follow = NAMES[key], _private._follow
    if _private.version() < name.since:
        pytest.skip("this release never had it")
    if key == "END_WATCH" and hasattr(wandb.Settings(), "stop_fn"):
        pytest.skip("this release has a public setting for that")
    hidden = name.path.rpartition(":")[2].split("|")
    monkeypatch.setattr(_private, "_lost", {})
    monkeypatch.setattr(
        _private, "_follow", lambda root, path: follow(root, path + "_gone" * (path in hidden))
    )
    own = None
    if key == "HOOK":
        own = wandb.init(project=project, reinit="create_new", settings=wandb.Settings(**QUICK))
    options = {"settings": QUICK, "set_global": True, "adopt": own or False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with Run({"wandb": options}, project=project) as run:
            run.native("wandb")
            log(run, range(3))
            run.log_table("table", [[1]], 0, columns=["a"])
            if own:
                own.finish()
    messages = [str(w.message) for w in caught if w.category is RuncastWarning]
    assert [hidden[0] in message for message in messages] == [True], messages
    seen = WANDB.read(project)
    assert (seen.steps("x"), seen.tables) == ([0, 1, 2], {"table": [(0, [["a"], [1]])]})


def test_without_the_record_type_a_late_sync_lacks_only_the_machine(server, project, monkeypatch):
    monkeypatch.setattr("runcast._machine.load.FIRST_PAUSE", 0.02)
    with open_run(project, delivery="later") as run:
        log(run, [0])
        wait_until(lambda: read(run.dir).system)
    monkeypatch.setattr(Origin, "is_this_job", False)
    monkeypatch.setattr(_private, "_lost", {})
    monkeypatch.setattr(_private, IN_A_LATE_SYNC, _private.RECORD._replace(path="wandb:gone"))
    sync()
    assert (WANDB.read(project).steps("x"), list(_private._lost)) == ([0], ["wandb:gone"])


def test_an_sdk_in_which_they_are_all_renamed_delivers_after_a_failed_start(server, project):
    """Its modules are rewritten as they load, so a use that `_private.py` does not list fails."""
    if _private.version() < (0, 32):
        pytest.skip("the names are those of 0.32")
    words = r"_publish|_assign|_asyncer|_is_finished|_finish|_telemetry_obj"
    words += r"|_set_global_run|val_to_json|_cleanup|_connection|_interface|_backend"
    source = f"""
        {renaming(words)}
        import runcast
        options = {{"settings": {QUICK}, "set_global": True}}
        run = runcast.Run({{"wandb": options}}, project="{project}")
        run.log_metrics({{"x": 0}}, 0)
        run.log_table("table", [[1]], 0, columns=["a"])
        run.flush()
        print(flush=True)
        sys.stdin.readline()
        run.finish()
    """
    with started(script(source)) as job:
        with server.failing(400, "UpsertBucket"):
            job.stdout.readline()
        stderr = finished(job).stderr
    for key in ("INTERFACE", "IS_FINISHED", "TO_JSON", WITH_A_FAILED_START):
        assert NAMES[key].path.partition("|")[0] in stderr
    assert "Traceback" not in stderr
    seen = WANDB.read(project)
    assert (seen.steps("x"), list(seen.tables), seen.status) == ([0], ["table"], "finished")


@pytest.mark.parametrize(
    "word",
    [
        *("_interface", "_publish", "_assign", "_asyncer", "_client", "_is_finished", "_finish"),
        *("_telemetry_obj", "_set_global_run", "val_to_json", "bind_to_run", "_cleanup"),
    ],
)
def test_an_sdk_in_which_one_is_renamed_delivers_with_one_notice(word, server, project):
    if _private.version() < (0, 32):
        pytest.skip("the names are those of 0.32")
    source = f"""
        {renaming(word)}
        import runcast, wandb
        own = {word == "_finish"} and wandb.init(project="{project}", settings={QUICK})
        options = {{"settings": {QUICK}, "set_global": True}}
        with runcast.Run({{"wandb": options}}, project="{project}") as run:
            run.native("wandb")
            run.log_metrics({{"x": 0}}, 0)
            run.log_table("table", [[1]], 0, columns=["a"])
            run.log_metrics({{"x": 1}}, 1)
            own and own.finish()
    """
    stderr = python(script(source)).stderr
    notices = [line for line in stderr.splitlines() if "RuncastWarning" in line]
    assert ([word in line for line in notices], "Traceback" in stderr) == ([True], False), stderr
    seen = WANDB.read(project)
    assert (seen.steps("x"), list(seen.tables), seen.status) == ([0, 1], ["table"], "finished")


@pytest.mark.parametrize("is_adopted", [False, True])
def test_without_the_settings_that_begin_with_x_all_arrives(
    is_adopted, server, project, monkeypatch
):
    """The SDK's service needs them, so they are hidden only from runcast."""
    import wandb

    def hiding(settings, name):
        if name.startswith("x_") and sys._getframe(1).f_globals["__name__"].startswith("runcast."):
            raise AttributeError(name)
        return object.__getattribute__(settings, name)

    own = is_adopted and wandb.init(project=project, reinit="create_new", settings=QUICK)
    monkeypatch.setattr(_private, "_lost", {})
    monkeypatch.setattr(wandb.Settings, "__getattribute__", hiding)
    with Run({"wandb": {"settings": QUICK, "adopt": own}}, project=project) as run:
        log(run, range(3))
        save(run, "weights")
        if own:
            run.flush()
            own.finish()
    seen = WANDB.read(project)
    assert (seen.steps("x"), len(seen.models), standing()["state"]) == ([0, 1, 2], 1, "delivered")
