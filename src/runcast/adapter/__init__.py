"""What a framework's logger or callback needs of a run, beyond logging to it.

runcast's own loggers and callbacks are built on it.
"""

from runcast._delivery.registry import Backends
from runcast._status import status_after
from runcast.adapter._adapter import Adapter, ResumePoint
from runcast.adapter._checkpoints import CheckpointLog, LogModel

__all__ = ["Adapter", "Backends", "CheckpointLog", "LogModel", "ResumePoint", "status_after"]
