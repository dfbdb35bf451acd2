"""A script's arguments: recorded so that a task shows them, and edited when an agent runs it again.

Each parser has a module, whose `watch` wraps it. Only under an agent or `runcast exec` does a
wrapper change or record anything. Otherwise `parsers` looks for what was parsed, as a run opens.
"""

from runcast.integrations.clearml._rerun.agent import prepare
from runcast.integrations.clearml._rerun.edits import current as current_edits
from runcast.integrations.clearml._rerun.parsed import config_paths, edit_config, note_connected
from runcast.integrations.clearml._rerun.parsers import ArgumentFeed, watch

__all__ = [
    "ArgumentFeed",
    "config_paths",
    "current_edits",
    "edit_config",
    "note_connected",
    "prepare",
    "watch",
]
"""What the core uses, through `_origin.command.agents`."""
