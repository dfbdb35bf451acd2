"""PaddleOCR's own `tools/train.py`."""

import os
import re
import shutil
import signal
import textwrap
from pathlib import Path

import pytest
import yaml

from support import ocr, suites
from support.processes import TESTS, finished, only_run, python, started
from support.suites import files, models, numbers, values

LOSS, ACCURACY = r"global_step: \d+, .*?loss: ([\d.]+)", r"cur metric, acc: ([\d.]+)"
both_releases = pytest.mark.parametrize("root", ["3.7.0", "2.10.0"], indirect=True)


@pytest.fixture(scope="module")
def root(request, tmp_path_factory):
    return ocr.unpack(getattr(request, "param", "3.7.0"), tmp_path_factory.mktemp("ocr"))


@pytest.fixture
def train(root):
    return (root / "tools/train.py", "-c", ocr.write_config(), "-o", "Global.seed=1")


@both_releases
def test_a_training_and_its_resume_are_one_run(train, project):
    printed = suites.run(project, *train, "Optimizer.lr.learning_rate=0.2")
    seen = suites.read(project)
    assert (seen.name, seen.status) == ("tiny_rec", "completed")
    assert seen.hparams["Optimizer/lr/learning_rate"] == 0.2
    assert seen.hparams["Architecture/algorithm"] == "CRNN"
    assert models(seen) == [
        ("best_accuracy", 3),
        ("latest", 4),
        ("best_accuracy", 6, "best"),
        ("latest", 8),
        ("iter_epoch_2", 8, "latest"),
    ]
    assert seen.model("best").files == files("output/best_accuracy.*")
    assert seen.model("latest").files == files("output/iter_epoch_2.*")
    assert seen.model("best").metadata["score"] == pytest.approx(seen.summary["best/EVAL/acc"])
    assert seen.native.models["output"]["best_accuracy"].name == "tiny_rec - best_accuracy-at-6"

    more = ("Global.checkpoints=output/latest", "Global.epoch_num=3", "Global.use_visualdl=true")
    printed += suites.run(project, *train, *more)
    seen = suites.read(project)
    assert seen.steps("TRAIN/loss") == list(range(1, 13))
    assert values(seen, "TRAIN/loss") == numbers(LOSS, printed)
    assert seen.steps("EVAL/acc") == [3, 6, 11]
    assert values(seen, "EVAL/acc") == numbers(ACCURACY, printed)
    assert models(seen)[5:] == [("best_accuracy", 11, "best"), ("latest", 12, "latest")]
    assert (seen.status, seen.hparams["Global/epoch_num"]) == ("completed", 3)
    assert values(seen, "TRAIN/ips") == numbers(r"ips: ([\d.]+)", printed)
    assert seen.model("best").metadata["classes"] == ["blank", "a", "b"]
    shown = [(p.step, p.caption[-10:]) for p in suites.pictures(project, "EVAL/")]
    assert shown == [(step, f"(truth: {text})") for step in (3, 6, 11) for text in "abab"]


def interrupt(project, *words, flags):
    """Press Ctrl-C in the third epoch. Returns the exit code, and all that was printed."""
    endless = ("Global.epoch_num=9999", "Global.save_epoch_step=9999")
    # The handler prints, which would raise if it had interrupted a buffered write.
    with started(
        *suites.command(project, *words, *endless, flags=flags), PYTHONUNBUFFERED=1
    ) as job:
        printed = ""
        while "epoch: [3/" not in printed:
            line = job.stdout.readline()
            assert line, job.stderr.read()
            printed += line
        os.killpg(job.pid, signal.SIGINT)
        printed += job.stdout.read()
        return finished(job, None).returncode, printed


@both_releases
def test_ctrl_c_ends_the_run_before_the_process_group_is_killed(train, project):
    # The loader's worker gets the signal too, and has the same handler.
    words = (*train, "Train.loader.num_workers=1")
    code, printed = interrupt(project, *words, flags=["--log-model=end"])
    assert code == -signal.SIGKILL
    seen = suites.read(project)
    assert (only_run(project).status, seen.status) == ("interrupted", "stopped")
    # The signal may come between the logging of a step and its printing.
    steps = len(re.findall(LOSS, printed))
    assert len(seen.steps("TRAIN/loss")) - steps in (0, 1)
    assert values(seen, "TRAIN/loss")[:steps] == numbers(LOSS, printed)
    on_disk = [files(f"output/{name}.*") for name, *_ in models(seen)]
    assert on_disk
    assert [model.files for model in seen.models] == on_disk


