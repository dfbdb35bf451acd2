"""Runs as pandas data frames."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from runcast._values.hparams import flatten

if TYPE_CHECKING:
    from runcast._reading.run import RunData


def frame_of_steps(metrics: Mapping[str, list[tuple[int, float]]]) -> Any:
    """Of two values at one step, the later stands."""
    pandas = _pandas()
    columns = {key: pandas.Series(dict(points), dtype=float) for key, points in metrics.items()}
    return pandas.DataFrame(columns).sort_index().rename_axis("step")


def frame_of_runs(runs: Iterable[RunData]) -> Any:
    labels = ["id", "project", "name", "group", "status", "tags", "last_step"]
    rows = [
        {
            **{label: getattr(run, label) for label in labels},
            **{f"hparams/{name}": value for name, value in flatten(run.hparams).items()},
            **{f"summary/{name}": value for name, value in run.summary.items()},
            **{f"last/{key}": value for key, value in run.last_values.items()},
        }
        for run in runs
    ]
    return _pandas().DataFrame(rows, columns=None if rows else labels)


def _pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_pandas needs pandas. Run: pip install pandas") from error
    return pandas
