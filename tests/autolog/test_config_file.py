"""The config of a project that runcast has no hooks for."""

from pathlib import Path

import pytest

from support.processes import cli, only_run, script

SCRIPT = """
import argparse, yaml

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--config")
    parser.add_argument("--rate", type=float)
    parser.add_argument("-o", nargs="*", default=[])
    args = parser.parse_args()
    config = yaml.safe_load(open(args.config))
    {change}
    from runcast._autolog.switch import current
    current().begin().log_metrics({{"loss": 1}})

main()
"""
NESTED = "config['runner']['epochs'] = 2"
FLAT = "flat = {f'runner.{k}': v for k, v in {**config['runner'], 'epochs': 2}.items()}"
SET = ("-o", "runner.epochs=2")


@pytest.mark.parametrize(
    ("change", "words", "expected", "note"),
    [
        (NESTED, SET, {"runner": {"epochs": 2, "lr": 0.1}}, ""),
        (FLAT, SET, {"runner.epochs": 2, "runner.lr": 0.1}, ""),
        ("epochs = 2", SET, {"runner": {"lr": 0.1}}, "changed them: runner.epochs"),
        ("del config", ("--rate=1",), {"runner": {"epochs": 9, "lr": 0.1}}, "may have changed"),
        ("del config", (), {"runner": {"epochs": 9, "lr": 0.1}}, ""),
    ],
)
def test_the_values_that_were_used_are_recorded_or_else_the_doubt(change, words, expected, note):
    Path("job.yaml").write_text("runner: {epochs: 9, lr: 0.1}")
    cli("exec", "--", script(SCRIPT.format(change=change)), "--config", "job.yaml", *words)
    hparams = {k: v for k, v in only_run().hparams.items() if k not in ("config", "rate", "o")}
    said = hparams.pop("config_note", "")
    assert (hparams, bool(said)) == (expected, bool(note))
    assert note in said


@pytest.mark.parametrize("switch", ["on", "off"])
def test_credentials_stay_out_and_the_switch_keeps_all_out(switch):
    Path("job.yaml").write_text("lr: 0.1\napi_key: hunter2hunter2")
    words = (script(SCRIPT.format(change="")), "--config=job.yaml")
    cli("exec", "--", *words, RUNCAST_CONFIGS=switch)
    assert ("lr" in only_run().hparams) == (switch == "on")
    assert b"hunter2" not in (only_run().dir / "journal.bin").read_bytes()
