"""A task that ClearML's optimizer can clone. It needs a server, and agents for the search.

Run it once as it is. Then search with: python sweep_clearml.py --optimize TASK_ID
"""

import argparse

from digits_lightning import Classifier, fit_briefly

import runcast


def train():
    with runcast.Run("clearml", project="digits-clearml") as run:
        fit_briefly(Classifier(**run.connect({"lr": 0.01, "hidden": 64})), run)


def optimize(task_id):
    from clearml.automation import HyperParameterOptimizer, UniformParameterRange

    optimizer = HyperParameterOptimizer(
        base_task_id=task_id,
        hyper_parameters=[UniformParameterRange("General/lr", 1e-4, 1e-1)],
        objective_metric_title="eval",
        objective_metric_series="acc",
        objective_metric_sign="max",
        total_max_jobs=6,
    )
    optimizer.start()
    optimizer.wait()
    optimizer.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--optimize", metavar="TASK_ID")
    if base := parser.parse_args().optimize:
        optimize(base)
    else:
        train()
