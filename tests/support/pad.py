"""A small Paddle model, and a job that trains it as the command line says."""

import argparse
import atexit
import multiprocessing.util
import os
import signal
import sys

import numpy as np
import paddle

from runcast.callbacks.paddle import RunCallback


class Data(paddle.io.Dataset):
    def __init__(self, size=10):
        self.inputs = np.random.default_rng(0).normal(size=(size, 2)).astype("float32")
        self.labels = (self.inputs.sum(1, keepdims=True) > 0).astype("int64")

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index], self.labels[index]


def model(rate=0.1, loss=None, metrics=True):
    paddle.seed(0)
    built = paddle.Model(paddle.nn.Linear(2, 2))
    optimizer = paddle.optimizer.Momentum(rate, 0.8, built.parameters(), weight_decay=0.01)
    accuracy = paddle.metric.Accuracy() if metrics else None
    built.prepare(optimizer, loss or paddle.nn.CrossEntropyLoss(), accuracy)
    return built


def fit(built, *callbacks, size=10, **options):
    defaults = {"batch_size": 4, "epochs": 2, "verbose": 0, "shuffle": False}
    built.fit(Data(size), Data(), callbacks=list(callbacks), **{**defaults, **options})


def mean_loss(built, data):
    outputs = built.network(paddle.to_tensor(data.inputs))
    return float(paddle.nn.functional.cross_entropy(outputs, paddle.to_tensor(data.labels)))


class Kill(paddle.callbacks.Callback):
    def __init__(self, after):
        self._left = after

    def on_train_batch_end(self, step, logs=None):
        self._left -= 1
        if self._left == 0:
            os.kill(os.getpid(), signal.SIGKILL)


def work(args, callback):
    if paddle.distributed.get_world_size() > 1:
        paddle.distributed.init_parallel_env()
    built = model(args.rate)
    if args.load:
        built.load(args.load)
    callbacks = [] if args.zero_only and paddle.distributed.get_rank() else [callback]
    if args.fail and paddle.distributed.get_rank():
        raise ValueError("bad batch")
    fit(built, *callbacks, Kill(args.kill), size=args.size, epochs=args.epochs, save_dir="saves")


def work_in_child(args, callback):
    """Rarely, rank zero crashes in native code after Python has ended. This skips that part."""
    work(args, callback)
    multiprocessing.util.Finalize(None, _exit_after_hooks, exitpriority=-1000)


def _exit_after_hooks():
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--backends", default="visualdl,tensorboard,wandb,clearml")
    parser.add_argument("--id")
    parser.add_argument("--load")
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--kill", type=int, default=0)
    parser.add_argument("--fail", action="store_true")
    parser.add_argument("--spawn", action="store_true")
    parser.add_argument("--sync", action="store_true")
    parser.add_argument("--zero-only", action="store_true")
    args = parser.parse_args()

    callback = RunCallback(args.backends, id=args.id, sync_dist=args.sync, log_model=True)
    if args.spawn:
        paddle.distributed.spawn(work_in_child, (args, callback), nprocs=2, backend="gloo")
    else:
        work(args, callback)


if __name__ == "__main__":
    main()
