"""What a checkpoint and a round of histograms cost the thread that trains."""

import time
from functools import partial

import lightning.pytorch as pl
import paddle
import torch

import runcast
from benchmarks.clock import seconds_of
from runcast.adapter import CheckpointLog
from runcast.callbacks._watching import log_histograms
from runcast.callbacks.lightning import RunLogger
from runcast.callbacks.paddle import RunCallback

FLOATS_IN_A_GIB = 1 << 28
EPOCH_SECONDS = 3
TURNS = 3
BINS = 64


def checkpoint(name, scale):
    """How long each way to log one file holds up training, over the `torch.save` of that size."""
    weights = torch.ones(round(scale * FLOATS_IN_A_GIB))
    saving = seconds_of(torch.save, weights, "model.pt")
    if name == "stock":
        import wandb

        with wandb.init() as stock:
            return {"ratio": seconds_of(stock.log_model, "model.pt") / saving}
    # Only a framework's copy competes with delivery. The others are spared the upload.
    delivery = None if (is_fit := name in ("lightning", "paddle")) else "later"
    with runcast.Run("wandb", delivery=delivery, close_timeout=600) as run:
        run.log_metrics({"loss": 1})
        run.flush()
        if is_fit:
            fit = _saves_of_lightning if name == "lightning" else _saves_of_paddle
            seconds = fit(run, weights)
        else:
            seconds = seconds_of(partial(run.log_checkpoint, immutable=name == "link"), "model.pt")
    files = [file for saved in runcast.read(run.dir).checkpoints for file in saved.files]
    if not (files and all(file["sha256"] for file in files)):
        raise RuntimeError(f"the checkpoints are not all on record with their hashes: {files}")
    return {"ratio": seconds / saving}


def _delays(owner, method):
    """The time of each call of a method, with that of any wait before the save that follows."""
    seconds, logging, waiting = [0.0], getattr(owner, method), CheckpointLog._wait_to_write

    def wait(paths):
        seconds[-1] += seconds_of(waiting, paths)

    def log(self, *arguments):
        seconds.append(seconds_of(logging, self, *arguments))

    setattr(owner, method, log)
    CheckpointLog._wait_to_write = staticmethod(wait)
    return seconds


def _saves_of_lightning(run, weights):
    """The first of two saves to one path. The fit's end waits for the second one's copy."""

    class Module(pl.LightningModule):
        def training_step(self, batch):
            time.sleep(EPOCH_SECONDS)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    model, seconds = Module(), _delays(RunLogger, "after_save_checkpoint")
    model.weights = torch.nn.Parameter(weights)
    saves = pl.callbacks.ModelCheckpoint("saves", "model", enable_version_counter=False)
    logger = RunLogger(run=run, log_model="all")
    pl.Trainer(logger=logger, callbacks=[saves], max_epochs=2, accelerator="cpu").fit(model, [0])
    return seconds[1]


def _saves_of_paddle(run, weights):
    """That of the first epoch. `final` comes after the fit's end, and is copied at once."""
    network, seconds = paddle.nn.Linear(1, 1), _delays(RunCallback, "_on_save")
    network.weights = network.create_parameter([len(weights)], is_bias=True)
    model = paddle.Model(network)
    model.prepare(paddle.optimizer.SGD(0.1, [network.weight]), paddle.nn.MSELoss())
    epoch = paddle.callbacks.Callback()
    epoch.on_train_batch_end = lambda *_: time.sleep(EPOCH_SECONDS)
    callbacks = [RunCallback(run=run, log_model="all"), epoch]
    batches = [[paddle.ones([1, 1])] * 2]
    model.fit(batches, epochs=2, save_dir="saves", save_freq=2, verbose=0, callbacks=callbacks)
    return seconds[1]


def histograms(name, scale):
    """One round over 50 million weights and their gradients, on a GPU if there is one."""
    import wandb

    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers = [torch.nn.Linear(1024, 1024) for _ in range(max(1, round(48 * scale)))]
    model = torch.nn.Sequential(*layers).to(device)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    with wandb.init() as stock, runcast.Run([]) as run:

        def watch():
            # What the hooks of `wandb.watch(model, log="all")` call, without a step around them.
            for key, parameter in model.named_parameters():
                stock._torch.log_tensor_stats(parameter.data, f"parameters/{key}")
                stock._torch.log_tensor_stats(parameter.grad, f"gradients/{key}")

        def bare():
            tensors = [tensor for p in model.parameters() for tensor in (p.data, p.grad)]
            torch.stack([torch.cat([t.histc(BINS), t.norm()[None]]) for t in tensors]).cpu()

        def ours(step):
            options = {"weights": True, "gradients": True, "bins": BINS}
            log_histograms([run], model.named_parameters(), step, **options)
            run.flush()

        turns = [(seconds_of(ours, at), seconds_of(watch), seconds_of(bare)) for at in range(TURNS)]
    return [
        {"seconds": own, "watch": own / most, "bare": own / least} for own, most, least in turns
    ]
