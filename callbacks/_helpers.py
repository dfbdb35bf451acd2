"""The core's stateless helpers that our callbacks share, and that are not worth a public promise.

Nothing here touches a run: that goes through `runcast.adapter`. No other module of `callbacks/`
imports a private one of the core, but for the two in `paddle/` that are a part of `autolog`.
"""

from runcast._config.environment import default_dir, default_project
from runcast._delivery.registry import default_backends
from runcast._errors import say, say_once, warn
from runcast._files import Mark, StrPath, marks_of, read_json, replacing, write_json
from runcast._hooks.held_signals import SIGNALS, HeldSignals
from runcast._hooks.imports import import_safely, is_installed
from runcast._hooks.patches import Hook, Patches
from runcast._hooks.signals import SIGTERM_SECONDS
from runcast._media.binning import bin_all, is_shard
from runcast._media.classification import DEFAULT_THRESHOLDS
from runcast._media.figures import is_figure
from runcast._media.histograms import DEFAULT_BINS, MAX_BINS, is_count_of_bins
from runcast._media.images import CHANNEL_COUNTS, ValueRange, check_range
from runcast._media.pending import is_gallery
from runcast._ranks.distributed import gather
from runcast._ranks.rank import NullExperiment
from runcast._status import Closing
from runcast._values.arrays import is_array, is_data_frame, to_numpy
from runcast._values.checks import check_choice, check_count
from runcast._values.hparams import to_hparams
from runcast._values.networks import Network
from runcast._values.scalars import to_float

__all__ = [
    "CHANNEL_COUNTS",
    "DEFAULT_BINS",
    "DEFAULT_THRESHOLDS",
    "MAX_BINS",
    "SIGNALS",
    "SIGTERM_SECONDS",
    "Closing",
    "HeldSignals",
    "Hook",
    "Mark",
    "Network",
    "NullExperiment",
    "Patches",
    "StrPath",
    "ValueRange",
    "bin_all",
    "check_choice",
    "check_count",
    "check_range",
    "default_backends",
    "default_dir",
    "default_project",
    "gather",
    "import_safely",
    "is_array",
    "is_count_of_bins",
    "is_data_frame",
    "is_figure",
    "is_gallery",
    "is_installed",
    "is_shard",
    "marks_of",
    "read_json",
    "replacing",
    "say",
    "say_once",
    "to_float",
    "to_hparams",
    "to_numpy",
    "warn",
    "write_json",
]
