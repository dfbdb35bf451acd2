"""A Ray Tune sweep over the Paddle classifier, in which ASHA stops the worse trials early.

Compare the trials with: runcast ls runs/digits-ray --best eval/acc --mode max
"""

import paddle
from paddle import nn
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from sklearn.datasets import load_digits

from runcast.callbacks.paddle import RunCallback

EPOCHS = 4


class ReportToTune(paddle.callbacks.Callback):
    def on_eval_end(self, logs=None):
        tune.report({"acc": logs["acc"]})


def train(config):
    pixels, labels = load_digits(return_X_y=True)
    digits = paddle.io.TensorDataset(
        [paddle.to_tensor(pixels / 16, "float32"), paddle.to_tensor(labels[:, None])]
    )
    training, valid = paddle.io.random_split(digits, [1438, 359])
    model = paddle.Model(nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)))
    optimizer = paddle.optimizer.Adam(config["lr"], parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    logger = RunCallback(["visualdl", "tensorboard"], project="digits-ray")
    logger.run.log_hparams(config)
    model.fit(training, valid, 128, epochs=EPOCHS, verbose=0, callbacks=[logger, ReportToTune()])


if __name__ == "__main__":
    # Tune would also stop a trial that reaches max_t, and that one would read "pruned".
    scheduler = ASHAScheduler(metric="acc", mode="max", max_t=EPOCHS + 1, reduction_factor=2)
    tuner = tune.Tuner(
        train,
        param_space={"lr": tune.grid_search([1e-2, 1e-4, 1e-5])},
        tune_config=tune.TuneConfig(scheduler=scheduler, max_concurrent_trials=1),
    )
    best = tuner.fit().get_best_result("acc", "max")
    print(f"Best accuracy: {best.metrics['acc']:.3f} with {best.config}")
