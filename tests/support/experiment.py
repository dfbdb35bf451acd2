"""A small `Experiment`, and a job that signals itself in the middle of an iteration."""

import argparse
import os
import signal
from pathlib import Path

import paddle

from runcast.callbacks.paddle import Experiment
from support.pad import Data


def config(iterations=6, **more):
    training = {"max_iteration": iterations, "valid_interval": 3, "save_interval": 4}
    return {"training": training, "runcast": {"backends": ["tensorboard"]}, **more}


def dying_loader():
    signal.raise_signal(signal.SIGTERM)
    raise RuntimeError("the workers have exited")
    yield


class Line(Experiment):
    def setup_dataloader(self):
        data = Data(8)
        sampler = paddle.io.DistributedBatchSampler(data, 4)
        workers = getattr(self.args, "workers", 0)
        self.train_loader = paddle.io.DataLoader(data, batch_sampler=sampler, num_workers=workers)

    def setup_model(self):
        paddle.seed(0)
        # The optimizer's state goes by parameter names, which a new process would count anew.
        with paddle.utils.unique_name.guard():
            model = paddle.nn.Linear(2, 2)
        self.model = paddle.DataParallel(model) if self.parallel else model
        self.rate = paddle.optimizer.lr.ExponentialDecay(0.1, 0.9)
        self.optimizer = paddle.optimizer.Momentum(self.rate, 0.8, model.parameters())

    def train_batch(self):
        if self.iteration == getattr(self.args, "loader_dies_at", None) and self.rank == 1:
            self.iterator = dying_loader()
        inputs, labels = self.read_batch()
        loss = paddle.nn.functional.cross_entropy(self.model(inputs), labels)
        loss.backward()
        if self.iteration == getattr(self.args, "at", None):
            self.disturb()
        with paddle.utils.unique_name.guard():
            self.optimizer.step()
        self.optimizer.clear_grad()
        self.rate.step()
        self.visualizer.add_scalar("loss", loss, self.iteration)
        self.logger.info("rank %d did %d", self.rank, self.iteration)

    def valid(self):
        self.tracker.log_metrics({"epoch": self.epoch}, self.iteration)

    def disturb(self):
        if self.rank == paddle.distributed.get_world_size() - 1:
            for name in self.args.signals:
                if self.args.target == "group":
                    os.killpg(0, signal.Signals[name])
                else:
                    pid = os.getppid() if self.args.target == "parent" else os.getpid()
                    os.kill(pid, signal.Signals[name])


class Moved(Line):
    """Overrides Parakeet's hooks, on rank zero alone as its subclasses do."""

    def setup_output_dir(self):
        if self.rank == 0:
            self.output_dir = os.path.join(self.args.output, "moved")

    def setup_checkpointer(self):
        if self.rank == 0:
            self.checkpoint_dir = Path("saves")

    def setup_visualizer(self):
        if self.rank == 0:
            super().setup_visualizer()

    def setup_logger(self):
        if self.rank == 0:
            super().setup_logger()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--output", default="out")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nprocs", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=8)
    parser.add_argument("--loader-dies-at", type=int)
    parser.add_argument("--at", type=int)
    parser.add_argument("--signals", nargs="*")
    parser.add_argument("--target", choices=["self", "parent", "group"], default="self")
    parser.add_argument("--moved", action="store_true")
    args = parser.parse_args()
    (Moved if args.moved else Line).launch(config(args.iterations), args)
