"""A tracker for Hugging Face's Accelerate. Run it with `python` or with `accelerate launch`."""

import torch
from accelerate import Accelerator
from accelerate.tracking import GeneralTracker

from runcast import Run


class RunTracker(GeneralTracker):
    """Sends what `accelerator.log` is given to a run, which itself logs only on rank zero."""

    name = "runcast"
    requires_logging_directory = False

    def __init__(self, run):
        self.run = run
        super().__init__()

    @property
    def tracker(self):
        return self.run

    def store_init_configuration(self, values):
        self.run.log_hparams(values)

    def log(self, values, step=None):
        self.run.log_metrics(values, step)

    def finish(self):
        self.run.finish()


accelerator = Accelerator(log_with=RunTracker(Run("tensorboard", project="accelerate")))
accelerator.init_trackers("accelerate", config={"lr": 0.1})
model = torch.nn.Linear(2, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))

for step, batch in enumerate(torch.randn(20, 8, 2, device=accelerator.device)):
    optimizer.zero_grad()
    loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
    accelerator.backward(loss)
    optimizer.step()
    accelerator.log({"train/loss": loss}, step)
accelerator.end_training()
