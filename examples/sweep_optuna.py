"""An Optuna study over the Paddle classifier, with pruning.

Compare the trials with: runcast ls runs/digits-optuna --metric objective --mode max
"""

import optuna
import paddle
from paddle import nn
from paddle.io import TensorDataset, random_split
from sklearn.datasets import load_digits

from runcast.callbacks.paddle import OptunaPruning, RunCallback
from runcast.integrations.optuna import track

pixels, labels = load_digits(return_X_y=True)
digits = TensorDataset(
    [paddle.to_tensor(pixels / 16, "float32"), paddle.to_tensor(labels[:, None])]
)
train, valid = random_split(digits, [1438, 359])


@track(["visualdl", "tensorboard"], project="digits-optuna")
def objective(trial, run):
    hidden = trial.suggest_int("hidden", 8, 128, log=True)
    model = paddle.Model(nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10)))
    rate = trial.suggest_float("lr", 1e-4, 1e-1, log=True)
    optimizer = paddle.optimizer.Adam(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    callbacks = [RunCallback(run=run), OptunaPruning(trial, "eval/acc")]
    model.fit(train, valid, 128, epochs=4, verbose=0, callbacks=callbacks)
    return model.evaluate(valid, 128, verbose=0)["acc"]


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(study_name="digits", direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=6)
    print(f"Best accuracy: {study.best_value:.3f} with {study.best_params}")
