"""What is read from a `paddle.Model`.

It has no public way to its optimizer, nor has an optimizer to its settings. Those private names
are used here alone.
"""

from __future__ import annotations

import hashlib
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from runcast.callbacks._helpers import to_numpy
from runcast.callbacks.paddle._config import arguments_of

_FINGERPRINT_SAMPLES = 256


def optimizer_of(model: Any) -> Any:
    return model._optimizer


def learning_rate(model: Any) -> float:
    return float(model._optimizer.get_lr())


def scales_loss(model: Any) -> bool:
    return bool((scaler := getattr(model, "_scaler", None)) and scaler.is_enable())


def describe_fit(model: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    if (loss := model._loss) is not None:
        loss = {"name": loss.__name__} if inspect.isroutine(loss) else arguments_of(loss)
    sizes = [(math.prod(p.shape), not p.stop_gradient) for p in model.parameters()]
    return {
        "network": type(model.network).__name__,
        "parameters": sum(size for size, _ in sizes),
        "trainable_parameters": sum(size for size, is_trainable in sizes if is_trainable),
        "optimizer": _describe_optimizer(model._optimizer),
        "loss": loss,
        "amp_level": model._adapter._amp_level,
        "accumulate_grad_batches": getattr(model, "_accumulate", 1),
        "epochs": params.get("epochs"),
        "steps_per_epoch": params.get("steps"),
    }


def fingerprint(model: Any) -> str:
    """Tells apart the states of a model's weights, from an even sample of each parameter."""
    digest = hashlib.sha256()
    for parameter in model.parameters() if paddle.in_dynamic_mode() else ():
        if size := math.prod(parameter.shape):
            sample = parameter.detach().flatten()[:: max(1, size // _FINGERPRINT_SAMPLES)]
            # Without the clone, Paddle would copy the whole parameter to convert this view of it.
            digest.update(to_numpy(sample.clone()).tobytes())
    return digest.hexdigest()[:32]


def static_weights(network: Any) -> Iterator[tuple[str, Any]]:
    """In static mode a parameter is only a name, and its values lie in the executor's scope."""
    for name, parameter in network.named_parameters():
        yield name, np.array(paddle.static.global_scope().find_var(parameter.name).get_tensor())


def _base_rate(schedule: Any) -> float:
    """A warm-up's own `base_lr` is where it starts. The rate that it leads up to counts."""
    while isinstance(schedule, paddle.optimizer.lr.LinearWarmup):
        schedule = schedule.learning_rate
    return float(getattr(schedule, "base_lr", schedule))


def _describe_optimizer(optimizer: Any) -> dict[str, Any] | None:
    if optimizer is None:
        return None
    settings = arguments_of(optimizer)
    if isinstance(rate := settings.get("learning_rate"), dict):
        settings.update(scheduler=rate, learning_rate=_base_rate(optimizer._learning_rate))
    if (regularizer := getattr(optimizer, "regularization", None)) is not None:
        settings["weight_decay"] = getattr(regularizer, "_coeff", regularizer)
    elif coefficient := getattr(optimizer, "_regularization_coeff", None):
        settings["weight_decay"] = coefficient  # `Momentum` applies it itself.
    return settings
