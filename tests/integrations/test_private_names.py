"""A release of a parser or a viewer that lacks a name which it never promised."""

import json

import pytest

from runcast import Run, RuncastWarning
from runcast._hooks.patches import Patches
from support import trackers
from support.processes import python, script


def run_edited(source, edits):
    """As a further process of an agent's job, which has the task's edits and needs no server."""
    given = {"task": "abc", "is_ours": True, "programs": ["script"], "values": edits}
    return python(script(source), CLEARML_TASK_ID="abc", RUNCAST_EDITS=json.dumps(given))


def test_without_argparses_list_of_actions_an_edit_is_still_applied():
    source = """
        import argparse, sys, runcast

        class Parser(argparse.ArgumentParser):
            def __getattribute__(self, name):
                if name == "_actions" and "runcast" in sys._getframe(1).f_globals["__name__"]:
                    raise AttributeError(name)
                return super().__getattribute__(name)

        parser = Parser()
        parser.add_argument("--lr", type=float, default=0.1)
        print(parser.parse_args())
    """
    done = run_edited(source, {"Args/lr": "0.5"})
    assert done.stdout == "Namespace(lr=0.5)\n"
    assert ["_actions" in line for line in done.stderr.splitlines()] == [True]


def test_a_repeated_argument_is_edited_and_a_subcommand_is_not():
    source = """
        import argparse, runcast

        parser = argparse.ArgumentParser()
        commands = parser.add_subparsers(dest="command")
        commands.add_parser("fit").add_argument("--size", type=int, action="append")
        print(parser.parse_args(["fit"]))
    """
    done = run_edited(source, {"Args/size": "1 2", "Args/command": "test"})
    assert (done.stdout, done.stderr) == ("Namespace(command='fit', size=[1, 2])\n", "")


def test_without_hydras_composer_the_job_runs_unedited():
    pytest.importorskip("hydra")
    source = """
        import sys, hydra, runcast
        from hydra._internal.hydra import Hydra

        def hide(self, name):
            if name == "compose_config" and "runcast" in sys._getframe(1).f_globals["__name__"]:
                raise AttributeError(name)
            return object.__getattribute__(self, name)

        Hydra.__getattribute__ = hide
        hydra.main(version_base=None)(lambda config: print(config))()
    """
    done = run_edited(source, {"Hydra/+lr": "0.5"})
    assert done.stdout == "{}\n"
    assert ["compose_config" in line for line in done.stderr.splitlines()] == [True]


def test_without_visualdls_list_of_trials_the_viewer_gets_its_other_correction(monkeypatch):
    from werkzeug.datastructures import LanguageAccept

    from runcast._cli.visualdl_viewer import correct

    monkeypatch.delattr("visualdl.server.lib.get_hparam_list")
    with pytest.warns(RuncastWarning, match="get_hparam_list"):
        correct(patches := Patches())
    language = LanguageAccept([("de", 1)]).best_match(["en", "zh"])
    patches.undo()
    assert language == "en"


def test_tensorboards_records_need_none_of_its_helpers(project, monkeypatch):
    with monkeypatch.context() as patch:
        for plugin in ("hparams", "pr_curve"):
            patch.delattr(f"tensorboard.plugins.{plugin}.metadata.create_summary_metadata")
        with Run("tensorboard", project=project) as run:
            run.log_hparams({"lr": 0.5})
            run.log_pr_curve("pr", [0, 1], [0.2, 0.8], 0)
    assert trackers.TENSORBOARD.read(project).hparams == {"lr": 0.5}
