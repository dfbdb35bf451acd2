"""Classifies scikit-learn's digits with Paddle, and reports to all four trackers.

With no accounts, run it with WANDB_MODE=offline and CLEARML_OFFLINE_MODE=1.
"""

import numpy as np
import paddle
from paddle import nn
from paddle.io import TensorDataset, random_split
from sklearn.datasets import load_digits

from runcast.callbacks.paddle import RunCallback


def main():
    paddle.seed(0)
    np.random.seed(0)
    pixels, labels = load_digits(return_X_y=True)
    digits = TensorDataset(
        [paddle.to_tensor(pixels / 16, "float32"), paddle.to_tensor(labels[:, None])]
    )
    train, valid = random_split(digits, [1438, 359])

    model = paddle.Model(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)))
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())

    trackers = ["clearml", "visualdl", "wandb", "tensorboard"]
    with RunCallback(trackers, project="digits", name="paddle", log_model=True) as callback:
        saves = str(callback.run.dir / "checkpoints")
        model.fit(train, valid, 64, epochs=10, save_dir=saves, verbose=0, callbacks=[callback])
    print(f"Paddle accuracy: {model.evaluate(valid, 64, verbose=0)['acc']:.3f}")


if __name__ == "__main__":
    main()
