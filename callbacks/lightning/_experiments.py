"""What `experiment` gives in place of an SDK's own object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from runcast import Run, RuncastError, RunInUseError
from runcast.adapter import Adapter
from runcast.callbacks._helpers import NullExperiment
from runcast.callbacks.lightning._bases import DummyExperiment

STEP_KEY = "trainer/global_step"

_RETURNING = ("define_metric", "log_artifact", "use_artifact")


class OtherRank(NullExperiment, DummyExperiment):
    """Does nothing and has no state. As with Lightning's own, most calls return None."""

    def __getattr__(self, name: str) -> NullExperiment:
        return NullExperiment() if name in _RETURNING else super().__getattr__(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return None


class Native:
    """The SDK's own object, fetched at each use, since Lightning reads `experiment` too early."""

    def __init__(self, run: Run, backend: str) -> None:
        vars(self).update(_adapter=Adapter(run=run), _backend_name=backend)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            return getattr(self._fetch(), name)
        except RunInUseError:
            raise
        except RuncastError as error:
            return self._stand_in_for(name, error)

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            setattr(self._fetch(), name, value)
        except RunInUseError:
            raise
        except RuncastError as error:
            self._set_without_sdk(name, value, error)

    def _fetch(self) -> Any:
        return self._adapter.run.native(self._backend_name)

    def _stand_in_for(self, name: str, error: RuncastError) -> Any:
        self._report(error)
        return self._log_numbers if name == "log" else NullExperiment()

    def _set_without_sdk(self, name: str, value: Any, error: RuncastError) -> None:
        self._report(error)

    def _report(self, error: RuncastError) -> None:
        message = f"Calls on `experiment` do nothing, except `log`: {str(error).rstrip('.')}."
        self._adapter.report(message, error)

    def _log_numbers(
        self, data: Mapping[str, Any], step: int | None = None, **options: Any
    ) -> None:
        values = dict(data)
        self._adapter.run.log_metrics(values, values.pop(STEP_KEY, step))
