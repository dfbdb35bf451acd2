"""Log a training run once and see it in ClearML, VisualDL, W&B and TensorBoard.

Example::

    import runcast

    with runcast.Run(["visualdl", "wandb"], project="digits") as run:
        run.log_hparams({"lr": 1e-3})
        run.log_metrics({"train/loss": 0.42}, step=1)
"""

from importlib.metadata import version as _version

from runcast._autolog import Autolog, autolog
from runcast._autolog.report_to import offer as _offer_report_to
from runcast._config.environment import captured as _captured
from runcast._download import download_checkpoint
from runcast._errors import RuncastError, RuncastWarning, RunInUseError
from runcast._hooks.debug_log import follow_log_variable as _follow_log_variable
from runcast._origin.command import prepare_for_agents as _prepare_for_agents
from runcast._pickles import offer_old_names as _offer_old_names
from runcast._reading.run import RunData, read
from runcast._reading.runs import RunList, read_runs
from runcast._run.run import Run
from runcast._store.best import Best
from runcast.backend import Backend

__version__ = _version("runcast")

_follow_log_variable()
_offer_old_names()
_offer_report_to()
_prepare_for_agents(keeps_arguments="arguments" in _captured(None))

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
