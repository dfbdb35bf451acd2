"""Models whose parts are on several ranks, so that to run or to read one is a collective call."""

from __future__ import annotations

import sys
from typing import Any

from runcast._ranks import distributed
from runcast._values.arrays import is_shard
from runcast._values.networks import Network

_WRAPPERS = {"FSDPModule", "FullyShardedDataParallel", "GroupShardedStage3"}
"""After a forward pass, their parameters may look whole."""


def is_sharded(model: Any) -> bool:
    if distributed.group_size() == 1:
        return False
    network = Network(model)
    kinds = {kind.__name__ for _, layer in network.layers() for kind in type(layer).__mro__}
    return bool(kinds & _WRAPPERS) or any(map(is_shard, network.model.parameters()))


def local(parameter: Any, *, gradient: bool) -> Any:
    """A parameter or its gradient, as this rank has it. ZeRO-3 leaves the parameter empty."""
    return parameter.grad if gradient else getattr(parameter, "ds_tensor", parameter)


def whole(parameter: Any, *, gradient: bool) -> Any:
    """A parameter or its gradient, from all ranks if it can be. Every rank must call this."""
    if (gradient and hasattr(parameter, "_hp_mapping")) or hasattr(parameter, "ds_id"):
        # DeepSpeed's optimizer has them, in pieces.
        utils = sys.modules["deepspeed"].utils
        return (utils.safe_get_full_grad if gradient else utils.safe_get_full_fp32_param)(parameter)
    tensor = local(parameter, gradient=gradient)
    return tensor.detach().full_tensor() if hasattr(tensor, "full_tensor") else tensor


def can_gather(parameter: Any) -> bool:
    """The first FSDP gathers only whole layers, which might not fit beside a step's memory."""
    return hasattr(parameter, "full_tensor") or hasattr(parameter, "ds_id")


class Attendance:
    """Finds out whether every rank has a callback, and waits for none. It owns the answer."""

    def __init__(self, name: str) -> None:
        """Create it before a barrier, and ask it after that."""
        self._key = f"runcast/attendance/{name}"
        self._is_full: bool | None = None
        if (size := distributed.group_size()) > 1:
            # They cancel out, so the counter serves for any number of fits.
            distributed.count(self._key, -1 if distributed.group_rank() else size - 1)

    def is_full(self) -> bool:
        if self._is_full is None:
            self._is_full = distributed.count(self._key) == 0
        return self._is_full
