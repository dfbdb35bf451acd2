"""A hand-written Paddle loop over scikit-learn's digits. Stop it, and run it again to resume.

python examples/paddle_experiment.py --output exp --nprocs 2
visualdl --logdir exp
"""

import argparse
import zlib  # noqa: F401  Paddle 2.6 crashes scikit-learn's import unless this comes first.

import paddle
from paddle import nn
from paddle.io import DataLoader, DistributedBatchSampler, TensorDataset
from sklearn.datasets import load_digits

from runcast.callbacks.paddle import Experiment

CONFIG = {
    "learning_rate": 0.01,
    "batch_size": 64,
    "training": {"max_iteration": 200, "valid_interval": 50, "save_interval": 100},
    "runcast": {"backends": ["visualdl", "tensorboard"], "project": "digits"},
}


class Digits(Experiment):
    def setup_dataloader(self):
        pixels, labels = load_digits(return_X_y=True)
        tensors = [paddle.to_tensor(pixels / 16, "float32"), paddle.to_tensor(labels[:, None])]
        train = TensorDataset([tensor[:1438] for tensor in tensors])
        sampler = DistributedBatchSampler(train, self.config["batch_size"], shuffle=True)
        self.train_loader = DataLoader(train, batch_sampler=sampler)
        self.held_out = [tensor[1438:] for tensor in tensors]

    def setup_model(self):
        paddle.seed(0)
        model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        self.model = paddle.DataParallel(model) if self.parallel else model
        rate = self.config["learning_rate"]
        self.optimizer = paddle.optimizer.Adam(rate, parameters=model.parameters())

    def train_batch(self):
        pixels, labels = self.read_batch()
        loss = nn.functional.cross_entropy(self.model(pixels), labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        self.visualizer.add_scalar("train/loss", loss, self.iteration)

    @paddle.no_grad()
    def valid(self):
        pixels, labels = self.held_out
        accuracy = float(paddle.metric.accuracy(self.model(pixels), labels))
        self.logger.info("Accuracy at iteration %d: %.3f", self.iteration, accuracy)
        self.tracker.log_metrics({"valid/accuracy": accuracy}, self.iteration)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--output", default="runs/experiment")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nprocs", type=int, default=1)
    parser.add_argument("--checkpoint_path")
    Digits.launch(CONFIG, parser.parse_args())
