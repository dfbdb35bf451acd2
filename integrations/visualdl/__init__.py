"""VisualDL, written as its own protobuf records."""

from runcast.integrations.visualdl._backend import VisualDLBackend

__all__ = ["VisualDLBackend"]
