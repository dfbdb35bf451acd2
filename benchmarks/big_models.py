"""What a checkpoint and a round of histograms cost the thread that trains."""

from functools import partial

import torch

import runcast
from benchmarks.clock import seconds_of
from runcast.callbacks._watching import log_histograms

TURNS = 3
BINS = 64


def checkpoint(name, scale):
    """Each way to log one file, over the `torch.save` that wrote it."""
    import wandb

    saving = seconds_of(torch.save, torch.ones(round(scale * (1 << 29))), "model.pt")
    # A call is the same with any delivery, and "later" spares the benchmark the uploads.
    opened = partial(runcast.Run, delivery="later", close_timeout=600)
    with opened("wandb") as uploading, opened("tensorboard") as local:
        for run in (uploading, local):
            run.log_metrics({"loss": 1})
            run.flush()
        seconds = {
            "copy": seconds_of(uploading.log_checkpoint, "model.pt"),
            "link": seconds_of(partial(uploading.log_checkpoint, immutable=True), "model.pt"),
            "no upload": seconds_of(local.log_checkpoint, "model.pt"),
        }
    files = [c.files[0] for run in (uploading, local) for c in runcast.read(run.dir).checkpoints]
    if files != files[:1] * len(seconds) or not files[0]["sha256"]:
        raise RuntimeError(f"the checkpoints are not all on record with one hash: {files}")
    with wandb.init() as stock:
        seconds["log_model"] = seconds_of(stock.log_model, "model.pt")
    return {way: taken / saving for way, taken in seconds.items()}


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
