"""Histograms of a model as its optimizer is about to step, for `LogHistograms` and `watch`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runcast import Run
from runcast.callbacks._helpers import Attendance
from runcast.callbacks._watching import HistogramSettings, log_histograms
from runcast.callbacks.lightning._bases import Callback
from runcast.callbacks.lightning._steps import is_accumulating, logged_step

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from torch.optim import Optimizer


class Histograms(HistogramSettings, Callback):
    """Owns which parameters have been logged at this step, on the thread that trains."""

    _runs: list[Run]
    _ranks: Attendance | None = None
    _model: Any = None
    _logged: tuple[int, frozenset[int]] = (-1, frozenset())

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        step = logged_step(trainer)
        # DeepSpeed accumulates by itself, so it comes here after every batch.
        if not self._schedule.is_due_after_steps(step + 1) or is_accumulating(trainer):
            return
        named = list((pl_module if self._model is None else self._model).named_parameters())
        stepped = [p for group in optimizer.param_groups for p in group["params"]]
        if hasattr(trainer.strategy, "deepspeed_engine"):
            stepped = [p for _, p in named if p.requires_grad]  # Its optimizer has flat copies.
        # With several optimizers, only this one's gradients are those of its own loss.
        done = self._logged[1] if self._logged[0] == step else frozenset()
        due = set(map(id, stepped)) - done
        self._logged = (step, done | due)
        optimizers = trainer.optimizers
        log_histograms(
            self._runs,
            [(name, p) for name, p in named if id(p) in due],
            step,
            f"/optimizer_{optimizers.index(optimizer)}" if len(optimizers) > 1 else "",
            gathers=self._ranks is not None and self._ranks.is_full(),
            scale=_scale(trainer, optimizer),
            **self._options,
        )


def _scale(trainer: Trainer, optimizer: Optimizer) -> float | None:
    """What the gradients have yet to be divided by. None if the loss is not scaled."""
    if engine := getattr(trainer.strategy, "deepspeed_engine", None):
        return float(engine.optimizer.loss_scale) if engine.fp16_enabled() else None
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    if scaler is None or not scaler.is_enabled():
        return None
    # Lightning leaves it to a fused optimizer, unless the user has done it. No public name tells.
    stage = scaler._per_optimizer_states.get(id(optimizer), {}).get("stage")
    return 1.0 if getattr(stage, "name", "") == "UNSCALED" else float(scaler.get_scale())
