"""Each backend in each of its modes, with the vendor's own reader of what it was given."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from support.trackers import clearml, tensorboard, visualdl, wandb


@dataclass(frozen=True)
class Tracker:
    name: str
    find_runs: object
    options: dict = field(default_factory=dict)
    server_variable: str | None = None

    def __str__(self):
        return self.name + "-offline" * self.is_offline

    @property
    def is_offline(self):
        return bool(self.options.get("offline"))

    @property
    def backends(self):
        return {self.name: self.options}

    def is_set_up(self):
        return self.server_variable is None or self.server_variable in os.environ

    def runs(self, project, root="runs"):
        return self.find_runs(Path(root, project).absolute())

    def read(self, project, root="runs"):
        """The project's run, which must be its only one."""
        [run] = self.runs(project, root)
        return run


VISUALDL = Tracker("visualdl", visualdl.find_runs)
TENSORBOARD = Tracker("tensorboard", tensorboard.find_runs)
WANDB = Tracker("wandb", wandb.find_runs, {}, "WANDB_API_KEY")
WANDB_OFFLINE = Tracker("wandb", wandb.find_offline_runs, {"offline": True})
CLEARML = Tracker("clearml", clearml.find_runs, {}, "CLEARML_API_HOST")
CLEARML_OFFLINE = Tracker("clearml", clearml.import_runs, {"offline": True}, "CLEARML_API_HOST")

FOUR = (VISUALDL, TENSORBOARD, WANDB, CLEARML)
ALL = (*FOUR, WANDB_OFFLINE, CLEARML_OFFLINE)
NAMES = [tracker.name for tracker in FOUR]
