"""Clone a task, edit it, and have an agent run it."""

import textwrap
from pathlib import Path

import pytest

from support import trackers
from support.clearml_runs import call, commit_all, edited_clone, original, results
from support.processes import free_port, python, script

PARSER = """
    import argparse, pathlib
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--widths", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--note")
"""
TRAIN = """
    args = parser.parse_args()
    {late}
    with runcast.Run("clearml") as run:
        run.log_hparams(args)
        run.log_metrics(dict(lr=args.lr, size=args.size, amp=args.amp, width=sum(args.widths)))
        run.log_metrics(dict(note=len(args.note)))
"""
EARLY = f"\n    import runcast{PARSER}{TRAIN.format(late='')}"
LATE = PARSER + TRAIN.format(late="import runcast")
NOTE = "$HOME 'x' s3://a/./b/../c/"


@pytest.mark.parametrize(
    ("source", "is_in_git"), [(EARLY, True), (LATE, False)], ids=["early", "late"]
)
def test_argparse(source, is_in_git, project, agent):
    script(source, "train.py")
    if is_in_git:
        commit_all()
    base = original(project, "train.py", "--size", 8, "--note", NOTE)
    assert base.data.script.entry_point.startswith("train.py" if is_in_git else "-m runcast rerun")
    assert base.get_parameters()["Args/lr"] == "0.1"

    edits = {"Args/lr": "1e-3", "Args/size": 32.0, "Args/amp": True, "General/widths": [3, 4]}
    clone = edited_clone(base, edits)
    assert "RuncastWarning" not in agent.run(clone.id)
    used, shown, tags = results(clone)
    assert used == {"lr": 0.001, "size": 32, "amp": 1, "width": 7, "note": len(NOTE)}
    assert (shown["General/lr"], shown["Args/widths"], tags) == ("0.001", "[3, 4]", [])

    again = edited_clone(clone, {"Args/size": 4})
    agent.run(again.id)
    assert results(again)[0] == {**used, "size": 4}


def test_arguments_are_shown_though_the_script_kept_no_namespace(project):
    source = """
        import argparse, runcast

        def parse():
            parser = argparse.ArgumentParser()
            parser.add_argument("--lr", type=float, default=0.1)
            return vars(parser.parse_args())

        config = parse()
        runcast.Run("clearml").log_metrics(config)
    """
    assert original(project, script(source)).get_parameters() == {"Args/lr": "0.1"}


def test_a_command_line_that_is_too_long_for_a_files_name(project, agent):
    clone = edited_clone(original(project, script(EARLY), "--size=1", "--note", "x" * 300))
    agent.run(clone.id)
    assert results(clone)[0]["note"] == 300


def test_an_edit_that_cannot_be_applied_is_named_and_not_shown_as_used(project, agent):
    source = """
        import os, runcast
        with runcast.Run("clearml") as run:
            run.log_hparams({"depth": 2, **({} if "CLEARML_TASK_ID" in os.environ else {"old": 1})})
            run.log_metrics({"depth": 2})
    """
    clone = edited_clone(original(project, script(source)), {"General/depth": 9, "Args/typo": 1})
    printed = agent.run(clone.id)
    assert "General/depth=9 is not applied. The script uses '2'" in printed
    assert "Args/typo=1 is not applied" in printed
    shown = {"General/depth": "2", "Not applied/General/depth": "9", "Not applied/Args/typo": "1"}
    assert results(clone)[1:] == (shown, ["edits not applied"])


def test_a_value_that_the_parser_refuses_fails_the_task(project, agent):
    base = original(project, script(EARLY), "--size=1", "--note=x")
    printed = agent.run(edited_clone(base, {"Args/size": "many"}).id, "failed")
    assert "the task's Args/size='many' cannot be used" in printed


@pytest.mark.parametrize("is_early_release", [False, True])
def test_logging_the_defaults_before_connect_loses_no_edit(is_early_release, project, agent):
    source = """
        import runcast
        with runcast.Run("clearml") as run:
            run.log_hparams({"lr": 0.1, "depth": 2})
            run.flush()
            run.log_metrics(run.connect({"lr": 0.1, "depth": 2}))
    """
    base = original(project, script(source))
    if is_early_release:  # It gave no descriptions.
        items = [
            {"section": "General", "name": n, "value": v}
            for n, v in (("lr", "0.1"), ("depth", "2"))
        ]
        call(
            "tasks.edit",
            task=base.id,
            hyperparams={"General": {i["name"]: i for i in items}},
            force=True,
        )
    clone = edited_clone(base, {"General/lr": 0.5})
    assert "RuncastWarning" not in agent.run(clone.id)
    assert results(clone) == (
        {"lr": 0.5, "depth": 2},
        {"General/lr": "0.5", "General/depth": "2"},
        [],
    )


def test_click_and_a_configuration_file(project, agent):
    source = """
        import click, yaml, runcast

        @click.group()
        def main():
            pass

        @main.command()
        @click.option("--lr", default=0.1)
        @click.option("--size", default=2)
        @click.option("--config", type=click.File())
        @click.argument("other")
        def train(lr, size, config, other):
            with runcast.Run("clearml", config_files=["*.yaml"]) as run:
                run.log_metrics({"lr": lr, "size": size, **yaml.safe_load(open(other))})

        main()
    """
    Path("model.yaml").write_text("depth: 2\n")
    base = original(project, script(source), "train", "--size=3", "model.yaml")
    assert base.get_configuration_objects() == {"model.yaml": "depth: 2\n"}
    clone = edited_clone(base, {"Args/train/lr": 0.5}, {"model.yaml": "depth: 7\n"})
    assert "RuncastWarning" not in agent.run(clone.id)
    used, shown, _ = results(clone)
    assert (used, shown["Args/train/other"]) == ({"lr": 0.5, "size": 3, "depth": 7}, "model.yaml")
    assert clone.get_configuration_objects() == {"model.yaml": "depth: 7\n"}


