"""What a front may ask about a run's trackers."""

from __future__ import annotations

from runcast._run.run import Run
from runcast._run.uploads import outlets_of


def has_backend(run: Run, name: str) -> bool:
    return any(spec.name == name for spec in run._recorder.settings.backends)


def outlets(run: Run) -> set[str]:
    return outlets_of(run._recorder)


def would_adopt(run: Run, name: str) -> bool:
    """Whether the run, opened now, would report into a run of this tracker that the user opened."""
    specs = run._recorder.settings.backends
    return any(
        spec.name == name and not spec.given and spec.build().attach(lambda: None) for spec in specs
    )
