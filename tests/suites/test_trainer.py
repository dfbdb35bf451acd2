"""The `Trainer` of PaddleFormers or of PaddleNLP, whichever is installed."""

import importlib.util
import os
import shutil
import signal
from pathlib import Path

import pytest

from support import suites
from support.processes import TESTS, finished, only_run, python, script, started
from support.suites import PROGRAMS, files, models, numbers, values

SUITE = "paddleformers" if importlib.util.find_spec("paddleformers") else "paddlenlp"
LOSS, EVAL_LOSS = r"- loss: ([\d.]+)", r"- eval_loss: ([\d.]+)"
ENVIRON = {"SUITE": SUITE, "PYTHONPATH": os.pathsep.join((str(TESTS), str(PROGRAMS)))}
TRAIN = PROGRAMS / "finetune.py"
FLAGS = [
    *("--output_dir=out", "--device=cpu", "--amp_master_grad=false", "--disable_tqdm=true"),
    *("--per_device_train_batch_size=2", "--learning_rate=0.01", "--logging_steps=1"),
    *("--save_steps=2", "--eval_steps=2", "--evaluation_strategy=steps"),
]
# The highest loss counts as the best, so that the best is not the latest.
FIRST_IS_BEST = ("--metric_for_best_model=loss", "--greater_is_better=true")
if SUITE == "paddleformers":
    # From its default format it cannot resume in a single process.
    PICKLED, UNIFIED = (
        (f"--save_checkpoint_format={name}", f"--load_checkpoint_format={name}")
        for name in ("sharding_io", "unified_checkpoint")
    )
    PICKLED += ("--save_to_hf=false", "--convert_from_hf=false")
    FLAGS.append("--split_param=false")
else:
    PICKLED, UNIFIED = (), ("--unified_checkpoint=true",)


def folder(path):
    return files(f"{path}/**/*", path)


def final_model():
    return {n: b for n, b in folder("out").items() if not n.startswith(("checkpoint-", "runs/"))}


def test_each_save_in_the_default_format_is_one_model(project):
    suites.run(project, TRAIN, *FLAGS, "--max_steps=6", **ENVIRON)
    seen, steps = suites.read(project), (2, 4, 6)
    assert [model[:2] for model in models(seen)] == [
        *((f"checkpoint-{n}", n) for n in steps),
        ("out", 6),
    ]
    assert seen.model("best").metadata["score"] == pytest.approx(min(values(seen, "eval/loss")))
    on_disk = [*(folder(f"out/checkpoint-{n}") for n in steps), final_model()]
    assert [model.files for model in seen.models] == on_disk


def test_two_ranks_in_a_subprocess_are_one_run(project):
    """As `paddleformers-cli train` starts them."""
    # On the CPU, PaddleFormers cannot clip gradients across ranks.
    words = [*suites.launcher(), str(TRAIN), *FLAGS, *PICKLED, "--max_steps=4", "--max_grad_norm=0"]
    source = f"import subprocess, sys; subprocess.run([sys.executable, *{words}], check=True)"
    suites.run(project, script(source), **ENVIRON)
    seen = suites.read(project)
    assert (seen.name, seen.status) == ("LlamaForCausalLM", "completed")
    assert values(seen, "train/loss") == numbers(LOSS, Path("log/workerlog.0").read_text())
    assert [model.files for model in seen.models[:2]] == [
        folder(f"out/checkpoint-{step}") for step in (2, 4)
    ]


@pytest.mark.parametrize("layout", [PICKLED, UNIFIED], ids=["pickled", "unified"])
def test_a_training_and_its_resume_are_one_run(layout, project):
    words = (TRAIN, *FLAGS, *FIRST_IS_BEST, *layout)
    printed = suites.run(project, *words, "--max_steps=4", "--report_to=none", **ENVIRON)
    more = ("--max_steps=8", "--resume_from_checkpoint=out/checkpoint-4", "--report_to=visualdl")
    printed += suites.run(project, *words, *more, **ENVIRON)

    seen = suites.read(project)
    assert (seen.name, seen.status) == ("LlamaForCausalLM", "completed")
    assert (seen.hparams["max_steps"], seen.hparams["model_config/hidden_size"]) == (8, 16)
    assert seen.steps("train/loss") == list(range(1, 9))
    assert values(seen, "train/loss") == numbers(LOSS, printed)
    assert (seen.steps("eval/loss"), seen.steps("final/loss")) == ([2, 4, 6, 8], [4, 8])
    evaluations = sorted(seen.scalars["eval/loss"] + seen.scalars["final/loss"])
    assert [loss for _, loss in evaluations] == numbers(EVAL_LOSS, printed, places=5)
    assert list(Path("out/runs").glob("*/vdlrecords*"))

    assert models(seen) == [
        ("checkpoint-2", 2, "best"),
        ("checkpoint-4", 4),
        ("out", 4),
        ("checkpoint-6", 6),
        ("checkpoint-8", 8),
        ("out", 8, "latest"),
    ]
    assert seen.model("best").files == folder("out/checkpoint-2")
    assert seen.model("latest").files == final_model()
    for model in seen.models if layout == UNIFIED else ():
        assert any(name.endswith(".safetensors") for name in model.files)