def test_hydra(project, agent):
    source = """
        import hydra, runcast

        @hydra.main("conf", "config", version_base=None)
        def main(config):
            with runcast.Run("clearml") as run:
                run.log_hparams(config)
                run.log_metrics({"lr": config.lr, "size": config.size, **config.model})

        main()
    """
    files = {
        "config": "defaults: [_self_, model: small]\nlr: 0.1\nsize: 1",
        "model/small": "depth: 1",
        "model/big": "depth: 9",
    }
    Path("conf/model").mkdir(parents=True)
    for name, text in files.items():
        Path(f"conf/{name}.yaml").write_text(text)
    script(source, "train.py")
    commit_all()
    base = original(project, "train.py", "--multirun", "size=4")
    assert base.get_parameters()["Hydra/size"] == "4"

    clone = edited_clone(base, {"Hydra/model": "big", "General/lr": 0.5, "Hydra/typo": 1})
    assert "Hydra/typo=1 is not applied" in agent.run(clone.id)
    assert results(clone)[0] == {"lr": 0.5, "size": 4, "depth": 9}
    assert "depth: 9" in clone.get_configuration_objects()["OmegaConf"]

    whole = {"OmegaConf": "lr: 3\nsize: 5\nmodel: {depth: 7}"}
    clone = edited_clone(base, {"Hydra/_allow_omegaconf_edit_": True}, whole)
    assert "RuncastWarning" not in agent.run(clone.id)
    assert results(clone)[0] == {"lr": 3, "size": 5, "depth": 7}


def test_lightning_cli_on_two_ranks(project, agent):
    source = """
        from lightning.pytorch.cli import LightningCLI
        from support import lit

        class Model(lit.Model):
            def on_train_epoch_end(self):
                self.log("mean_lr", self.hparams.lr, sync_dist=True)

        LightningCLI(Model, trainer_defaults=lit.QUIET)
    """
    config = """
        trainer:
          logger: runcast.callbacks.lightning.ClearMLLogger
          max_epochs: 1
          log_every_n_steps: 1
    """
    Path("fit.yaml").write_text(textwrap.dedent(config))
    base = original(project, script(source), "fit", "--config=fit.yaml")
    assert base.get_parameters()["Args/fit.model.lr"] == "0.1"
    edits = {"Args/fit.model.lr": 0.5, "General/mark": 3, "Args/fit.trainer.devices": 2}
    clone = edited_clone(base, {**edits, "Args/fit.trainer.strategy": "ddp"})
    assert "RuncastWarning" not in agent.run(clone.id)
    used, shown, _ = results(clone)
    assert (used["mean_lr"], used["mark"], shown["General/lr"]) == (0.5, 3, "0.5")


def test_a_clone_of_exec_is_captured_as_its_original_was(project, agent):
    source = """
        import argparse, paddle, visualdl
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float, default=0.1)
        lr = parser.parse_args().lr
        paddle.distributed.init_parallel_env()
        paddle.distributed.all_reduce(total := paddle.to_tensor(lr))
        visualdl.LogWriter("log").add_scalar("total", float(total), 1)
    """
    launch = ("-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1")
    command = (
        "-m",
        "runcast",
        "exec",
        "--id=fixed",
        "--",
        *launch,
        f"--master=127.0.0.1:{free_port()}",
    )
    base = original(project, *command, script(source), RUNCAST_BACKENDS="clearml")
    clone = edited_clone(base, {"Args/lr": 2})
    assert "RuncastWarning" not in agent.run(clone.id)
    assert results(clone)[:2] == ({"total": 4}, {"Args/lr": "2", "General/lr": "2.0"})


CONNECTING = """
    import argparse, runcast
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.9)
    early = parser.parse_known_args([])
    unrelated = argparse.Namespace(lr=9.0, other=1)
    args = parser.parse_args()
    for name in ("first", "fold"):
        with runcast.Run("clearml", name=name) as run:
            config = run.connect({"lr": args.lr, "db_password": "of-the-script"})
            run.log_metrics({"lr": config["lr"], "letters": len(config["db_password"])})
"""


def tasks_of(project, name):
    return [seen.native for seen in trackers.CLEARML.runs(project) if seen.name == name]


def test_an_edited_entry_point_a_credential_and_a_misspelt_section(project, agent):
    python(script(CONNECTING), "--lr=0.1", RUNCAST_PROJECT=project)
    [base] = tasks_of(project, "first")
    assert base.get_parameters()["Args/lr"] == "0.1"
    assert "Args/other" not in base.get_parameters()

    clone = edited_clone(base, {"General/db_password": "new", "args/lr": 7})
    clone.set_script(entry_point="script.py --lr=0.5")
    printed = agent.run(clone.id)
    used, shown, _ = results(clone)
    assert used == {"lr": 0.5, "letters": 3}
    assert "args/lr=7 is not applied" in printed
    assert [name for name in shown if name.startswith("Not applied")] == ["Not applied/args/lr"]


def test_a_further_run_of_an_edited_job_is_cloned_with_the_edit(project, agent):
    source = CONNECTING.replace("name=name", f"name=name, project={project!r}")
    python(script(source), "--lr=0.1")
    agent.run(edited_clone(*tasks_of(project, "first"), {"Args/lr": 0.5}).id)
    [fold] = [task for task in tasks_of(project, "fold") if results(task)[0]["lr"] == 0.5]
    agent.run((clone := edited_clone(fold)).id)
    assert results(clone)[0]["lr"] == 0.5
