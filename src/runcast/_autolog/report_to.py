"""Has Hugging Face's trainer accept `report_to="runcast"`, if and when it is imported."""

from __future__ import annotations

import importlib
from types import ModuleType

from runcast._hooks.patches import Patches


def offer() -> None:
    Patches("runcast").on_import("transformers.integrations.integration_utils", _add_name)


def _add_name(integrations: ModuleType) -> None:
    # By name and late, since the callbacks lie above this layer.
    callback = importlib.import_module("runcast.callbacks.huggingface").ReportToCallback
    integrations.INTEGRATION_TO_CALLBACK.setdefault("runcast", callback)
