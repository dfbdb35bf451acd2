"""A small Lightning model, and a job that trains it as the command line says."""

import argparse
import json
import os
import signal

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from runcast.callbacks.lightning import ResumeRun, RunLogger

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def loader(batches=4):
    inputs = torch.linspace(-1, 1, batches * 4).reshape(-1, 2)
    return DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=2)


def trainer(logger, **options):
    defaults = {"max_epochs": 2, "log_every_n_steps": 1, **QUIET}
    return pl.Trainer(logger=logger, **{**defaults, **options})


class Model(pl.LightningModule):
    def __init__(self, lr: float = 0.1, mark: float = 1, scores: tuple = (3, 1, 2, 4)):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, inputs):
        return self.layer(inputs)

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self(batch[0]), batch[1])
        self.log("train/loss", loss, on_epoch=True)
        self.log_dict({"mark": self.hparams.mark, "rank": self.global_rank})
        return loss

    def validation_step(self, batch):
        score = self.hparams.scores[self.current_epoch % len(self.hparams.scores)]
        self.log_dict({"score": float(score), "other": -float(score)})

    def test_step(self, batch):
        self.log("test/score", 7.0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)

    def train_dataloader(self):
        return loader()


class Signal(pl.Callback):
    def __init__(self, name, step):
        self._name, self._step = name, step

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == self._step:
            os.kill(os.getpid(), getattr(signal, self._name))


class Report(pl.Callback):
    def on_train_end(self, trainer, module):
        trainer.logger.experiment.add_text("from", f"rank {trainer.global_rank}", 0)
        place = [trainer.logger.version, trainer.checkpoint_callback.dirpath]
        with open(f"rank{trainer.global_rank}.json", "w") as file:
            json.dump(place, file)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--backends", default="visualdl,tensorboard,wandb,clearml")
    parser.add_argument("--trainer", type=json.loads, default={})
    parser.add_argument("--batches", type=int, default=4)
    parser.add_argument("--mark", type=float, default=1)
    parser.add_argument("--signal")
    parser.add_argument("--at", type=int)
    parser.add_argument("--ckpt")
    parser.add_argument("--resumable", action="store_true")
    parser.add_argument("--test", action="store_true")
    args = parser.parse_args()

    callbacks = [Report(), Signal(args.signal, args.at), *([ResumeRun()] if args.resumable else [])]
    logger = RunLogger(args.backends, log_model=True)
    job, model = trainer(logger, callbacks=callbacks, **args.trainer), Model(mark=args.mark)
    job.fit(model, loader(args.batches), ckpt_path=args.ckpt)
    if args.test:
        job.test(model, loader(), verbose=False)


if __name__ == "__main__":
    main()
