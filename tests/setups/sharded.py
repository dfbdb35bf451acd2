"""A fit of three steps on two CPU ranks, for torchrun."""

import argparse
import functools
import os
from pathlib import Path

import lightning.pytorch as pl
import torch
from lightning.pytorch import strategies
from torch.distributed import fsdp
from torch.distributed.tensor import parallel

from runcast.callbacks.lightning import LogHistograms, LogSamples, RunLogger

INPUTS = torch.linspace(-1, 1, 8).reshape(2, 4)


class Model(pl.LightningModule):
    def __init__(self, kind=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = torch.nn.Linear(4, 6), torch.nn.Linear(6, 3)
        self.register_buffer("for_ddp_to_broadcast", torch.zeros(1))
        self.example_input_array, self.kind = INPUTS, kind

    def configure_model(self):
        if self.kind == "fsdp2":
            for part in (self.first, self):
                fsdp.fully_shard(part, mesh=self.device_mesh["data_parallel"])
        elif self.kind == "tensor":
            plan = {"first": parallel.ColwiseParallel(), "last": parallel.RowwiseParallel()}
            parallel.parallelize_module(self, self.device_mesh["tensor_parallel"], plan)

    def forward(self, inputs):
        return self.last(self.first(inputs).tanh())

    def training_step(self, batch):
        # Only the mean of the ranks' gradients is that of one process.
        weight = 1 if self.kind == "tensor" else 0.5 + self.global_rank
        return self(INPUTS.to(self.last.bias.dtype)).float().square().mean() * weight

    def on_before_optimizer_step(self, optimizer):
        if self.kind == "fsdp2":
            norm = torch.nn.utils.clip_grad_norm_(self.parameters(), 100)
            self.logger.log_metrics({"clipped": norm, "part": self.first.weight.sum()})
            self.logger.run.log_histogram("own", self.first.weight)

    def on_train_batch_end(self, *args):
        if self.kind == "fsdp2":  # The samples have left nothing gathered.
            assert all(hasattr(parameter, "to_local") for parameter in self.parameters())

    def on_train_end(self):
        if self.kind == "ddp":
            self.logger.run.log_graph("wrapped", self.trainer.model, inputs=INPUTS)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class FirstFSDP(strategies.FSDPStrategy):
    """Lightning allows it only on GPUs, and torch on any device that it is given."""

    def _setup_model(self, model):
        policy = fsdp.wrap.CustomPolicy(lambda layer: layer is model.first)
        options = {"device_id": self.root_device, "use_orig_params": True}
        return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, **options)


class DeepSpeed(strategies.DeepSpeedStrategy):
    """Lightning allows it only on GPUs, and DeepSpeed itself on the CPU too."""

    setup_environment = strategies.DDPStrategy.setup_environment
    setup_distributed = strategies.DDPStrategy.setup_distributed
    _get_process_group_backend = staticmethod(lambda: "gloo")

    def __init__(self, stage):
        sizes = {"allgather_bucket_size": 1000, "reduce_bucket_size": 1000}
        super().__init__(stage=stage, initial_scale_power=8, sub_group_size=1000, **sizes)

    def init_deepspeed(self):
        import deepspeed

        deepspeed.get_accelerator().is_fp16_supported = lambda: True  # torch emulates it.
        deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
        super().init_deepspeed()

    @property
    def root_device(self):
        return torch.device("cpu", 0)


def draw(module):
    Path(f"drawn-on-{module.global_rank}").touch()
    inputs = INPUTS.to(module.last.bias.dtype)
    if args.fails and module.global_step == 1:
        module(inputs.t())
    return {"first": module.last(module.first(inputs).tanh()).sum(), "all": module(inputs).sum()}


parser = argparse.ArgumentParser()
parser.add_argument("kind")
parser.add_argument("--alone", action="store_true", help="only rank zero has the callbacks")
parser.add_argument("--fails", action="store_true", help="the first samples fail inside a layer")
parser.add_argument("--precision", default="32")
parser.add_argument("--accumulate", type=int, default=1)
args = parser.parse_args()

callbacks = [LogSamples(draw, every_n_steps=1), LogHistograms(1)]
strategy = {
    "fsdp2": lambda: strategies.ModelParallelStrategy(2, 1),
    "tensor": lambda: strategies.ModelParallelStrategy(1, 2),
    "fsdp1": FirstFSDP,
    **{f"zero{stage}": functools.partial(DeepSpeed, stage) for stage in (1, 2, 3)},
    "ddp": strategies.DDPStrategy,
}[args.kind]()
pl.Trainer(
    logger=RunLogger("tensorboard", log_graph=True),
    callbacks=[] if args.alone and os.environ["RANK"] != "0" else callbacks,
    strategy=strategy,
    accelerator="cpu",
    devices=2,
    max_epochs=1,
    limit_train_batches=3 * args.accumulate,
    precision=args.precision,
    accumulate_grad_batches=args.accumulate,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(Model(args.kind), torch.utils.data.DataLoader(range(6 * args.accumulate)))
