"""Hugging Face's real `Trainer`, with a tiny model that is built from a config."""

import gc
import os
from pathlib import Path

import pytest
import torch

import runcast
from runcast.callbacks.huggingface import TrainerCallback
from support import trackers
from support.processes import TESTS, cli, only_run, python, script

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
transformers = pytest.importorskip("transformers")

DATA = [{"input_ids": torch.tensor([1, 2 + i % 2, 4]), "labels": i % 2} for i in range(8)]


def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 8}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    return transformers.BertForSequenceClassification(config)


def trainer(*callbacks, steps=6, folder="out", **options):
    """Its score is best at step 4."""
    often = {"logging_steps": 1, "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    args = transformers.TrainingArguments(
        folder, max_steps=steps, use_cpu=True, disable_tqdm=True, **{**often, **options}
    )
    built = transformers.Trainer(
        model_init=model,
        args=args,
        train_dataset=DATA,
        eval_dataset=DATA,
        callbacks=list(callbacks),
        compute_metrics=lambda _: {"score": -abs(built.state.global_step - 4)},
    )
    return built


class Fail(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 5:
            raise MemoryError


def test_report_to_gives_a_run_with_the_trainers_own_figures(monkeypatch):
    monkeypatch.setenv("RUNCAST_BACKENDS", "tensorboard")
    job = trainer(report_to="runcast", run_name="tiny", hub_token="hf_" + "a" * 34)
    job.train()
    job.predict(DATA)
    history = job.state.log_history
    del job
    gc.collect()

    data = only_run()
    cli("sync", data.dir)
    assert (data.name, data.status) == ("tiny", "finished")
    assert (data.hparams["max_steps"], data.hparams["model_config"]["hidden_size"]) == (6, 8)
    assert "aaaa" not in str(data.hparams)
    assert data.metrics["test/score"] == [(6, -2)]
    seen = trackers.TENSORBOARD.read("default").scalars
    for key, theirs in {"train/loss": "loss", "eval/loss": "eval_loss"}.items():
        rows = [row for row in history if theirs in row]
        assert seen[key] == [(row["step"], pytest.approx(row[theirs])) for row in rows]


def test_each_evaluation_after_training_keeps_its_own_numbers():
    with TrainerCallback([]) as callback:
        job = trainer(callback, steps=2)
        job.train()
        losses = {"eval/loss": job.state.log_history[-2]["eval_loss"]}
        for data, evaluated, tested in (
            (DATA[:1], "final", "test"),
            (DATA[1:2], "final-2", "test-2"),
        ):
            losses[f"{evaluated}/loss"] = job.evaluate(data)["eval_loss"]
            losses[f"{tested}/loss"] = job.predict(data).metrics["test_loss"]
    metrics = only_run().metrics
    assert {key: metrics.get(key) for key in losses} == {k: [(2, v)] for k, v in losses.items()}


@pytest.mark.parametrize(("log_model", "steps"), [("all", [2, 4, 6]), (True, [4, 6])])
def test_the_best_checkpoint_is_the_trainers(log_model, steps, recwarn):
    best = {"metric_for_best_model": "score", "load_best_model_at_end": True}
    with TrainerCallback([], log_model=log_model) as callback:
        trainer(callback, save_total_limit=1, **best).train()
    assert [str(w.message) for w in recwarn if w.category is runcast.RuncastWarning] == []
    data = only_run()
    assert [checkpoint.step for checkpoint in data.checkpoints] == steps
    assert data.best("eval/score").step == 4
    folder = runcast.download_checkpoint(data.dir, "best")
    loaded = transformers.BertForSequenceClassification.from_pretrained(folder)
    saved = transformers.BertForSequenceClassification.from_pretrained("out/checkpoint-4")
    assert torch.equal(loaded.classifier.weight, saved.classifier.weight)


@pytest.mark.parametrize(("folder", "resumed"), [("out", True), ("elsewhere", "out/checkpoint-4")])
def test_a_resume_continues_the_run_that_failed(folder, resumed):
    with pytest.raises(MemoryError), TrainerCallback([]) as callback:
        trainer(callback, Fail()).train()
    assert (only_run().status, only_run().last_step) == ("failed", 5)
    with TrainerCallback([]) as callback:
        trainer(callback, folder=folder).train(resume_from_checkpoint=resumed)
    assert only_run().status == "finished"
    assert [step for step, _ in only_run().metrics["train/loss"]] == [1, 2, 3, 4, 5, 6]


def test_a_resume_from_the_middle_of_a_finished_run_is_a_fork():
    with TrainerCallback([]) as first:
        trainer(first).train()
    before = Path("out/checkpoint-4/model.safetensors").read_bytes()
    with TrainerCallback([]) as second:
        trainer(second, learning_rate=0.1).train(resume_from_checkpoint="out/checkpoint-2")
    assert runcast.read(second.run.dir).parent.id == first.run.id
    assert Path("out/checkpoint-4/model.safetensors").read_bytes() == before


def test_each_trial_of_a_search_is_a_run():
    def space(trial):
        return {"learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1)}

    with TrainerCallback([], log_model=True) as callback:
        trainer(callback, steps=2).hyperparameter_search(space, n_trials=2, backend="optuna")
    runs = list(runcast.read_runs("runs"))
    assert len({data.hparams["learning_rate"] for data in runs}) == len(runs) == 2
    assert {(data.status, data.last_step, len(data.checkpoints)) for data in runs} == {
        ("finished", 2, 1)
    }


def test_an_unchanged_script_reports_to_the_run_of_exec():
    source = """
        from setups.test_huggingface import trainer
        trainer(report_to="runcast").train()
    """
    cli("exec", "--to", "tensorboard", "--project", "tuned", "--", script(source))
    assert [folder.name for folder in Path("runs").glob("[!.]*")] == ["tuned"]
    assert trackers.TENSORBOARD.read("tuned").steps("eval/loss") == [2, 4, 6]
    assert only_run("tuned").status == "finished"


def test_the_import_of_runcast_is_enough_and_imports_no_framework():
    source = """
        import sys, runcast
        assert not {"transformers", "torch", "runcast.callbacks"} & sys.modules.keys()
        from transformers.integrations import get_reporting_integration_callbacks
        print(get_reporting_integration_callbacks(["runcast"]))
    """
    assert "runcast.callbacks.huggingface" in python(script(source)).stdout


def test_the_accelerate_example():
    python(TESTS.parent / "examples" / "accelerate_tracker.py")
    data = only_run("accelerate")
    assert (data.status, data.hparams) == ("finished", {"lr": 0.1})
    assert trackers.TENSORBOARD.read("accelerate").steps("train/loss") == list(range(20))
