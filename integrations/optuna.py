"""One run for each trial of an Optuna study."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from runcast import Run
from runcast._delivery.registry import resolve
from runcast.adapter import Adapter, Backends, status_after
from runcast.events import Status

__all__ = ["track"]

_Result = TypeVar("_Result")


def track(
    backends: Backends = None, *, metric: str = "objective", **options: Any
) -> Callable[[Callable[[Any, Run], _Result]], Callable[[Any], _Result]]:
    """Turn `objective(trial, run)` into an objective for `study.optimize`.

    Each trial's run gets its parameters, its result and its status, and is delivered while the
    next trial goes on. By default it is named `trial-<number>`, in the group of the study's name.

    Args:
        backends: As for `Run`.
        metric: The key of the result, unless the study has names for its metrics.
        options: The other arguments of `Run`, but for `id`.

    Example::

        @track(["wandb", "visualdl"], project="digits")
        def objective(trial, run):
            model = Classifier(lr=trial.suggest_float("lr", 1e-4, 1e-1, log=True))
            trainer = Trainer(logger=RunLogger(run=run))
            trainer.fit(model, train, valid)
            return trainer.callback_metrics["train/loss"].item()

        optuna.create_study().optimize(objective, n_trials=3)
    """
    if callable(backends):
        raise TypeError("Write @track() or @track(backends), with the brackets.")
    if "id" in options:
        raise ValueError("id= would merge the trials into one run. Give group= or name= instead.")
    # A set-up mistake raises here, and not in the first trial. A `Run` with the backends would
    # check them too, but would take an agent's task for itself.
    resolve(backends)
    Run([], **options)

    def decorate(objective: Callable[[Any, Run], _Result]) -> Callable[[Any], _Result]:
        @functools.wraps(objective)
        def tracked(trial: Any) -> _Result:
            study = getattr(trial, "study", None)  # A fixed or frozen trial has none.
            labels = {"name": f"trial-{trial.number}", "group": study and study.study_name}
            adapter = Adapter(backends, **{**labels, **options})
            run = adapter.run
            trial.set_user_attr("runcast_id", run.id)
            status: Status = "failed"
            try:
                keys = _log_goals(adapter, study, metric)
                result = objective(trial, run)
                status = _log_result(run, result, keys, metric)
                return result
            except BaseException as error:
                status = status_after(error)
                raise
            finally:
                try:
                    run.log_hparams(trial.params)
                finally:
                    adapter.close(status, wait=False)

        return tracked

    return decorate


def _log_goals(adapter: Adapter, study: Any, metric: str) -> Sequence[str] | None:
    """Returns the keys of the study's objectives."""
    if study is None:
        return None
    keys = getattr(study, "metric_names", None) or _keys(metric, len(study.directions))
    for key, direction in zip(keys, study.directions, strict=False):
        adapter.infer_goal(key, "max" if direction.name == "MAXIMIZE" else "min")
    return keys


def _keys(metric: str, count: int) -> list[str]:
    return [metric] if count == 1 else [f"{metric}/{index}" for index in range(count)]


def _log_result(run: Run, result: Any, names: Sequence[str] | None, metric: str) -> Status:
    """Optuna fails a trial whose result is not numbers, or is NaN."""
    has_several = isinstance(result, Sequence) and not isinstance(result, str)
    results = list(result) if has_several else [result]
    keys = names or _keys(metric, len(results))
    values = {}
    for key, value in zip(keys, results, strict=False):
        with contextlib.suppress(Exception):  # Optuna says what is wrong with it.
            values[key] = float(value)
    run.log_metrics(values, run.last_step or 0)
    has_failed = len(values) < len(results) or any(map(math.isnan, values.values()))
    return "failed" if has_failed else "finished"
