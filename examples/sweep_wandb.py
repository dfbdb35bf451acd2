"""A W&B sweep over the Lightning classifier. It needs an account, since the server searches."""

import wandb
from digits_lightning import Classifier, fit_briefly

import runcast

SWEEP = {
    "method": "random",
    "metric": {"name": "eval/acc", "goal": "maximize"},
    "parameters": {"lr": {"min": 1e-4, "max": 1e-1}, "hidden": {"values": [16, 64]}},
}


def trial():
    with runcast.Run(["wandb", "visualdl"], project="digits-wandb") as run:
        fit_briefly(Classifier(**run.connect({"lr": 0.01, "hidden": 64})), run)


if __name__ == "__main__":
    wandb.agent(wandb.sweep(SWEEP, project="digits-wandb"), trial, count=2)
