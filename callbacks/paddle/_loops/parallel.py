"""Starts the ranks of a hand-written loop, and keeps them of one mind."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import paddle
from paddle import distributed

from runcast import RuncastError
from runcast.callbacks._helpers import HeldSignals, gather

_POLL_SECONDS = 0.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_Value = TypeVar("_Value")


def has_peers() -> bool:
    return bool(distributed.get_world_size() > 1)


def take_place(device: str | None, count: int) -> None:
    """Check the number of ranks, and set the device."""
    if count > 1 and count > distributed.get_world_size():
        raise RuncastError(
            f"args.nprocs is {count}, but the job has {distributed.get_world_size()}. Start it "
            "with launch(config, args), paddle.distributed.spawn or paddle.distributed.launch."
        )
    if device:
        paddle.device.set_device(device)
    if has_peers() and device == "cpu":
        os.environ.setdefault("PADDLE_DISTRI_BACKEND", "gloo")  # A GPU build would pick NCCL.


def join() -> None:
    if has_peers() and not distributed.is_initialized():
        distributed.init_parallel_env()


def own_or_first(value: _Value, unset: _Value) -> _Value:
    """A rank that has set no value takes the one that rank zero has set. Every rank calls it."""
    first = gather(None if value is unset else value)[0]
    return first if value is unset and first is not None else value


def check_same_start(step: int) -> None:
    if len(set(steps := gather(step))) > 1:
        raise RuncastError(
            f"The ranks would resume from different iterations: {steps}. Put args.output and "
            "args.checkpoint_path on a disk that they share."
        )


def spawn(work: Callable[..., None], arguments: tuple[Any, ...], count: int, cpu: bool) -> None:
    """Paddle's own wait would die of SIGTERM, and leave the ranks training unseen."""
    options: dict[str, Any] = {"backend": "gloo"} if cpu else {}
    with HeldSignals() as signals:
        ranks: Any = distributed.spawn(work, arguments, nprocs=count, join=False, **options)
        while signals.received is None:
            if ranks.join(_POLL_SECONDS):
                return
        for process in ranks.processes:
            process.terminate()
        for process in ranks.processes:
            process.join()


def agree_to_stop(signals: HeldSignals) -> bool:
    """Whether any rank has had a signal. One that left alone would hang the others."""
    if not has_peers():
        return signals.received is not None
    votes = paddle.to_tensor([float(signals.received == number) for number in _SIGNALS])
    distributed.all_reduce(votes)
    for number, count in zip(_SIGNALS, votes.numpy(), strict=True):
        if count:
            signals.received = signals.received or number
            return True
    return False


def wait_for_all() -> None:
    if has_peers():
        distributed.barrier()
