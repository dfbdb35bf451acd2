"""Log a training run once and see it in ClearML, VisualDL, W&B and TensorBoard.

Example::

    import runcast

    with runcast.Run(["visualdl", "wandb"], project="digits") as run:
        run.log_hparams({"lr": 1e-3})
        run.log_metrics({"train/loss": 0.42}, step=1)
"""

from importlib.metadata import version as _version

from runcast._arguments.agent import prepare as _prepare_for_agent
from runcast._arguments.command import note_import as _note_import
from runcast._autolog import Autolog, autolog
from runcast._download import download_checkpoint
from runcast._errors import RuncastError, RuncastWarning, RunInUseError
from runcast._process.debug_log import follow_log_variable as _follow_log_variable
from runcast._reading.run import RunData, read
from runcast._reading.runs import RunList, read_runs
from runcast._run.run import Run
from runcast._store.best import Best
from runcast.backend import Backend

__version__ = _version("runcast")

_follow_log_variable()
_note_import()
_prepare_for_agent()

__all__ = [
    "Autolog",
    "Backend",
    "Best",
    "Run",
    "RunData",
    "RunInUseError",
    "RunList",
    "RuncastError",
    "RuncastWarning",
    "autolog",
    "download_checkpoint",
    "read",
    "read_runs",
]
