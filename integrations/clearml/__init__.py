"""ClearML, online or as a session that `Task.import_offline_session` takes."""

from runcast.integrations.clearml._backend import ClearMLBackend

__all__ = ["ClearMLBackend"]
