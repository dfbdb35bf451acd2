"""What a checkpoint and a round of histograms cost the thread that trains."""

import os
from functools import partial

import torch

import runcast
from benchmarks.clock import seconds_of
from runcast.callbacks._watching import log_histograms

TURNS = 3


def checkpoint(name, scale):
    """A log call over the `torch.save` before it: for "stock", or "runcast:TRACKER[:immutable]"."""
    family, *variant = name.split(":")
    weights = torch.rand(round(scale * (1 << 29)))
    saving = seconds_of(torch.save, weights, "model.pt")
    if family == "stock":
        import wandb

        with wandb.init() as stock:
            return {"ratio": seconds_of(stock.log_model, "model.pt") / saving}
    with runcast.Run(variant[0], close_timeout=600) as run:
        run.log_metrics({"loss": 1})
        run.flush()
        log = partial(run.log_checkpoint, "model.pt", immutable="immutable" in variant)
        ratio = seconds_of(log) / saving
    [file] = runcast.read(run.dir).checkpoints[0].files
    if not file["sha256"] or file["size"] != os.path.getsize("model.pt"):
        raise RuntimeError("the checkpoint is not on record")
    return {"ratio": ratio}


def histograms(name, scale):
    """One round over 50 million weights and their gradients, over the same by `wandb.watch`."""
    import wandb

    layers = [torch.nn.Linear(1024, 1024) for _ in range(max(1, round(48 * scale)))]
    model = torch.nn.Sequential(*layers)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    with wandb.init() as stock, runcast.Run([]) as run:

        def watch():
            # What the hooks of `wandb.watch(model, log="all")` call, without a step around them.
            for key, parameter in model.named_parameters():
                stock._torch.log_tensor_stats(parameter.data, f"parameters/{key}")
                stock._torch.log_tensor_stats(parameter.grad, f"gradients/{key}")

        def ours(step):
            options = {"weights": True, "gradients": True, "bins": 64}
            log_histograms([run], model.named_parameters(), step, **options)
            run.flush()

        return [{"ratio": seconds_of(ours, step) / seconds_of(watch)} for step in range(TURNS)]
