"""The interface between a run and one tracker.

A backend is driven by one background thread at a time: `open`, then any number of `write` and
`flush` calls, then `close`. It may block and it may raise. After an exception it is closed and
opened again, with backoff, and is given every event that was not known to be stored.

A package offers one under the entry-point group ``runcast.backends``.
"""

from runcast._config.environment import DEFAULT_PROJECT
from runcast._errors import RuncastError
from runcast._files import replacing
from runcast._media.fallbacks import OWN_PREFIX, MediaFallbacks
from runcast._origin.process import Origin
from runcast._store.folder import RunInfo
from runcast._values.hparams import flatten, merge
from runcast._values.secrets import REDACTED
from runcast._values.text import for_shell, text_of
from runcast.backend._base import OFFLINE, Backend, NotUploadedError, Trial, UnavailableError
from runcast.backend._context import Context
from runcast.backend._names import SeriesNames

__all__ = [
    "DEFAULT_PROJECT",
    "OFFLINE",
    "OWN_PREFIX",
    "REDACTED",
    "Backend",
    "Context",
    "MediaFallbacks",
    "NotUploadedError",
    "Origin",
    "RunInfo",
    "RuncastError",
    "SeriesNames",
    "Trial",
    "UnavailableError",
    "flatten",
    "for_shell",
    "merge",
    "replacing",
    "text_of",
]