def test_a_resume_from_a_copy_of_an_older_save_forks(train, project):
    suites.run(project, *train, "Global.save_epoch_step=1", flags=["--keep=1"])
    assert models(suites.read(project)) == [
        ("best_accuracy", 6, "best"),
        ("iter_epoch_2", 8, "latest"),
    ]
    shutil.copytree("output", "copy", copy_function=shutil.copyfile)
    printed, words = [], (*train, "Global.checkpoints=copy/iter_epoch_1")
    fork = suites.fork_of(project, lambda: printed.append(suites.run(project, *words)), "output", 4)
    losses = fork.metrics["TRAIN/loss"]
    assert [step for step, _ in losses] == list(range(1, 9))
    assert [loss for _, loss in losses[4:]] == numbers(LOSS, printed[0])


def test_the_uses_of_a_model_go_to_the_run_that_trained_it(root, train, project):
    def use(script, *more, **options):
        words = (root / "tools" / script, *train[1:], "Global.pretrained_model=copy/iter_epoch_1")
        return suites.run(project, *words, *more, **options)

    suites.run(project, *train, "Global.save_epoch_step=1", RUNCAST_PREDICTIONS="off")
    before = only_run(project)
    shutil.copytree("output", "copy")
    printed = use("eval.py")
    assert f"added to run {before.id}, under test/ at step 4" in printed
    Path("data/other.txt").write_text("0.png\tb\n")
    other = use("eval.py", "Eval.dataset.label_file_list=[data/other.txt]")
    inferred = use("infer_rec.py", "Global.infer_img=data", "Global.save_res_path=found/texts.txt")
    use("export_model.py")

    seen, after = suites.read(project), only_run(project)
    assert (seen.name, seen.status, after.last_step) == ("tiny_rec", "completed", 8)
    assert (after.hparams, after.checkpoints) == (before.hparams, before.checkpoints)
    assert seen.steps("test/acc") == seen.steps("test/fps") == seen.steps("test-2/acc") == [4]
    assert values(seen, "test/acc") == numbers(r"INFO: acc:([\d.]+)", printed)
    assert values(seen, "test-2/acc") == numbers(r"INFO: acc:([\d.]+)", other)
    assert "data/other.txt" in seen.texts["test-2/command"][0][1]
    assert not suites.pictures(project, "EVAL/")
    texts = re.findall(r"infer_img: data/(\S+)\n.*result: (\w*)\t(\S+)", inferred)
    assert len(texts) == 16
    assert [(p.step, p.caption) for p in suites.pictures(project, "infer/")] == [
        (4, f"{file}: {text} {float(score):.2f}") for file, text, score in texts[:4]
    ]
    assert seen.artifacts["export-tiny-at-4"] == files("exported/tiny/*")


def test_two_ranks_under_the_launcher_are_one_run(train, project):
    suites.run(project, *suites.launcher(), *train)
    seen = suites.read(project)
    assert (seen.name, seen.status) == ("tiny_rec", "completed")
    assert values(seen, "TRAIN/loss") == numbers(LOSS, Path("log/workerlog.0").read_text())
    assert models(seen) == [
        ("latest", 2),
        ("best_accuracy", 3, "best"),
        ("latest", 4),
        ("iter_epoch_2", 4, "latest"),
    ]


def test_ctrl_c_reaches_rank_zero_through_the_launcher(train, project):
    interrupt(
        project,
        *suites.launcher(),
        *train,
        "Train.loader.num_workers=1",
        flags=["--log-model=none"],
    )
    assert (only_run(project).status, suites.read(project).status) == ("interrupted", "stopped")


def test_the_uses_of_unknown_weights_are_runs_of_their_own(root, train, project):
    python(*train)
    export = (root / "tools/export_model.py", *train[1:], "Global.pretrained_model=output/latest")
    done = python(*suites.command(project, *export))
    assert "RuncastWarning" not in done.stderr
    seen = suites.read(project)
    assert models(seen) == [("tiny", 0, "latest")]
    assert seen.model("latest").files == files("exported/tiny/*")
    assert (seen.name, seen.native.task_type.value) == ("tiny_rec-export", "custom")

    printed = suites.run(f"{project}-2", root / "tools/eval.py", *export[1:])
    seen = suites.read(f"{project}-2")
    assert (seen.name, seen.native.task_type.value) == ("tiny_rec-evaluation", "testing")
    assert values(seen, "test/acc") == numbers(r"INFO: acc:([\d.]+)", printed)
    assert seen.hparams["Global/pretrained_model"] == "output/latest"
    assert [model.name for model in seen.native.get_models()["input"]] == ["latest"]


