"""The time of a small training step that logs, over that of the same step with no logger.

A sample fits three times in one process: without, with and without the logger.
"""

import time

import lightning.pytorch as pl
import numpy as np
import paddle
import torch

from benchmarks.calls import metrics_of
from benchmarks.contestants import FOUR, build, check_arrival, report_scalars, start_task
from runcast.callbacks.lightning import RunLogger
from runcast.callbacks.paddle import RunCallback

STEP_SECONDS = 0.003
WARM_UP, BARE_STEPS = 20, 250


def steps_for(name):
    """Couriers wake once a second, so runcast needs several seconds for a fair figure."""
    return 250 if name.startswith("stock") else 1200


class Clock:
    """Times the steps after the warm-up, by when the trackers have opened."""

    def __init__(self, settle=lambda: None):
        self._settle = settle
        self.steps = 0

    def tick(self):
        self.steps += 1
        if self.steps == WARM_UP:
            self._settle()
            self._started = time.perf_counter()
        self._last = time.perf_counter()

    @property
    def step_seconds(self):
        return (self._last - self._started) / (self.steps - WARM_UP)


def slowdown(fit_bare, fit_logged):
    """`fit_bare` takes a batch size and a number of steps. The size is chosen for a 3 ms step."""
    size = 64
    for _ in range(3):
        size = max(1, round(size * STEP_SECONDS / fit_bare(size, 30)))
    before, logged, after = fit_bare(size, BARE_STEPS), fit_logged(size), fit_bare(size, BARE_STEPS)
    return {"ratio": 2 * logged / (before + after), "bare": (before + after) / 2}


def lightning(name):
    def fit_logged(size):
        if name == "none":
            return _fit_lightning(size, steps_for(name))
        contestant = build(name)
        logger = (
            RunLogger(run=contestant.run) if hasattr(contestant, "run") else _Fanout(contestant)
        )
        seconds = _fit_lightning(size, steps_for(name), logger, contestant.settle)
        check_arrival(contestant.close(), WARM_UP + steps_for(name))
        return seconds

    return slowdown(_fit_lightning, fit_logged)


def paddle_model(name):
    def fit_logged(size):
        if name == "none":
            return _fit_paddle(size, steps_for(name))
        if name.startswith("runcast"):
            contestant = build(name)
            seconds = _fit_paddle(
                size, steps_for(name), [RunCallback(run=contestant.run)], contestant.settle
            )
            check_arrival(contestant.close(), WARM_UP + steps_for(name), "train/loss")
            return seconds
        glue = _PaddleGlue(is_tuned=name != "stock:default")
        visualdl = paddle.callbacks.VisualDL("visualdl")
        seconds = _fit_paddle(
            size, steps_for(name), [visualdl, paddle.callbacks.WandbCallback(), glue]
        )
        check_arrival(FOUR, WARM_UP + steps_for(name), "train/loss")
        return seconds

    return slowdown(_fit_paddle, fit_logged)


class _Module(pl.LightningModule):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))

    def training_step(self, batch):
        self.log_dict(metrics_of(10))
        return self.layers(batch).square().mean()

    def on_train_batch_end(self, *args):
        self._clock.tick()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


class _Fanout(pl.loggers.Logger):
    name, version = "stock", 0

    def __init__(self, contestant):
        super().__init__()
        self._contestant = contestant

    def log_metrics(self, metrics, step=None):
        self._contestant.log_metrics(metrics, step)

    def log_hyperparams(self, params):
        pass


def _fit_lightning(size, steps, logger=False, settle=lambda: None):
    clock = Clock(settle)
    off = dict.fromkeys(
        ("enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
    )
    trainer = pl.Trainer(logger=logger, max_epochs=1, log_every_n_steps=1, accelerator="cpu", **off)
    batches = [torch.randn(size, 256)] * (WARM_UP + steps)
    trainer.fit(_Module(clock), torch.utils.data.DataLoader(batches, batch_size=None))
    return clock.step_seconds


class _PaddleClock(paddle.callbacks.Callback):
    def __init__(self, clock):
        super().__init__()
        self.on_train_batch_end = lambda step, logs=None: clock.tick()


class _PaddleGlue(paddle.callbacks.Callback):
    """Paddle has no callback for ClearML or TensorBoard, so this is what a user would write."""

    def __init__(self, is_tuned):
        from torch.utils.tensorboard import SummaryWriter

        super().__init__()
        self._task, self._writer = start_task(is_tuned), SummaryWriter("tensorboard")

    def on_train_batch_end(self, step, logs=None):
        report_scalars(self._task, {"train/loss": logs["loss"][0]}, step)
        self._writer.add_scalar("train/loss", logs["loss"][0], step)

    def on_train_end(self, logs=None):
        self._task.close()
        self._writer.close()


def _fit_paddle(size, steps, callbacks=(), settle=lambda: None):
    clock, nn = Clock(settle), paddle.nn
    model = paddle.Model(nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)))
    model.prepare(paddle.optimizer.SGD(1e-3, model.parameters()), nn.MSELoss())
    batch = paddle.to_tensor(np.random.default_rng(0).normal(size=(size, 256)), "float32")
    batches = [[batch, batch]] * (WARM_UP + steps)
    model.fit(batches, verbose=0, callbacks=[*callbacks, _PaddleClock(clock)])
    return clock.step_seconds