def test_a_resume_from_an_earlier_checkpoint_forks(project):
    words = (TRAIN, *FLAGS, *FIRST_IS_BEST, *PICKLED)
    suites.run(project, *words, "--max_steps=4", **ENVIRON)
    more = ("--max_steps=8", "--resume_from_checkpoint=out/checkpoint-2", "--save_total_limit=1")
    suites.fork_of(project, lambda: suites.run(project, *words, *more, **ENVIRON), "out", 2)


def test_the_callback_by_itself_keeps_the_best_of_checkpoints_that_rotate(project):
    source = f"""
        from finetune import build
        from runcast.callbacks.paddle import TrainerCallback

        options = dict(project="{project}", log_model="all", keep=1)
        with TrainerCallback(["clearml", "visualdl"], **options) as callback:
            trainer = build(callbacks=[callback])
            trainer.train(trainer.args.resume_from_checkpoint)
    """
    words = (script(source), *FLAGS, *FIRST_IS_BEST, *PICKLED, "--save_total_limit=1")
    printed = python(*words, "--max_steps=4", **ENVIRON).stderr
    more = ("--max_steps=8", "--resume_from_checkpoint=out/checkpoint-4")
    # Under `exec` it still reports alone.
    printed += suites.run(project, *words, *more, **ENVIRON)
    seen = suites.read(project)
    assert seen.status == "completed"
    assert values(seen, "train/loss") == numbers(LOSS, printed)
    assert models(seen) == [("checkpoint-2", 2, "best"), ("checkpoint-8", 8, "latest")]
    assert seen.model("latest").files == folder("out/checkpoint-8")


def test_report_to_takes_our_names(project):
    source = """
        import runcast.callbacks.paddle
        from finetune import build

        build().train()
    """
    words = (script(source), *FLAGS, "--max_steps=2", "--run_name=tuned", "--report_to=runcast")
    trackers = {"RUNCAST_PROJECT": project, "RUNCAST_BACKENDS": "clearml,visualdl"}
    printed = python(*words, **trackers, **ENVIRON).stderr
    seen = suites.read(project)
    assert (seen.name, seen.status) == ("tuned", "completed")
    assert values(seen, "train/loss") == numbers(LOSS, printed)


def test_ctrl_c_leaves_an_interrupted_run_with_its_checkpoints(project):
    words = (TRAIN, *FLAGS, "--max_steps=99999", "--report_to=clearml")
    with started(*suites.command(project, *words, flags=["--log-model=end"]), **ENVIRON) as job:
        while "global_step: 5," not in (line := job.stderr.readline()):
            assert line
        os.killpg(job.pid, signal.SIGINT)
        finished(job, -signal.SIGINT)
    seen = suites.read(project)
    assert (only_run(project).status, seen.status) == ("interrupted", "stopped")
    name, step, *_ = models(seen)[-1]
    assert (name, step >= 4) == (f"checkpoint-{step}", True)
    assert seen.model("latest").files == folder(f"out/{name}")


def test_a_config_file_names_the_run_and_is_its_hyperparameters(project):
    source = """
        import sys, yaml
        from finetune import Sentences, build_model, trainers

        values = yaml.safe_load(open(sys.argv[1]))
        args = trainers.PdArgumentParser(trainers.TrainingArguments).parse_dict(values)[0]
        trainers.Trainer(model=build_model(), args=args, train_dataset=Sentences()).train()
    """
    config = "{output_dir: out, device: cpu, amp_master_grad: false, max_steps: 1, stage: SFT}"
    Path("tiny_sft.yaml").write_text(config)
    suites.run(project, script(source), "tiny_sft.yaml", **ENVIRON)
    seen = suites.read(project)
    assert (seen.name, seen.hparams["stage"], seen.hparams["max_steps"]) == ("tiny_sft", "SFT", 1)


def test_the_example_of_the_docstring():
    source = """
        import textwrap
        from finetune import build, trainers
        from runcast.callbacks.paddle import TrainerCallback

        Trainer, given = trainers.Trainer, build()
        model, args, train = given.model, given.args, given.train_dataset
        exec(textwrap.dedent(TrainerCallback.__doc__.partition("Example::")[2]))
    """
    flags = (*FLAGS, "--evaluation_strategy=no", "--max_steps=2")
    python(script(source), *flags, RUNCAST_DELIVERY="later", **ENVIRON)
    run = only_run()
    assert (run.status, [saved.name for saved in run.checkpoints]) == ("finished", ["checkpoint-2"])


def test_a_hook_that_no_longer_fits_gives_one_warning_and_leaves_the_saves_whole(project):
    source = """
        from finetune import build, trainers

        trainer = build()
        del trainers.TrainingArguments.to_dict
        trainer.train()
    """
    words = (script(source), *FLAGS, "--max_steps=4", "--report_to=none")
    told = python(*suites.command(project, *words), **ENVIRON).stderr
    assert (told.count("RuncastWarning"), told.count("no scalar was captured")) == (1, 1)
    seen = suites.read(project)
    assert seen.status == "completed"
    assert [model.files for model in seen.models] == [folder(f"out/checkpoint-{n}") for n in (2, 4)]


def test_an_agent_trains_with_the_edited_arguments(project, agent, monkeypatch):
    monkeypatch.setenv("SUITE", SUITE)
    shutil.copy(TRAIN, ".")
    words = (TRAIN.name, *FLAGS, "--max_steps=1", "--lr_scheduler_type=constant")
    edits = {"General/learning_rate": 0.5, "Args/max_steps": 2}
    seen = suites.run_edited_clone(agent, project, words, edits)
    assert values(seen, "train/learning_rate") == [0.5, 0.5]
