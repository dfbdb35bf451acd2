"""Classifies scikit-learn's digits with Lightning, and reports to all four trackers.

With no accounts, run it with WANDB_MODE=offline and CLEARML_OFFLINE_MODE=1.
"""

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from runcast.callbacks.lightning import ResumeRun, RunLogger


class Classifier(L.LightningModule):
    def __init__(self, hidden=64, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))

    def training_step(self, batch):
        pixels, labels = batch
        loss = nn.functional.cross_entropy(self.layers(pixels), labels)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch):
        pixels, labels = batch
        self.log("eval/acc", (self.layers(pixels).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def loaders():
    pixels, labels = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(labels))
    train, valid = random_split(digits, [0.8, 0.2])
    return DataLoader(train, 64, shuffle=True), DataLoader(valid, 64)


def fit_briefly(model, run):
    """One trial of the sweep examples."""
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False}
    L.Trainer(logger=RunLogger(run=run), max_epochs=3, **quiet).fit(model, *loaders())


def main():
    L.seed_everything(0, verbose=False)
    trackers = ["clearml", "visualdl", "wandb", "tensorboard"]
    trainer = L.Trainer(
        logger=RunLogger(trackers, project="digits", name="lightning", log_model=True),
        callbacks=[ModelCheckpoint(monitor="eval/acc", mode="max"), ResumeRun()],
        max_epochs=10,
        log_every_n_steps=1,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(), *loaders())
    print(f"Lightning accuracy: {trainer.callback_metrics['eval/acc']:.3f}")


if __name__ == "__main__":
    main()
