"""One run for each job of a Hydra multirun, over the Lightning classifier.

Run it with: python sweep_hydra.py --multirun lr=0.001,0.01 hidden=16,64
"""

from dataclasses import dataclass

import hydra
from digits_lightning import Classifier, fit_briefly
from hydra.core.config_store import ConfigStore

import runcast


@dataclass
class Config:
    lr: float = 0.01
    hidden: int = 64


ConfigStore.instance().store("config", Config)


@hydra.main(config_name="config", version_base=None)
def main(config):
    with runcast.Run(["visualdl", "tensorboard"], project="digits-hydra") as run:
        fit_briefly(Classifier(**run.connect(config)), run)


if __name__ == "__main__":
    main()
