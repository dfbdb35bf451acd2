"""The time of a small training step that logs, over that of the same step with no logger.

Fits with and without the logger take turns in one process, and each logged fit is compared with the
two beside it.
"""

import lightning.pytorch as pl
import numpy as np
import paddle
import torch

from benchmarks.calls import STEP_SECONDS, metrics_of
from benchmarks.clock import Clock
from benchmarks.contestants import FOUR, build, check_arrival, report_scalars, start_task
from runcast.callbacks.lightning import RunLogger
from runcast.callbacks.paddle import RunCallback

TURNS = 4
METRICS = metrics_of(10)


def clocks_for(name, scale):
    """Workers wake once a second, so runcast's fits need a lead-in and several seconds.

    The stock callbacks close with their fit, and are too far off to need more than one.
    """
    turns = max(1, round(TURNS * scale))
    if name == "runcast":
        return [Clock(100, 700) for _ in range(turns)]
    return [Clock(20, 300) for _ in range(1 if name == "stock" else -(-turns // 2))]


def slowdowns(fit, fit_logged, clocks):
    """Both take a batch size and a clock. The size is chosen for a 3 ms step."""

    def bare(size, steps=300):
        fit(size, clock := Clock(20, steps))
        return clock.step_seconds

    size = 64
    for _ in range(6):
        size = max(1, round(size * STEP_SECONDS / bare(size, 50)))
    samples, before = [], bare(size)
    for clock in clocks:
        fit_logged(size, clock)
        after = bare(size)
        usual, before = (before + after) / 2, after
        samples.append({"ratio": clock.step_seconds / usual})
    return samples


def lightning(name, scale):
    clocks = clocks_for(name, scale)
    if name == "none":
        return slowdowns(_fit_lightning, _fit_lightning, clocks)
    contestant = build(name)
    run = getattr(contestant, "run", None)
    contestant.log_metrics(METRICS, 0)
    contestant.settle()

    def fit_logged(size, clock):
        logger = RunLogger(run=run) if run else _Fanout(contestant)
        _fit_lightning(size, clock, logger, first_step=1 + clocks.index(clock) * clock.total)
        contestant.settle()

    samples = slowdowns(_fit_lightning, fit_logged, clocks)
    check_arrival(contestant.close(), 1 + sum(clock.total for clock in clocks))
    return samples


def paddle_model(name, scale):
    clocks = clocks_for(name, scale)
    count = sum(clock.total for clock in clocks)
    if name == "none":
        return slowdowns(_fit_paddle, _fit_paddle, clocks)
    if name == "stock":
        samples = slowdowns(_fit_paddle, _fit_stock_paddle, clocks)
        check_arrival(FOUR, count, "train/loss")
        return samples
    contestant = build(name)
    contestant.log_metrics(METRICS, 0)
    contestant.settle()

    def fit_logged(size, clock):
        _fit_paddle(size, clock, [RunCallback(run=contestant.run)])
        contestant.settle()

    samples = slowdowns(_fit_paddle, fit_logged, clocks)
    check_arrival(contestant.close(), count, "train/loss")
    return samples


def _fit_stock_paddle(size, clock):
    stock, glue = paddle.callbacks, _PaddleGlue()
    _fit_paddle(size, clock, [stock.VisualDL("visualdl"), stock.WandbCallback(), glue])


class _Module(pl.LightningModule):
    def __init__(self, clock, first_step):
        super().__init__()
        self._clock, self._first_step = clock, first_step
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))

    def training_step(self, batch):
        # `self.log_dict` alone would take longer than the whole step, with or without a logger.
        if self.logger:
            self.logger.log_metrics(METRICS, self._first_step + self.global_step)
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


def _fit_lightning(size, clock, logger=False, first_step=0):
    off = dict.fromkeys(
        ("enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
    )
    trainer = pl.Trainer(logger=logger, max_epochs=1, accelerator="cpu", **off)
    batches = [torch.randn(size, 256)] * clock.total
    trainer.fit(_Module(clock, first_step), torch.utils.data.DataLoader(batches, batch_size=None))


class _PaddleClock(paddle.callbacks.Callback):
    def __init__(self, clock):
        super().__init__()
        self.on_train_batch_end = lambda step, logs=None: clock.tick()


class _PaddleGlue(paddle.callbacks.Callback):
    """Paddle has no callback for ClearML or TensorBoard, so this is what a user would write."""

    def __init__(self):
        from torch.utils.tensorboard import SummaryWriter

        super().__init__()
        self._task, self._writer = start_task(), SummaryWriter("tensorboard")

    def on_train_batch_end(self, step, logs=None):
        report_scalars(self._task, {"train/loss": logs["loss"][0]}, step)
        self._writer.add_scalar("train/loss", logs["loss"][0], step)

    def on_train_end(self, logs=None):
        self._task.close()
        self._writer.close()


def _fit_paddle(size, clock, callbacks=()):
    nn = paddle.nn
    model = paddle.Model(nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)))
    model.prepare(paddle.optimizer.SGD(1e-3, model.parameters()), nn.MSELoss())
    batch = paddle.to_tensor(np.random.default_rng(0).normal(size=(size, 256)), "float32")
    batches = [[batch, batch]] * clock.total
    model.fit(batches, verbose=0, callbacks=[*callbacks, _PaddleClock(clock)])