def test_a_loop_that_has_changed_gives_one_warning_and_trains(root, train, project):
    program = shutil.copytree(root, Path("changed")) / "tools/program.py"
    program.write_text(program.read_text().replace("log_writer", "writer"))
    done = python(*suites.command(project, "changed/tools/train.py", *train[1:]))
    assert done.stderr.count("RuncastWarning") == 1
    assert "no scalar was captured" in done.stderr
    assert len(re.findall(LOSS, done.stdout)) == 8
    assert only_run(project).status == "finished"


def test_the_logger_that_the_docs_add_to_the_loop_reports_alone(root, train, project):
    program = shutil.copytree(root, Path("edited")) / "tools/program.py"
    [lines] = re.findall(
        r"```python\n(if is_train(?s:.*?))```", (TESTS.parent / "docs/loops.md").read_text()
    )
    edit = f"{textwrap.indent(lines, '    ')}    if loggers:"
    program.write_text(program.read_text().replace("    if loggers:", edit))
    section = f"runcast={{backends: [clearml, visualdl], project: {project}}}"
    words = ("edited/tools/train.py", *train[1:], section)
    printed = python(*words).stdout
    printed += suites.run(project, *words, "Global.checkpoints=output/latest", "Global.epoch_num=3")
    seen = suites.read(project)
    assert seen.steps("TRAIN/loss") == list(range(1, 13))
    assert values(seen, "TRAIN/loss") == numbers(LOSS, printed)
    assert len(seen.models) == printed.count("save model in") + printed.count("save best model")
    assert seen.model("best").files == files("output/best_accuracy.[ps]*")


def test_a_crash_fails_the_run_and_keeps_its_saves(root, train, project):
    Path("output/iter_epoch_2.pdparams").mkdir(parents=True)  # So that this save cannot be written.
    assert "Traceback" in suites.run(project, *train, code=1)
    seen = suites.read(project)
    assert (seen.status, models(seen)[-1]) == ("failed", ("latest", 8, "latest"))


def test_paddlex_and_its_subprocess_are_one_run(root, project):
    config = {
        "Global": {
            "model": "PP-OCRv3_mobile_rec",
            "mode": "train",
            "dataset_dir": "data",
            "device": "cpu",
            "output": "output",
        },
        "Train": {
            "basic_config_path": ocr.write_config(),
            "epochs_iters": 1,
            "batch_size": 4,
            "learning_rate": 0.3,
            "pretrain_weight_path": None,
            "resume_path": None,
            **dict.fromkeys(("log_interval", "eval_interval", "save_interval"), 1),
        },
        "Evaluate": {"log_interval": 1, "weight_path": "output/latest/latest.pdparams"},
    }
    Path("job.yaml").write_text(yaml.safe_dump(config))
    main = (suites.PROGRAMS / "paddlex_main.py", "-c", "job.yaml")
    printed = suites.run(project, *main, PADDLE_PDX_PADDLEOCR_PATH=root)
    seen = suites.read(project)
    assert (seen.name, seen.status) == ("PP-OCRv3_mobile_rec", "completed")
    assert seen.hparams["Optimizer/lr/learning_rate"] == 0.3
    assert models(seen) == [
        ("best_accuracy", 4, "best"),
        ("latest", 4),
        ("iter_epoch_1", 4, "latest"),
    ]
    best = files("output/best_accuracy/**/*", "output/best_accuracy")
    assert "inference/inference.pdiparams" in best
    assert seen.model("best").files == best

    more = ("-o", "Train.epochs_iters=2", "-o", "Train.resume_path=output/latest/latest.pdparams")
    printed += suites.run(project, *main, *more, PADDLE_PDX_PADDLEOCR_PATH=root)
    seen = suites.read(project)
    assert seen.steps("TRAIN/loss") == list(range(1, 9))
    assert values(seen, "TRAIN/loss") == numbers(LOSS, printed)
    assert values(seen, "EVAL/acc") == numbers(ACCURACY, printed)

    more = ("-o", "Global.mode=evaluate")
    printed = suites.run(project, *main, *more, PADDLE_PDX_PADDLEOCR_PATH=root)
    seen = suites.read(project)
    assert seen.steps("test/acc") == [8]
    assert values(seen, "test/acc") == numbers(r"metric eval.*\n.*acc:([\d.]+)", printed)


def test_an_agent_trains_with_the_edited_config(root, project, agent):
    for folder in ("tools", "ppocr"):
        shutil.copytree(root / folder, folder)
    words = ("tools/train.py", "-c", ocr.write_config(), "-o", "Global.epoch_num=3")
    edits = {"General/Optimizer/lr/learning_rate": 0.5, "General/Global/epoch_num": 1}
    seen = suites.run_edited_clone(agent, project, words, edits)
    assert (seen.steps("TRAIN/lr"), values(seen, "TRAIN/lr")[0]) == ([1, 2, 3, 4], 0.5)
