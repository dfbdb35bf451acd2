"""The core's stateless helpers that our callbacks share, and that are not worth a public promise.

A run is reached only through `runcast.adapter`. No other module of `callbacks/` imports a private
one of the core, but for the two in `paddle/` that are a part of `autolog`.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from runcast._autolog.switch import current as current_capture
from runcast._config.environment import default_dir, default_project
from runcast._delivery.registry import default_backends
from runcast._errors import warn
from runcast._files import StrPath, marks_of, read_json, write_json
from runcast._hooks.held_signals import HeldSignals
from runcast._hooks.imports import import_safely, is_installed
from runcast._hooks.patches import Hook, Patches
from runcast._hooks.signals import SIGTERM_SECONDS
from runcast._media.binning import bin_tensors
from runcast._media.classification import DEFAULT_THRESHOLDS
from runcast._media.figures import is_figure
from runcast._media.histograms import DEFAULT_BINS, MAX_BINS, SHARD
from runcast._media.images import CHANNEL_COUNTS, ValueRange, check_range
from runcast._media.layers import is_annotated
from runcast._media.pending import is_gallery
from runcast._ranks.distributed import gather
from runcast._ranks.rank import NullExperiment
from runcast._ranks.shards import Attendance, can_gather, is_sharded, local, whole
from runcast._status import Closing
from runcast._values.arrays import is_array, is_data_frame, is_shard, to_numpy
from runcast._values.checks import check_choice, check_count
from runcast._values.hparams import to_hparams
from runcast._values.networks import Network
from runcast._values.scalars import to_float
from runcast.adapter import Adapter
from runcast.events import Status


class Reporter(Closing):
    """A logger or callback that closes its adapter at the end of `with`."""

    _adapter: Adapter

    def _close(self, status: Status | None) -> None:
        self._adapter.close(status)
