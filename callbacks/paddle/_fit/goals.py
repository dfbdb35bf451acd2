"""What a fit's other callbacks aim for, and where they save."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from paddle.callbacks import EarlyStopping, ModelCheckpoint

from runcast.events import Goal

_NEAREST_FRAMES = 8


def goals_beside(callback: object) -> Iterator[tuple[str, Goal]]:
    """Call it inside one of `callback`'s hooks. That of `EarlyStopping` comes first."""
    others = _callbacks_beside(callback)
    for other in (other for other in others if isinstance(other, EarlyStopping)):
        yield f"eval/{other.monitor}", "min" if other.monitor_op is np.less else "max"
    yield from filter(None, (getattr(other, "_goal", None) for other in others))  # Our callback's.


def saving_beside(callback: object) -> list[Any]:
    """Paddle's own callbacks that have a `save_dir`. Ours looks after its folder itself."""
    others = (c for c in _callbacks_beside(callback) if not hasattr(c, "_goal"))
    return [c for c in others if isinstance(c, (EarlyStopping, ModelCheckpoint)) and c.save_dir]


def _callbacks_beside(callback: object) -> list[Any]:
    """Paddle tells a callback nothing of the others, but their list is what calls its hooks."""
    frame = inspect.currentframe()
    for _ in range(_NEAREST_FRAMES):
        if (frame := frame and frame.f_back) and frame.f_code.co_name == "_call":
            callbacks = list(getattr(frame.f_locals.get("self"), "callbacks", ()))
            return callbacks if any(other is callback for other in callbacks) else []
    return []
